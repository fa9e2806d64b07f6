//! A [`Value`] is a handle to anything that LLVM calls a value: a symbol, a constant, a basic block or an instruction.

use std::marker::PhantomData;

use inkwell::values::{AnyValueEnum, AsValueRef, FunctionValue, InstructionValue};
use llvm_sys::comdat::LLVMSetComdat;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use llvm_sys::{LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind, LLVMValueKind as Kind};
use rustc_hash::FxHashSet;

use super::ffi::{bytes, lossy, non_null, take_message};
use super::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ir::llvm) struct Value<'c>(LLVMValueRef, PhantomData<&'c ()>);

/// These methods convert to and from the handles of inkwell and of the C API.
impl<'c> Value<'c> {
    pub(super) fn new(raw: LLVMValueRef) -> Option<Self> {
        Some(Self(non_null(raw)?, PhantomData))
    }

    pub(super) fn of_block(block: LLVMBasicBlockRef) -> Option<Self> {
        // SAFETY: every caller passes a block that LLVM has just returned.
        Self::new(unsafe { LLVMBasicBlockAsValue(block) })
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
            // SAFETY: the value is alive, and inkwell has a variant for each of these types.
            | LLVMStructTypeKind | LLVMArrayTypeKind | LLVMVectorTypeKind => Some(unsafe { AnyValueEnum::new(self.0) }),
            _ => None,
        }
    }

    pub fn as_function(self) -> Option<FunctionValue<'c>> {
        // SAFETY: the value is a function.
        if self.is_function() { unsafe { FunctionValue::new(self.0) } } else { None }
    }

    pub fn as_instruction(self) -> Option<InstructionValue<'c>> {
        // SAFETY: the value is an instruction.
        if self.is_instruction() { Some(unsafe { InstructionValue::new(self.0) }) } else { None }
    }
}

/// These methods say what a value is.
impl<'c> Value<'c> {
    pub fn kind(self) -> Kind {
        // SAFETY: every live value has a kind.
        unsafe { LLVMGetValueKind(self.0) }
    }

    pub fn type_of(self) -> Type<'c> {
        // SAFETY: every live value has a type.
        Type::new(unsafe { LLVMTypeOf(self.0) })
    }

    /// Returns the opcode of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        match self.kind() {
            // SAFETY: the value is an instruction.
            Kind::LLVMInstructionValueKind => Some(unsafe { LLVMGetInstructionOpcode(self.0) }),
            // SAFETY: the value is a constant expression.
            Kind::LLVMConstantExprValueKind => Some(unsafe { LLVMGetConstOpcode(self.0) }),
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
        // SAFETY: any value can be printed, and the text is ours to free.
        unsafe { take_message(LLVMPrintValueToString(self.0)) }
    }
}

/// These methods deal with names and with symbols: functions, variables and aliases.
impl Value<'_> {
    pub fn name_bytes(self) -> Vec<u8> {
        let mut length = 0;
        // SAFETY: any value may be asked for its name.
        let start = unsafe { LLVMGetValueName2(self.0, &mut length) };
        // SAFETY: the name has that length, and is copied before anything can change it.
        unsafe { bytes(start, length) }.to_vec()
    }

    pub fn name(self) -> String {
        lossy(&self.name_bytes())
    }

    /// LLVM adds a suffix if the name is taken.
    pub fn set_name(self, name: &str) {
        // SAFETY: LLVM copies `name.len()` bytes, and needs no zero after them.
        unsafe { LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()) };
    }

    pub fn is_symbol(self) -> bool {
        // SAFETY: this cast accepts any value.
        !unsafe { LLVMIsAGlobalValue(self.0) }.is_null()
    }

    /// A global object is a symbol other than an alias.
    pub(super) fn is_global_object(self) -> bool {
        // SAFETY: this cast accepts any value.
        !unsafe { LLVMIsAGlobalObject(self.0) }.is_null()
    }

    pub fn is_declaration(self) -> bool {
        // SAFETY: the value is a symbol.
        self.is_symbol() && unsafe { LLVMIsDeclaration(self.0) } != 0
    }

    pub fn linkage(self) -> Option<Linkage> {
        // SAFETY: the value is a symbol.
        if self.is_symbol() { Some(unsafe { LLVMGetLinkage(self.0) }) } else { None }
    }

    pub fn set_linkage(self, linkage: Linkage) {
        if self.is_symbol() {
            // SAFETY: the value is a symbol.
            unsafe { LLVMSetLinkage(self.0, linkage) };
        }
    }

    pub fn leave_comdat(self) {
        if self.is_global_object() {
            // SAFETY: the value is a global object, and null stands for no comdat.
            unsafe { LLVMSetComdat(self.0, std::ptr::null_mut()) };
        }
    }

    /// Turns the definition of a variable into a declaration.
    pub fn remove_initializer(self) {
        if self.is_variable() {
            // SAFETY: the value is a variable, and null stands for no initialiser.
            unsafe { LLVMSetInitializer(self.0, std::ptr::null_mut()) };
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
        // SAFETY: the calls are reached only for a variable.
        let is_constant = self.is_variable()
            && unsafe { LLVMIsGlobalConstant(self.0) != 0 && LLVMIsExternallyInitialized(self.0) == 0 };
        // SAFETY: `is_constant` holds only for a variable.
        if is_constant { Self::new(unsafe { LLVMGetInitializer(self.0) }) } else { None }
    }

    /// Returns a constant array of bytes, up to its first zero.
    pub fn c_string(self) -> Option<String> {
        // SAFETY: the call is reached only for a constant array of data.
        if self.kind() != Kind::LLVMConstantDataArrayValueKind || unsafe { LLVMIsConstantString(self.0) } == 0 {
            return None;
        }

        let mut length = 0;
        // SAFETY: the value is a constant string.
        let start = unsafe { LLVMGetAsString(self.0, &mut length) };
        // SAFETY: the context owns these bytes, and a constant never changes.
        let array = unsafe { bytes(start, length) };
        let end = memchr::memchr(0, array).unwrap_or(array.len());
        Some(lossy(&array[..end]))
    }

    /// Returns an element of a constant structure, array or vector.
    pub fn element(self, index: u32) -> Option<Self> {
        // SAFETY: any value may be asked whether it is constant.
        let is_aggregate = unsafe { LLVMIsConstant(self.0) } != 0 && self.type_of().field_count() > 0;
        // SAFETY: the value is a constant aggregate, and an index out of range gives null.
        if is_aggregate { Self::new(unsafe { LLVMGetAggregateElement(self.0, index) }) } else { None }
    }

    fn is_integer_of_64_bits_or_fewer(self) -> bool {
        self.kind() == Kind::LLVMConstantIntValueKind && self.type_of().integer_bits().is_some_and(|bits| bits <= 64)
    }

    /// Returns a constant integer, sign-extended.
    pub(super) fn constant_signed(self) -> Option<i64> {
        // SAFETY: the value is a constant integer that fits 64 bits.
        if self.is_integer_of_64_bits_or_fewer() { Some(unsafe { LLVMConstIntGetSExtValue(self.0) }) } else { None }
    }

    /// Returns the bits of a constant integer, float or double, zero-extended.
    pub fn constant_bits(self) -> Option<u64> {
        if self.is_integer_of_64_bits_or_fewer() {
            // SAFETY: the value is a constant integer that fits 64 bits.
            return Some(unsafe { LLVMConstIntGetZExtValue(self.0) });
        }
        if self.kind() != Kind::LLVMConstantFPValueKind || !self.type_of().is_float_or_double() {
            return None;
        }

        let mut loses_precision = 0;
        // SAFETY: the value is a constant float or double.
        let number = unsafe { LLVMConstRealGetDouble(self.0, &mut loses_precision) };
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
        // SAFETY: these casts accept any value.
        if unsafe { LLVMIsAMDNode(self.0).is_null() && LLVMIsAUser(self.0).is_null() } {
            return Vec::new();
        }
        // SAFETY: the value is a user or a node, and both have operands.
        let count = unsafe { LLVMGetNumOperands(self.0) } as u32;
        // SAFETY: each index is below the number of operands.
        (0..count).filter_map(|index| Self::new(unsafe { LLVMGetOperand(self.0, index) })).collect()
    }

    /// Returns one user for each use.
    pub fn users(self) -> Vec<Self> {
        // SAFETY: any value may be asked for its first use, which is null if it has none.
        let first = non_null(unsafe { LLVMGetFirstUse(self.0) });
        // SAFETY: `used` is not null, and the list of uses does not change during the walk.
        let uses = std::iter::successors(first, |&used| non_null(unsafe { LLVMGetNextUse(used) }));
        // SAFETY: `used` is one of this value's uses.
        uses.filter_map(|used| Self::new(unsafe { LLVMGetUser(used) })).collect()
    }

    pub fn is_used(self) -> bool {
        // SAFETY: the use is only compared with null.
        !unsafe { LLVMGetFirstUse(self.0) }.is_null()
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

    /// Returns the function that an instruction is in.
    pub fn function(self) -> Option<Self> {
        Some(Self::of(self.as_instruction()?.get_parent()?.get_parent()?))
    }

    /// Returns the parameters of a function.
    pub fn parameters(self) -> Vec<Self> {
        if !self.is_function() {
            return Vec::new();
        }
        // SAFETY: the value is a function.
        let count = unsafe { LLVMCountParams(self.0) };
        // SAFETY: each index is below the number of parameters.
        (0..count).filter_map(|index| Self::new(unsafe { LLVMGetParam(self.0, index) })).collect()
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
        // SAFETY: the value is a basic block.
        let first = Self::new(unsafe { LLVMGetFirstInstruction(LLVMValueAsBasicBlock(self.0)) });
        // SAFETY: the walk starts at an instruction, and ends at the first null.
        std::iter::successors(first, |instruction| Self::new(unsafe { LLVMGetNextInstruction(instruction.0) }))
            .collect()
    }
}
