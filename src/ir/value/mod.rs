//! LLVM's values and types, where inkwell has no way to them or panics on what it does not expect.
//!
//! A handle lives no longer than its context, and nothing in this crate deletes what a handle still names. Where the
//! C API requires a kind of value or type, the method checks for it first.

use std::marker::PhantomData;

use inkwell::module::Module;
use inkwell::targets::TargetData;
use inkwell::types::AsTypeRef;
use inkwell::values::{AnyValueEnum, AsValueRef};
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::target::{LLVMABISizeOfType, LLVMOffsetOfElement, LLVMSizeOfTypeInBits};
pub(super) use llvm_sys::{
    LLVMIntPredicate as Predicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind,
    LLVMValueKind as Kind,
};

/// Calls the C API under the terms at the top of this file.
macro_rules! ffi {
    ($call:expr) => {
        // SAFETY: the handles are alive, and the caller has checked that they are of the kind that the call needs.
        unsafe { $call }
    };
}

// After the macro, so that they can use it.
mod instruction;
mod metadata;
mod types;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value<'c>(LLVMValueRef, PhantomData<&'c ()>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type<'c>(LLVMTypeRef, PhantomData<&'c ()>);

/// # Safety
/// `start` is null, or points to `length` bytes that stay as they are for `'a`.
unsafe fn bytes<'a>(start: *const std::ffi::c_char, length: usize) -> &'a [u8] {
    if start.is_null() { &[] } else { ffi!(std::slice::from_raw_parts(start.cast(), length)) }
}

/// Variables, then functions, then aliases.
pub(super) fn symbols<'c>(module: &Module<'c>) -> Vec<Value<'c>> {
    let first_alias = Value::new(ffi!(LLVMGetFirstGlobalAlias(module.as_mut_ptr())));
    let aliases = std::iter::successors(first_alias, |alias| Value::new(ffi!(LLVMGetNextGlobalAlias(alias.0))));
    module.get_globals().map(Value::of).chain(module.get_functions().map(Value::of)).chain(aliases).collect()
}

/// The text of its `module asm` lines.
pub(super) fn module_assembly(module: &Module<'_>) -> String {
    let mut length = 0;
    let start = ffi!(LLVMGetModuleInlineAsm(module.as_mut_ptr(), &mut length));
    String::from_utf8_lossy(ffi!(bytes(start, length))).into_owned()
}

pub(super) fn definitions<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    module.get_functions().map(Value::of).filter(|function| !function.is_declaration())
}

impl<'c> Value<'c> {
    fn new(raw: LLVMValueRef) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw, PhantomData))
    }

    pub fn of(value: impl AsValueRef) -> Self {
        Self(value.as_value_ref(), PhantomData)
    }

    pub fn raw(self) -> LLVMValueRef {
        self.0
    }

    /// `None` for the few types that inkwell cannot hold.
    pub fn to_inkwell(self) -> Option<AnyValueEnum<'c>> {
        use TypeKind::*;
        let is_known = matches!(
            self.type_of().kind(),
            LLVMIntegerTypeKind
                | LLVMPointerTypeKind
                | LLVMFloatTypeKind
                | LLVMDoubleTypeKind
                | LLVMHalfTypeKind
                | LLVMStructTypeKind
                | LLVMArrayTypeKind
                | LLVMVectorTypeKind
        );
        is_known.then(|| ffi!(AnyValueEnum::new(self.0)))
    }

    pub fn as_function(self) -> Option<inkwell::values::FunctionValue<'c>> {
        self.is_function().then(|| ffi!(inkwell::values::FunctionValue::new(self.0)))?
    }

    pub fn as_instruction(self) -> Option<inkwell::values::InstructionValue<'c>> {
        self.is_instruction().then(|| ffi!(inkwell::values::InstructionValue::new(self.0)))
    }

    pub fn kind(self) -> Kind {
        ffi!(LLVMGetValueKind(self.0))
    }

    pub fn type_of(self) -> Type<'c> {
        Type(ffi!(LLVMTypeOf(self.0)), PhantomData)
    }

    pub fn name_bytes(self) -> Vec<u8> {
        let mut length = 0;
        let start = ffi!(LLVMGetValueName2(self.0, &mut length));
        ffi!(bytes(start, length)).to_vec()
    }

    pub fn name(self) -> String {
        String::from_utf8_lossy(&self.name_bytes()).into_owned()
    }

    /// LLVM adds a suffix if the name is taken.
    pub fn set_name(self, name: &str) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn is_function(self) -> bool {
        self.kind() == Kind::LLVMFunctionValueKind
    }

    pub fn is_instruction(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind
    }

    pub fn is_symbol(self) -> bool {
        !ffi!(LLVMIsAGlobalValue(self.0)).is_null()
    }

    pub fn is_declaration(self) -> bool {
        self.is_symbol() && ffi!(LLVMIsDeclaration(self.0)) != 0
    }

    pub fn linkage(self) -> Option<Linkage> {
        self.is_symbol().then(|| ffi!(LLVMGetLinkage(self.0)))
    }

    pub fn set_linkage(self, linkage: Linkage) {
        if self.is_symbol() {
            ffi!(LLVMSetLinkage(self.0, linkage));
        }
    }

    pub fn leave_comdat(self) {
        if !ffi!(LLVMIsAGlobalObject(self.0)).is_null() {
            ffi!(llvm_sys::comdat::LLVMSetComdat(self.0, std::ptr::null_mut()));
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage))
    }

    /// The linker may put another definition in its place.
    pub fn is_replaceable(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMWeakAnyLinkage | Linkage::LLVMLinkOnceAnyLinkage))
    }

    /// What a constant global variable holds.
    pub fn constant_contents(self) -> Option<Self> {
        let is_variable = self.kind() == Kind::LLVMGlobalVariableValueKind;
        let is_constant =
            is_variable && ffi!(LLVMIsGlobalConstant(self.0) != 0 && LLVMIsExternallyInitialized(self.0) == 0);
        is_constant.then(|| Self::new(ffi!(LLVMGetInitializer(self.0))))?
    }

    /// Of a constant array of bytes, up to its first zero.
    pub fn c_string(self) -> Option<String> {
        let is_string = self.kind() == Kind::LLVMConstantDataArrayValueKind && ffi!(LLVMIsConstantString(self.0)) != 0;
        is_string.then(|| {
            let mut length = 0;
            let start = ffi!(LLVMGetAsString(self.0, &mut length));
            String::from_utf8_lossy(ffi!(bytes(start, length)).split(|&byte| byte == 0).next().unwrap_or(&[]))
                .into_owned()
        })
    }

    /// Of a constant structure, array or vector.
    pub fn element(self, index: u32) -> Option<Self> {
        let is_aggregate = ffi!(LLVMIsConstant(self.0)) != 0 && self.type_of().field_count() > 0;
        is_aggregate.then(|| Self::new(ffi!(LLVMGetAggregateElement(self.0, index))))?
    }

    /// The bits of a constant integer, float or double, zero-extended.
    pub fn constant_bits(self) -> Option<u64> {
        let double = || ffi!(LLVMConstRealGetDouble(self.0, &mut 0));
        match (self.kind(), self.type_of().kind()) {
            (Kind::LLVMConstantIntValueKind, _) if self.type_of().integer_bits()? <= 64 => {
                Some(ffi!(LLVMConstIntGetZExtValue(self.0)))
            }
            (Kind::LLVMConstantFPValueKind, TypeKind::LLVMDoubleTypeKind) => Some(double().to_bits()),
            (Kind::LLVMConstantFPValueKind, TypeKind::LLVMFloatTypeKind) => Some((double() as f32).to_bits().into()),
            _ => None,
        }
    }

    /// Of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        match self.kind() {
            Kind::LLVMInstructionValueKind => Some(ffi!(LLVMGetInstructionOpcode(self.0))),
            Kind::LLVMConstantExprValueKind => Some(ffi!(LLVMGetConstOpcode(self.0))),
            _ => None,
        }
    }

    /// Also of a metadata node, whose missing operands are left out.
    pub fn operands(self) -> Vec<Self> {
        let count =
            if self.is_node() || !ffi!(LLVMIsAUser(self.0)).is_null() { ffi!(LLVMGetNumOperands(self.0)) } else { 0 };
        (0..count as u32).filter_map(|index| Self::new(ffi!(LLVMGetOperand(self.0, index)))).collect()
    }

    fn is_node(self) -> bool {
        !ffi!(LLVMIsAMDNode(self.0)).is_null()
    }

    pub fn users(self) -> Vec<Self> {
        let next =
            |&found: &llvm_sys::prelude::LLVMUseRef| Some(ffi!(LLVMGetNextUse(found))).filter(|next| !next.is_null());
        let first = Some(ffi!(LLVMGetFirstUse(self.0))).filter(|first| !first.is_null());
        std::iter::successors(first, next).filter_map(|found| Self::new(ffi!(LLVMGetUser(found)))).collect()
    }

    /// The instructions that name it, directly or inside constant expressions.
    pub fn instruction_users(self) -> Vec<Self> {
        let (mut found, mut pending, mut seen) = (Vec::new(), self.users(), rustc_hash::FxHashSet::default());
        while let Some(user) = pending.pop() {
            if user.is_instruction() {
                found.push(user);
            } else if !user.is_symbol() && seen.insert(user) {
                pending.extend(user.users());
            }
        }
        found
    }

    /// The function of an instruction.
    pub fn function(self) -> Option<Self> {
        let block = self.is_instruction().then(|| ffi!(LLVMGetInstructionParent(self.0)))?;
        Self::new(ffi!(LLVMGetBasicBlockParent(block)))
    }

    pub fn parameters(self) -> Vec<Self> {
        let count = if self.is_function() { ffi!(LLVMCountParams(self.0)) } else { 0 };
        (0..count).filter_map(|index| Self::new(ffi!(LLVMGetParam(self.0, index)))).collect()
    }

    pub fn blocks(self) -> Vec<Self> {
        let blocks = self.as_function().into_iter().flat_map(|function| function.get_basic_blocks());
        blocks.filter_map(|block| Self::new(ffi!(LLVMBasicBlockAsValue(block.as_mut_ptr())))).collect()
    }

    /// Of a block, or of a whole function.
    pub fn instructions(self) -> Vec<Self> {
        if self.kind() != Kind::LLVMBasicBlockValueKind {
            return self.blocks().into_iter().flat_map(Self::instructions).collect();
        }
        let first = Self::new(ffi!(LLVMGetFirstInstruction(LLVMValueAsBasicBlock(self.0))));
        std::iter::successors(first, |instruction| Self::new(ffi!(LLVMGetNextInstruction(instruction.0)))).collect()
    }

    pub fn printed(self) -> String {
        take_message(ffi!(LLVMPrintValueToString(self.0)))
    }
}

/// `message` is a string that LLVM has just handed over.
fn take_message(message: *mut std::ffi::c_char) -> String {
    let text = ffi!(std::ffi::CStr::from_ptr(message)).to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}
