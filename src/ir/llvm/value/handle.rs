//! A [`Value`] is a handle to anything that LLVM calls a value: a symbol, a constant, a basic block or an instruction.

use std::marker::PhantomData;

use inkwell::values::{AnyValueEnum, AsValueRef, FunctionValue, InstructionValue};
use llvm_sys::comdat::LLVMSetComdat;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use llvm_sys::{LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind, LLVMValueKind as Kind};
use rustc_hash::FxHashSet;

use super::ffi::{bytes, ffi, lossy, non_null, take_message};
use super::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ir::llvm) struct Value<'c>(LLVMValueRef, PhantomData<&'c ()>);

/// These methods convert to and from the handles of inkwell and of the C API.
impl<'c> Value<'c> {
    pub(super) fn new(raw: LLVMValueRef) -> Option<Self> {
        Some(Self(non_null(raw)?, PhantomData))
    }

    pub(super) fn of_block(block: LLVMBasicBlockRef) -> Option<Self> {
        Self::new(ffi!(LLVMBasicBlockAsValue(block)))
    }

    pub fn of(value: impl AsValueRef) -> Self {
        Self(value.as_value_ref(), PhantomData)
    }

    pub fn raw(self) -> LLVMValueRef {
        self.0
    }

    /// Returns `None` for the few types that inkwell cannot hold.
    pub fn to_inkwell(self) -> Option<AnyValueEnum<'c>> {
        use TypeKind::*;
        match self.type_of().kind() {
            LLVMIntegerTypeKind | LLVMPointerTypeKind | LLVMFloatTypeKind | LLVMDoubleTypeKind | LLVMHalfTypeKind
            | LLVMStructTypeKind | LLVMArrayTypeKind | LLVMVectorTypeKind => Some(ffi!(AnyValueEnum::new(self.0))),
            _ => None,
        }
    }

    pub fn as_function(self) -> Option<FunctionValue<'c>> {
        if self.is_function() { ffi!(FunctionValue::new(self.0)) } else { None }
    }

    pub fn as_instruction(self) -> Option<InstructionValue<'c>> {
        if self.is_instruction() { Some(ffi!(InstructionValue::new(self.0))) } else { None }
    }
}

/// These methods say what a value is.
impl<'c> Value<'c> {
    pub fn kind(self) -> Kind {
        ffi!(LLVMGetValueKind(self.0))
    }

    pub fn type_of(self) -> Type<'c> {
        Type::new(ffi!(LLVMTypeOf(self.0)))
    }

    /// Returns the opcode of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        match self.kind() {
            Kind::LLVMInstructionValueKind => Some(ffi!(LLVMGetInstructionOpcode(self.0))),
            Kind::LLVMConstantExprValueKind => Some(ffi!(LLVMGetConstOpcode(self.0))),
            _ => None,
        }
    }

    pub fn has_opcode(self, opcode: Opcode) -> bool {
        self.opcode() == Some(opcode)
    }

    pub fn is_function(self) -> bool {
        self.kind() == Kind::LLVMFunctionValueKind
    }

    pub fn is_variable(self) -> bool {
        self.kind() == Kind::LLVMGlobalVariableValueKind
    }

    pub fn is_alias(self) -> bool {
        self.kind() == Kind::LLVMGlobalAliasValueKind
    }

    pub fn is_instruction(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind
    }

    pub fn is_parameter(self) -> bool {
        self.kind() == Kind::LLVMArgumentValueKind
    }

    /// Returns whether it is an instruction or a parameter, and so may differ from one call to the next.
    pub fn is_runtime_value(self) -> bool {
        self.is_instruction() || self.is_parameter()
    }

    pub fn is_inline_assembly(self) -> bool {
        self.kind() == Kind::LLVMInlineAsmValueKind
    }

    pub fn printed(self) -> String {
        ffi!(take_message(LLVMPrintValueToString(self.0)))
    }
}

/// These methods deal with names and with symbols: functions, variables and aliases.
impl Value<'_> {
    pub fn name_bytes(self) -> Vec<u8> {
        let mut length = 0;
        let start = ffi!(LLVMGetValueName2(self.0, &mut length));
        ffi!(bytes(start, length)).to_vec()
    }

    pub fn name(self) -> String {
        lossy(&self.name_bytes())
    }

    /// LLVM adds a suffix if the name is taken.
    pub fn set_name(self, name: &str) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn is_symbol(self) -> bool {
        !ffi!(LLVMIsAGlobalValue(self.0)).is_null()
    }

    /// A global object is a symbol other than an alias.
    pub(super) fn is_global_object(self) -> bool {
        !ffi!(LLVMIsAGlobalObject(self.0)).is_null()
    }

    pub fn is_declaration(self) -> bool {
        self.is_symbol() && ffi!(LLVMIsDeclaration(self.0)) != 0
    }

    pub fn linkage(self) -> Option<Linkage> {
        if self.is_symbol() { Some(ffi!(LLVMGetLinkage(self.0))) } else { None }
    }

    pub fn set_linkage(self, linkage: Linkage) {
        if self.is_symbol() {
            ffi!(LLVMSetLinkage(self.0, linkage));
        }
    }

    pub fn leave_comdat(self) {
        if self.is_global_object() {
            ffi!(LLVMSetComdat(self.0, std::ptr::null_mut()));
        }
    }

    /// Turns the definition of a variable into a declaration.
    pub fn remove_initializer(self) {
        if self.is_variable() {
            ffi!(LLVMSetInitializer(self.0, std::ptr::null_mut()));
        }
    }

    /// Returns whether it is a symbol that no other module can name.
    pub fn is_local(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage))
    }

    /// Returns whether the linker may put another definition in its place.
    pub fn is_replaceable(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMWeakAnyLinkage | Linkage::LLVMLinkOnceAnyLinkage))
    }
}

/// These methods read constants.
impl Value<'_> {
    /// Returns what a constant global variable holds.
    pub fn constant_contents(self) -> Option<Self> {
        let is_constant =
            self.is_variable() && ffi!(LLVMIsGlobalConstant(self.0) != 0 && LLVMIsExternallyInitialized(self.0) == 0);
        if is_constant { Self::new(ffi!(LLVMGetInitializer(self.0))) } else { None }
    }

    /// Returns a constant array of bytes, up to its first zero.
    pub fn c_string(self) -> Option<String> {
        if self.kind() != Kind::LLVMConstantDataArrayValueKind || ffi!(LLVMIsConstantString(self.0)) == 0 {
            return None;
        }

        let mut length = 0;
        let start = ffi!(LLVMGetAsString(self.0, &mut length));
        let array = ffi!(bytes(start, length));
        let end = memchr::memchr(0, array).unwrap_or(array.len());
        Some(lossy(&array[..end]))
    }

    /// Returns an element of a constant structure, array or vector.
    pub fn element(self, index: u32) -> Option<Self> {
        let is_aggregate = ffi!(LLVMIsConstant(self.0)) != 0 && self.type_of().field_count() > 0;
        if is_aggregate { Self::new(ffi!(LLVMGetAggregateElement(self.0, index))) } else { None }
    }

    fn is_integer_of_64_bits_or_fewer(self) -> bool {
        self.kind() == Kind::LLVMConstantIntValueKind && self.type_of().integer_bits().is_some_and(|bits| bits <= 64)
    }

    /// Returns a constant integer, sign-extended.
    pub(super) fn constant_signed(self) -> Option<i64> {
        if self.is_integer_of_64_bits_or_fewer() { Some(ffi!(LLVMConstIntGetSExtValue(self.0))) } else { None }
    }

    /// Returns the bits of a constant integer, float or double, zero-extended.
    pub fn constant_bits(self) -> Option<u64> {
        if self.is_integer_of_64_bits_or_fewer() {
            return Some(ffi!(LLVMConstIntGetZExtValue(self.0)));
        }
        if self.kind() != Kind::LLVMConstantFPValueKind || !self.type_of().is_float_or_double() {
            return None;
        }

        let mut loses_precision = 0;
        let number = ffi!(LLVMConstRealGetDouble(self.0, &mut loses_precision));
        match self.type_of().kind() {
            TypeKind::LLVMFloatTypeKind => Some((number as f32).to_bits().into()),
            _ => Some(number.to_bits()),
        }
    }
}

/// These methods lead from one value to others.
impl Value<'_> {
    /// Returns the operands of a user or of a metadata node. A node's missing operands are left out.
    pub fn operands(self) -> Vec<Self> {
        if ffi!(LLVMIsAMDNode(self.0).is_null() && LLVMIsAUser(self.0).is_null()) {
            return Vec::new();
        }
        let count = ffi!(LLVMGetNumOperands(self.0)) as u32;
        (0..count).filter_map(|index| Self::new(ffi!(LLVMGetOperand(self.0, index)))).collect()
    }

    /// Returns one user for each use.
    pub fn users(self) -> Vec<Self> {
        let first = non_null(ffi!(LLVMGetFirstUse(self.0)));
        let uses = std::iter::successors(first, |&used| non_null(ffi!(LLVMGetNextUse(used))));
        uses.filter_map(|used| Self::new(ffi!(LLVMGetUser(used)))).collect()
    }

    pub fn is_used(self) -> bool {
        !ffi!(LLVMGetFirstUse(self.0)).is_null()
    }

    /// Returns the instructions that name it, directly or inside constant expressions.
    pub fn instruction_users(self) -> Vec<Self> {
        let mut instructions = Vec::new();
        let mut seen = FxHashSet::default();
        let mut worklist = self.users();
        while let Some(user) = worklist.pop() {
            if user.is_instruction() {
                instructions.push(user);
            } else if !user.is_symbol() && seen.insert(user) {
                worklist.extend(user.users());
            }
        }
        instructions
    }

    /// Returns the basic block that an instruction is in.
    pub(super) fn block(self) -> Option<Self> {
        if self.is_instruction() { Self::of_block(ffi!(LLVMGetInstructionParent(self.0))) } else { None }
    }

    /// Returns the function that an instruction is in.
    pub fn function(self) -> Option<Self> {
        let block = self.block()?;
        Self::new(ffi!(LLVMGetBasicBlockParent(LLVMValueAsBasicBlock(block.0))))
    }

    /// Returns the parameters of a function.
    pub fn parameters(self) -> Vec<Self> {
        if !self.is_function() {
            return Vec::new();
        }
        let count = ffi!(LLVMCountParams(self.0));
        (0..count).filter_map(|index| Self::new(ffi!(LLVMGetParam(self.0, index)))).collect()
    }

    /// Returns the basic blocks of a function, with the entry first.
    pub fn blocks(self) -> Vec<Self> {
        let Some(function) = self.as_function() else { return Vec::new() };
        function.get_basic_block_iter().filter_map(|block| Self::of_block(block.as_mut_ptr())).collect()
    }

    /// Returns the instructions of a basic block, or of a whole function.
    pub fn instructions(self) -> Vec<Self> {
        if self.kind() != Kind::LLVMBasicBlockValueKind {
            return self.blocks().into_iter().flat_map(Self::instructions).collect();
        }
        let first = Self::new(ffi!(LLVMGetFirstInstruction(LLVMValueAsBasicBlock(self.0))));
        std::iter::successors(first, |instruction| Self::new(ffi!(LLVMGetNextInstruction(instruction.0)))).collect()
    }
}
