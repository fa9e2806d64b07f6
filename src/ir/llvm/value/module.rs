//! These functions list the contents of a module as [`Value`]s.

use inkwell::module::Module;
use llvm_sys::core::{LLVMGetFirstGlobalAlias, LLVMGetModuleInlineAsm, LLVMGetNextGlobalAlias};

use super::ffi::{bytes, lossy};
use super::handle::Value;

pub(in crate::ir::llvm) fn variables<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    module.get_globals().map(Value::of)
}

pub(in crate::ir::llvm) fn functions<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    module.get_functions().map(Value::of)
}

/// Returns the functions that have a body.
pub(in crate::ir::llvm) fn definitions<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    functions(module).filter(|function| !function.is_declaration())
}

/// Returns the variables, then the functions, then the aliases.
pub(in crate::ir::llvm) fn symbols<'c>(module: &Module<'c>) -> Vec<Value<'c>> {
    // SAFETY: the module is borrowed, and so is alive.
    let first_alias = Value::new(unsafe { LLVMGetFirstGlobalAlias(module.as_mut_ptr()) });
    // SAFETY: the walk starts at an alias, and ends at the first null.
    let aliases =
        std::iter::successors(first_alias, |alias| Value::new(unsafe { LLVMGetNextGlobalAlias(alias.raw()) }));
    variables(module).chain(functions(module)).chain(aliases).collect()
}

/// Returns the text of the `module asm` lines.
pub(in crate::ir::llvm) fn module_assembly(module: &Module<'_>) -> String {
    let mut length = 0;
    // SAFETY: any module may be asked for its assembly.
    let start = unsafe { LLVMGetModuleInlineAsm(module.as_mut_ptr(), &mut length) };
    // SAFETY: the text has that length, and is copied while the module is borrowed.
    lossy(unsafe { bytes(start, length) })
}

pub(in crate::ir::llvm) fn has_debug_info(module: &Module<'_>) -> bool {
    module.get_global_metadata_size("llvm.dbg.cu") > 0
}
