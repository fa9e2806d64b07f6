//! These methods of [`Value`] read what only instructions of one kind have.

use inkwell::attributes::Attribute;
use inkwell::targets::TargetData;
use inkwell::values::InstructionValue;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMAttributeRef;
use llvm_sys::{LLVMIntPredicate as Predicate, LLVMOpcode as Opcode};
use rustc_hash::FxHashSet;

use super::ffi::non_null;
use super::handle::Value;
use super::types::Type;

/// These methods follow control flow.
impl Value<'_> {
    /// Returns the basic blocks that a terminator can go to.
    pub fn targets(self) -> Vec<Self> {
        // SAFETY: this cast accepts any value.
        if unsafe { LLVMIsATerminatorInst(self.raw()) }.is_null() {
            return Vec::new();
        }
        // SAFETY: the value is a terminator.
        let count = unsafe { LLVMGetNumSuccessors(self.raw()) };
        // SAFETY: each index is below the number of successors.
        (0..count).filter_map(|index| Self::of_block(unsafe { LLVMGetSuccessor(self.raw(), index) })).collect()
    }

    /// Returns the successors of a basic block.
    pub fn successors(self) -> Vec<Self> {
        match self.instructions().last() {
            Some(terminator) => terminator.targets(),
            None => Vec::new(),
        }
    }

    /// Returns whether control can come back to an instruction.
    pub fn is_in_loop(self) -> bool {
        let Some(block) = self.as_instruction().and_then(InstructionValue::get_parent) else { return false };
        let Some(start) = Self::of_block(block.as_mut_ptr()) else { return false };
        let mut reached = FxHashSet::default();
        let mut worklist = start.successors();
        while let Some(block) = worklist.pop() {
            if block == start {
                return true;
            }
            if reached.insert(block) {
                worklist.extend(block.successors());
            }
        }
        false
    }

    /// Returns the condition of a conditional branch.
    pub fn condition(self) -> Option<Self> {
        // SAFETY: the call is reached only for a branch.
        let is_conditional = self.has_opcode(Opcode::LLVMBr) && unsafe { LLVMIsConditional(self.raw()) } != 0;
        // SAFETY: the value is a conditional branch.
        if is_conditional { Self::new(unsafe { LLVMGetCondition(self.raw()) }) } else { None }
    }

    /// Returns the value that a phi takes when control comes from `predecessor`.
    pub fn incoming(self, predecessor: Self) -> Option<Self> {
        if !self.has_opcode(Opcode::LLVMPHI) {
            return None;
        }
        // SAFETY: the value is a phi.
        for index in 0..unsafe { LLVMCountIncoming(self.raw()) } {
            // SAFETY: the index is below the phi's number of inputs.
            if Self::of_block(unsafe { LLVMGetIncomingBlock(self.raw(), index) }) == Some(predecessor) {
                // SAFETY: the phi has a value for each of its blocks.
                return Self::new(unsafe { LLVMGetIncomingValue(self.raw(), index) });
            }
        }
        None
    }
}

/// These methods read calls, `invoke` among them.
impl<'c> Value<'c> {
    pub fn is_call(self) -> bool {
        matches!(self.opcode(), Some(Opcode::LLVMCall | Opcode::LLVMInvoke))
    }

    pub fn callee(self) -> Option<Self> {
        // SAFETY: the value is a call or an invoke.
        if self.is_call() { Self::new(unsafe { LLVMGetCalledValue(self.raw()) }) } else { None }
    }

    pub fn is_call_to(self, function: Self) -> bool {
        self.callee() == Some(function)
    }

    pub fn arguments(self) -> Vec<Self> {
        if !self.is_call() {
            return Vec::new();
        }
        let mut operands = self.operands();
        // SAFETY: anything but a call or an invoke has returned above.
        operands.truncate(unsafe { LLVMGetNumArgOperands(self.raw()) } as usize);
        operands
    }

    fn argument_attribute(self, argument: usize, name: &str) -> Option<LLVMAttributeRef> {
        if !self.is_call() {
            return None;
        }
        // Index 0 stands for the result.
        let index = argument as u32 + 1;
        let kind = Attribute::get_named_enum_kind_id(name);
        // SAFETY: the value is a call or an invoke, and an index without that attribute gives null.
        non_null(unsafe { LLVMGetCallSiteEnumAttribute(self.raw(), index, kind) })
    }

    pub fn argument_has(self, argument: usize, attribute: &str) -> bool {
        self.argument_attribute(argument, attribute).is_some()
    }

    /// Returns the type of an argument that is passed as a pointer to a copy.
    pub fn by_value_type(self, argument: usize) -> Option<Type<'c>> {
        let attribute = self.argument_attribute(argument, "byval")?;
        // SAFETY: `byval` is an attribute that holds a type.
        Some(Type::new(unsafe { LLVMGetTypeAttributeValue(attribute) }))
    }
}

/// These methods deal with memory and arithmetic.
impl<'c> Value<'c> {
    /// Returns the type that an `alloca` or a global variable holds, or that a `getelementptr` steps through.
    pub fn inner_type(self) -> Option<Type<'c>> {
        let raw = match self.opcode() {
            // SAFETY: the value is an `alloca`.
            Some(Opcode::LLVMAlloca) => unsafe { LLVMGetAllocatedType(self.raw()) },
            // SAFETY: this call takes a `getelementptr` as an instruction or as a constant.
            Some(Opcode::LLVMGetElementPtr) => unsafe { LLVMGetGEPSourceElementType(self.raw()) },
            // SAFETY: the value is a variable.
            _ if self.is_variable() => unsafe { LLVMGlobalGetValueType(self.raw()) },
            _ => return None,
        };
        Some(Type::new(raw))
    }

    /// Returns the bytes that a `getelementptr` with constant indices adds. A cast adds 0.
    pub fn constant_offset(self, layout: &TargetData) -> Option<i64> {
        let Some(mut ty) = self.inner_type() else { return Some(0) };
        let operands = self.operands();
        let [_base, first, inner @ ..] = &operands[..] else { return Some(0) };

        // The first index counts whole objects, and each further one selects a field.
        let mut offset = first.constant_signed()?.checked_mul(ty.bytes(layout) as i64)?;
        for index in inner {
            let field = ty.field(index.constant_signed()?, layout)?;
            offset = offset.checked_add(field.offset)?;
            ty = field.ty;
        }
        Some(offset)
    }

    /// Returns the indices of an `extractvalue` or an `insertvalue`.
    pub fn indices(self) -> Vec<u32> {
        self.as_instruction().map(InstructionValue::get_indices).unwrap_or_default()
    }

    /// Returns the predicate of an `icmp`.
    pub fn predicate(self) -> Option<Predicate> {
        // SAFETY: the value is an `icmp`.
        if self.has_opcode(Opcode::LLVMICmp) { Some(unsafe { LLVMGetICmpPredicate(self.raw()) }) } else { None }
    }

    /// Returns whether it is a load that is not volatile.
    pub fn is_plain_load(self) -> bool {
        self.has_opcode(Opcode::LLVMLoad) && self.as_instruction().is_some_and(|load| load.get_volatile() == Ok(false))
    }

    /// Replaces the uses of an instruction that yields an integer. The instruction itself stays.
    pub fn replace_with_constant(self, constant: u64) {
        if self.is_instruction() && self.type_of().integer_bits().is_some() {
            // SAFETY: the constant has the instruction's own type, which is an integer.
            unsafe { LLVMReplaceAllUsesWith(self.raw(), LLVMConstInt(self.type_of().raw(), constant, 0)) };
        }
    }
}
