//! A [`StackFrame`] holds the terms of one call's values, and executes every instruction but a call.

use inkwell::targets::TargetData;
use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::term::{Object, Shape, Term, signed};
use crate::ir::llvm::value::{Kind, Opcode, Type, Value};

/// A constant array that is larger is no argument of a kernel.
const MOST_ELEMENTS: u64 = 64;
const DEEPEST_CONSTANT: u32 = 16;

type Terms<'c> = FxHashMap<Value<'c>, Term<'c>>;

#[derive(Clone)]
pub(super) struct StackFrame<'a, 'c> {
    pub layout: &'a TargetData,
    /// The caller, which is the function that is being searched, is at depth 0.
    pub depth: u32,
    pub values: Terms<'c>,
    /// While `values` holds what is known on one path, this holds what is known on all of them.
    on_every_path: Option<&'a Terms<'c>>,
}

/// These methods get and set the terms of values.
impl<'a, 'c> StackFrame<'a, 'c> {
    pub fn new(layout: &'a TargetData, depth: u32) -> Self {
        Self { layout, depth, values: Terms::default(), on_every_path: None }
    }

    /// Returns a frame for following one path, which starts out knowing what this one knows. It is cheap to clone.
    pub fn for_one_path(&self) -> StackFrame<'_, 'c> {
        StackFrame { on_every_path: Some(&self.values), ..StackFrame::new(self.layout, self.depth) }
    }

    pub fn bits(&self, value: Value<'c>) -> u64 {
        value.type_of().bits(self.layout)
    }

    pub fn get(&self, value: Value<'c>) -> Term<'c> {
        match self.values.get(&value).or_else(|| self.on_every_path?.get(&value)) {
            Some(term) => term.clone(),
            None => self.with_origin(self.constant(value, 0), value),
        }
    }

    pub fn set(&mut self, value: Value<'c>, mut term: Term<'c>, memory: &mut Memory<'c>) {
        if term.is_too_large() {
            memory.escape(&term);
            term = self.opaque(value);
        } else if !matches!(term.shape(), Shape::Address(..) | Shape::Joined(_)) {
            // A pointer that ends up inside an expression can no longer be followed.
            memory.escape(&term);
        }
        self.values.insert(value, self.with_origin(term, value));
    }

    /// Takes a call into the runtime to have returned 0, which means success.
    pub fn assume_success(&mut self, call: Value<'c>) {
        self.values.insert(call, Term::zero(self.bits(call)));
    }

    /// Returns the term for a value that is not seen through. Only the caller's own values can be named.
    pub fn opaque(&self, value: Value<'c>) -> Term<'c> {
        let shape = if self.depth == 0 { Shape::Named(value) } else { Shape::Unknown };
        Term::new(shape, self.bits(value))
    }

    /// Records `value` as the origin of a term that has none, unless the value exists only inside a callee.
    fn with_origin(&self, mut term: Term<'c>, value: Value<'c>) -> Term<'c> {
        if term.origin.is_none() && (self.depth == 0 || !value.is_runtime_value()) {
            term.origin = Some(value);
        }
        term
    }

    /// Returns the term for a value that no instruction has set, which is `nesting` levels into a larger constant.
    fn constant(&self, value: Value<'c>, nesting: u32) -> Term<'c> {
        let bits = self.bits(value);
        if let Some(number) = value.constant_bits() {
            return Term::number(number, bits);
        }
        if value.is_symbol() {
            return Term::new(Shape::Address(Object { value, depth: 0 }, 0), bits);
        }

        match value.kind() {
            Kind::LLVMConstantPointerNullValueKind | Kind::LLVMConstantAggregateZeroValueKind => Term::zero(bits),
            Kind::LLVMUndefValueValueKind | Kind::LLVMPoisonValueKind => Term::undefined(bits),
            Kind::LLVMArgumentValueKind | Kind::LLVMInstructionValueKind => self.opaque(value),
            _ if nesting > DEEPEST_CONSTANT => Term::unknown(bits),
            Kind::LLVMConstantExprValueKind => {
                let inputs: Vec<Term<'c>> =
                    value.operands().into_iter().map(|operand| self.constant(operand, nesting + 1)).collect();
                self.compute(value, &inputs).unwrap_or_else(|| Term::unknown(bits))
            }
            _ => self.constant_aggregate(value, nesting).unwrap_or_else(|| Term::unknown(bits)),
        }
    }

    fn constant_aggregate(&self, value: Value<'c>, nesting: u32) -> Option<Term<'c>> {
        let ty = value.type_of();
        if !(1..=MOST_ELEMENTS).contains(&ty.field_count()) {
            return None;
        }

        let mut whole = Term::undefined(self.bits(value));
        for index in 0..ty.field_count() {
            let element = self.constant(value.element(index as u32)?, nesting + 1);
            let field = ty.field(index as i64, self.layout)?;
            whole = whole.with_inserted(field.offset as u64 * 8, element);
        }
        Some(whole)
    }
}

/// These methods execute instructions.
impl<'c> StackFrame<'_, 'c> {
    /// Executes an instruction other than a call, a phi or a branch.
    pub fn step(&mut self, instruction: Value<'c>, memory: &mut Memory<'c>) {
        let bits = self.bits(instruction);
        let inputs: Vec<Term<'c>> = instruction.operands().into_iter().map(|operand| self.get(operand)).collect();

        if instruction.has_opcode(Opcode::LLVMStore) {
            let value = &inputs[0];
            let padding = Term::zero(value.bits.next_multiple_of(8) - value.bits);
            memory.write(&inputs[1], &Term::joined([value.clone(), padding]));
            return;
        }

        let result = if instruction.has_opcode(Opcode::LLVMAlloca) {
            let object = Object { value: instruction, depth: self.depth };
            memory.create(object);
            Term::new(Shape::Address(object, 0), bits)
        } else if instruction.is_plain_load() {
            self.load(&inputs[0], bits.div_ceil(8), memory).slice(0, bits)
        } else if let Some(result) = self.compute(instruction, &inputs) {
            result
        } else {
            for input in &inputs {
                memory.escape(input);
            }
            if may_change_memory(instruction) {
                memory.forget_escaped();
            }
            self.opaque(instruction)
        };
        self.set(instruction, result, memory);
    }

    /// Reads from a constant global, or else from the stack.
    pub fn load(&self, address: &Term<'c>, bytes: u64, memory: &Memory<'c>) -> Term<'c> {
        match self.load_constant(address, bytes) {
            Some(term) if *term.shape() != Shape::Unknown => term,
            _ => memory.read(address, bytes),
        }
    }

    fn load_constant(&self, address: &Term<'c>, bytes: u64) -> Option<Term<'c>> {
        let (object, offset) = address.address()?;
        if object.value.is_replaceable() {
            return None;
        }
        let contents = self.get(object.value.constant_contents()?);
        let from = u64::try_from(offset).ok()?.checked_mul(8)?;
        Some(contents.slice(from, bytes.checked_mul(8)?))
    }

    /// Returns the result of an instruction or a constant expression that touches no memory, if it is understood.
    fn compute(&self, value: Value<'c>, inputs: &[Term<'c>]) -> Option<Term<'c>> {
        use Opcode::*;
        let bits = self.bits(value);
        let input_type = value.operands().first()?.type_of();
        let is_scalar = value.type_of().field_count() == 0 && input_type.field_count() == 0;
        let member_start = || self.first_bit_of(input_type, value.indices().into_iter().map(u64::from));
        let element_start = |index: &Term<'c>| self.first_bit_of(input_type, [index.constant()?]);

        Some(match value.opcode()? {
            LLVMBitCast | LLVMAddrSpaceCast | LLVMFreeze | LLVMPtrToInt | LLVMIntToPtr if inputs[0].bits == bits => {
                inputs[0].clone()
            }
            LLVMExtractValue => inputs[0].slice(member_start()?, bits),
            LLVMInsertValue => inputs[0].with_inserted(member_start()?, inputs[1].clone()),
            LLVMExtractElement => inputs[0].slice(element_start(&inputs[1])?, bits),
            LLVMInsertElement => inputs[0].with_inserted(element_start(&inputs[2])?, inputs[1].clone()),
            _ if !is_scalar => return None,
            LLVMGetElementPtr => self.element_address(value.inner_type()?, &inputs[0], &inputs[1..])?,
            LLVMTrunc => inputs[0].slice(0, bits),
            LLVMICmp => Term::comparison(value.predicate()?, inputs[0].clone(), inputs[1].clone()),
            opcode @ (LLVMAdd | LLVMSub | LLVMMul | LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem | LLVMShl | LLVMLShr
            | LLVMAShr | LLVMAnd | LLVMOr | LLVMXor | LLVMZExt | LLVMSExt | LLVMSelect | LLVMFAdd
            | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFNeg | LLVMFPExt | LLVMFPTrunc | LLVMSIToFP
            | LLVMUIToFP | LLVMFPToSI | LLVMFPToUI) => Term::operation(opcode, inputs.to_vec(), bits),
            _ => return None,
        })
    }

    /// Returns where the field that `indices` lead to starts in an aggregate of type `ty`.
    fn first_bit_of(&self, mut ty: Type<'c>, indices: impl IntoIterator<Item = u64>) -> Option<u64> {
        let mut offset = 0;
        for index in indices {
            if index >= ty.field_count() {
                return None;
            }
            let field = ty.field(index as i64, self.layout)?;
            offset += field.offset;
            ty = field.ty;
        }
        Some(offset as u64 * 8)
    }

    /// Computes a `getelementptr` that steps through `ty`.
    fn element_address(&self, mut ty: Type<'c>, base: &Term<'c>, indices: &[Term<'c>]) -> Option<Term<'c>> {
        let mut address = base.clone();
        for (position, index) in indices.iter().enumerate() {
            let constant_index = index.constant().map(|bits| signed(bits, index.bits));
            // For an index that is not constant, the offset of element 1 is the stride.
            let element = constant_index.unwrap_or(1);

            // The first index counts whole objects, and each further one selects a field.
            let offset = if position == 0 {
                element.checked_mul(ty.bytes(self.layout) as i64)?
            } else {
                let field = ty.field(element, self.layout)?;
                ty = field.ty;
                field.offset
            };

            address = match constant_index {
                Some(_) => address.plus(offset),
                None => {
                    let bits = address.bits;
                    Term::new(Shape::Offset { base: address, index: index.clone(), stride: offset as u64 }, bits)
                }
            };
        }
        Some(address)
    }
}

/// These methods follow control flow.
impl<'c> StackFrame<'_, 'c> {
    /// Sets the phis of `block`, for control that comes from one of `predecessors`.
    pub fn enter(&mut self, block: Value<'c>, predecessors: &[Value<'c>], memory: &mut Memory<'c>) {
        // Phis take their values all at once, so none is set before all are read.
        let mut results = Vec::new();
        for phi in block.instructions().into_iter().take_while(|instruction| instruction.has_opcode(Opcode::LLVMPHI)) {
            results.push((phi, self.merge_incoming(phi, predecessors, memory)));
        }
        for (phi, term) in results {
            self.set(phi, term, memory);
        }
    }

    fn merge_incoming(&self, phi: Value<'c>, predecessors: &[Value<'c>], memory: &mut Memory<'c>) -> Term<'c> {
        let incoming = predecessors.iter().filter_map(|&predecessor| phi.incoming(predecessor));
        let inputs: Vec<Term<'c>> = incoming.map(|value| self.get(value)).collect();
        let opaque = self.opaque(phi);
        let merged = inputs.iter().cloned().reduce(|merged, input| merged.common(&input, &opaque)).unwrap_or(opaque);

        // A pointer that is only one of the possibilities can no longer be followed.
        for input in &inputs {
            if *input != merged {
                memory.escape(input);
            }
        }
        merged
    }

    /// Returns the blocks that control can go to after `terminator`, if no exception is thrown.
    pub fn next_blocks(&self, terminator: Value<'c>) -> Vec<Value<'c>> {
        let mut targets = terminator.targets();
        // The first target of an `invoke` is where it returns to.
        if terminator.is_call() {
            targets.truncate(1);
        }
        match terminator.condition().and_then(|condition| self.get(condition).constant()) {
            Some(0) => vec![targets[1]],
            Some(_) => vec![targets[0]],
            None => targets,
        }
    }
}

/// Returns whether an instruction that is not understood may write, or may make another thread's writes visible.
fn may_change_memory(instruction: Value<'_>) -> bool {
    use Opcode::*;
    matches!(instruction.opcode(), Some(LLVMAtomicRMW | LLVMAtomicCmpXchg | LLVMVAArg | LLVMFence | LLVMCallBr))
}
