//! What only instructions of one kind have.

use super::*;

impl<'c> Value<'c> {
    /// Of a terminator.
    pub fn successors(self) -> Vec<Self> {
        let count = if ffi!(LLVMIsATerminatorInst(self.0)).is_null() { 0 } else { ffi!(LLVMGetNumSuccessors(self.0)) };
        (0..count).filter_map(|index| Self::new(ffi!(LLVMBasicBlockAsValue(LLVMGetSuccessor(self.0, index))))).collect()
    }

    /// Whether control can come back to an instruction.
    pub fn is_in_loop(self) -> bool {
        let own = self
            .is_instruction()
            .then(|| Self::new(ffi!(LLVMBasicBlockAsValue(LLVMGetInstructionParent(self.0)))))
            .flatten();
        let (mut pending, mut reached) = (Vec::from_iter(own), rustc_hash::FxHashSet::default());
        while let Some(block) = pending.pop() {
            let next = block.instructions().last().map(|last| last.successors()).unwrap_or_default();
            pending.extend(next.into_iter().filter(|&next| reached.insert(next)));
        }
        own.is_some_and(|own| reached.contains(&own))
    }

    /// Of a conditional branch.
    pub fn condition(self) -> Option<Self> {
        let is_conditional = self.opcode() == Some(Opcode::LLVMBr) && ffi!(LLVMIsConditional(self.0)) != 0;
        is_conditional.then(|| Self::new(ffi!(LLVMGetCondition(self.0))))?
    }

    /// What a phi takes from `block`.
    pub fn incoming(self, block: Self) -> Option<Self> {
        let count = if self.opcode() == Some(Opcode::LLVMPHI) { ffi!(LLVMCountIncoming(self.0)) } else { 0 };
        let index =
            (0..count).find(|&index| ffi!(LLVMBasicBlockAsValue(LLVMGetIncomingBlock(self.0, index))) == block.0)?;
        Self::new(ffi!(LLVMGetIncomingValue(self.0, index)))
    }

    pub fn is_call(self) -> bool {
        matches!(self.opcode(), Some(Opcode::LLVMCall | Opcode::LLVMInvoke))
    }

    pub fn callee(self) -> Option<Self> {
        self.is_call().then(|| Self::new(ffi!(LLVMGetCalledValue(self.0))))?
    }

    pub fn arguments(self) -> Vec<Self> {
        let count = if self.is_call() { ffi!(LLVMGetNumArgOperands(self.0)) } else { 0 };
        self.operands().into_iter().take(count as usize).collect()
    }

    fn argument_attribute(self, argument: usize, name: &str) -> Option<llvm_sys::prelude::LLVMAttributeRef> {
        let (index, kind) = (argument as u32 + 1, inkwell::attributes::Attribute::get_named_enum_kind_id(name));
        self.is_call().then(|| ffi!(LLVMGetCallSiteEnumAttribute(self.0, index, kind))).filter(|found| !found.is_null())
    }

    pub fn argument_has(self, argument: usize, attribute: &str) -> bool {
        self.argument_attribute(argument, attribute).is_some()
    }

    /// The type of an argument that is passed as a pointer to a copy.
    pub fn by_value_type(self, argument: usize) -> Option<Type<'c>> {
        Some(Type(ffi!(LLVMGetTypeAttributeValue(self.argument_attribute(argument, "byval")?)), PhantomData))
    }

    /// What an `alloca` or a global variable holds, or what a `getelementptr` steps through.
    pub fn inner_type(self) -> Option<Type<'c>> {
        let raw = match self.opcode() {
            Some(Opcode::LLVMAlloca) => ffi!(LLVMGetAllocatedType(self.0)),
            Some(Opcode::LLVMGetElementPtr) => ffi!(LLVMGetGEPSourceElementType(self.0)),
            _ if self.kind() == Kind::LLVMGlobalVariableValueKind => ffi!(LLVMGlobalGetValueType(self.0)),
            _ => return None,
        };
        Some(Type(raw, PhantomData))
    }

    /// The bytes that a `getelementptr` with constant indices adds; 0 for a cast.
    pub fn constant_offset(self, layout: &TargetData) -> Option<i64> {
        let Some(outer) = self.inner_type() else { return Some(0) };
        let index = |index: &Self| {
            (index.kind() == Kind::LLVMConstantIntValueKind && index.type_of().integer_bits()? <= 64)
                .then(|| ffi!(LLVMConstIntGetSExtValue(index.0)))
        };
        let indices = self.operands()[1..].iter().map(index).collect::<Option<Vec<i64>>>()?;
        let first = indices.first().map_or(Some(0), |first| first.checked_mul(outer.bytes(layout) as i64))?;
        let descend = |(kind, offset): (Type<'c>, i64), &index| {
            let (inner, further) = kind.field(index, layout)?;
            Some((inner, offset.checked_add(further)?))
        };
        Some(indices.iter().skip(1).try_fold((outer, first), descend)?.1)
    }

    /// Of `extractvalue` or `insertvalue`.
    pub fn indices(self) -> Vec<u32> {
        match self.opcode() {
            Some(Opcode::LLVMExtractValue | Opcode::LLVMInsertValue) => {
                ffi!(std::slice::from_raw_parts(LLVMGetIndices(self.0), LLVMGetNumIndices(self.0) as usize)).to_vec()
            }
            _ => Vec::new(),
        }
    }

    pub fn predicate(self) -> Option<Predicate> {
        (self.opcode() == Some(Opcode::LLVMICmp)).then(|| ffi!(LLVMGetICmpPredicate(self.0)))
    }

    pub fn is_volatile(self) -> bool {
        self.opcode() == Some(Opcode::LLVMLoad) && ffi!(LLVMGetVolatile(self.0)) != 0
    }

    /// Of an instruction that yields an integer. The instruction itself stays.
    pub fn replace_with_constant(self, constant: u64) {
        if self.is_instruction() && self.type_of().integer_bits().is_some() {
            ffi!(LLVMReplaceAllUsesWith(self.0, LLVMConstInt(self.type_of().0, constant, 0)));
        }
    }
}
