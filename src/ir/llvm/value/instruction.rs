//! These methods of [`Value`] read what only instructions of one kind have.

use inkwell::attributes::Attribute;
use inkwell::targets::TargetData;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMAttributeRef;
use llvm_sys::{LLVMIntPredicate as Predicate, LLVMOpcode as Opcode};
use rustc_hash::FxHashSet;

use super::ffi::{ffi, non_null};
use super::handle::Value;
use super::types::Type;

/// These methods follow control flow.
impl Value<'_> {
    /// Returns the basic blocks that a terminator can go to.
    pub fn targets(self) -> Vec<Self> {
        if ffi!(LLVMIsATerminatorInst(self.raw())).is_null() {
            return Vec::new();
        }
        let count = ffi!(LLVMGetNumSuccessors(self.raw()));
        (0..count).filter_map(|index| Self::of_block(ffi!(LLVMGetSuccessor(self.raw(), index)))).collect()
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
        let Some(start) = self.block() else { return false };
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
        let is_conditional = self.has_opcode(Opcode::LLVMBr) && ffi!(LLVMIsConditional(self.raw())) != 0;
        if is_conditional { Self::new(ffi!(LLVMGetCondition(self.raw()))) } else { None }
    }

    /// Returns the value that a phi takes when control comes from `predecessor`.
    pub fn incoming(self, predecessor: Self) -> Option<Self> {
        if !self.has_opcode(Opcode::LLVMPHI) {
            return None;
        }
        for index in 0..ffi!(LLVMCountIncoming(self.raw())) {
            if Self::of_block(ffi!(LLVMGetIncomingBlock(self.raw(), index))) == Some(predecessor) {
                return Self::new(ffi!(LLVMGetIncomingValue(self.raw(), index)));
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
        if self.is_call() { Self::new(ffi!(LLVMGetCalledValue(self.raw()))) } else { None }
    }

    pub fn is_call_to(self, function: Self) -> bool {
        self.callee() == Some(function)
    }

    pub fn arguments(self) -> Vec<Self> {
        if !self.is_call() {
            return Vec::new();
        }
        let mut operands = self.operands();
        operands.truncate(ffi!(LLVMGetNumArgOperands(self.raw())) as usize);
        operands
    }

    fn argument_attribute(self, argument: usize, name: &str) -> Option<LLVMAttributeRef> {
        if !self.is_call() {
            return None;
        }
        // Index 0 stands for the result.
        let index = argument as u32 + 1;
        let kind = Attribute::get_named_enum_kind_id(name);
        non_null(ffi!(LLVMGetCallSiteEnumAttribute(self.raw(), index, kind)))
    }

    pub fn argument_has(self, argument: usize, attribute: &str) -> bool {
        self.argument_attribute(argument, attribute).is_some()
    }

    /// Returns the type of an argument that is passed as a pointer to a copy.
    pub fn by_value_type(self, argument: usize) -> Option<Type<'c>> {
        let attribute = self.argument_attribute(argument, "byval")?;
        Some(Type::new(ffi!(LLVMGetTypeAttributeValue(attribute))))
    }
}

/// These methods deal with memory and arithmetic.
impl<'c> Value<'c> {
    /// Returns the type that an `alloca` or a global variable holds, or that a `getelementptr` steps through.
    pub fn inner_type(self) -> Option<Type<'c>> {
        let raw = match self.opcode() {
            Some(Opcode::LLVMAlloca) => ffi!(LLVMGetAllocatedType(self.raw())),
            Some(Opcode::LLVMGetElementPtr) => ffi!(LLVMGetGEPSourceElementType(self.raw())),
            _ if self.is_variable() => ffi!(LLVMGlobalGetValueType(self.raw())),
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
        if !matches!(self.opcode(), Some(Opcode::LLVMExtractValue | Opcode::LLVMInsertValue)) {
            return Vec::new();
        }
        let count = ffi!(LLVMGetNumIndices(self.raw())) as usize;
        ffi!(std::slice::from_raw_parts(LLVMGetIndices(self.raw()), count)).to_vec()
    }

    /// Returns the predicate of an `icmp`.
    pub fn predicate(self) -> Option<Predicate> {
        if self.has_opcode(Opcode::LLVMICmp) { Some(ffi!(LLVMGetICmpPredicate(self.raw()))) } else { None }
    }

    /// Returns whether it is a load that is not volatile.
    pub fn is_plain_load(self) -> bool {
        self.has_opcode(Opcode::LLVMLoad) && ffi!(LLVMGetVolatile(self.raw())) == 0
    }

    /// Replaces the uses of an instruction that yields an integer. The instruction itself stays.
    pub fn replace_with_constant(self, constant: u64) {
        if self.is_instruction() && self.type_of().integer_bits().is_some() {
            ffi!(LLVMReplaceAllUsesWith(self.raw(), LLVMConstInt(self.type_of().raw(), constant, 0)));
        }
    }
}
