//! Safe handles to LLVM's values and types, for where inkwell has no way to them or panics on what it does not expect.
//!
//! A handle lives no longer than its context, and nothing in this crate deletes what a handle still names. Where the
//! C API requires a kind of value or type, the method checks for it first, and returns `None` or nothing for the rest.

mod ffi;
mod handle;
mod instruction;
mod metadata;
mod module;
mod types;

pub(super) use handle::Value;
pub(super) use llvm_sys::{
    LLVMIntPredicate as Predicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind,
    LLVMValueKind as Kind,
};
pub(super) use module::{definitions, functions, has_debug_info, module_assembly, symbols, variables};
pub(super) use types::Type;
