//! The effect of one instruction, other than a call or a branch, on what is known.

use inkwell::targets::TargetData;
use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::term::{Object, Shape, Term, signed};
use crate::ir::value::{Kind, Opcode, Type, Value};

/// A constant array that is larger is no argument of a kernel.
const MOST_ELEMENTS: u64 = 64;
const DEEPEST_CONSTANT: u32 = 16;

/// The values of one call of a function. The function that is being searched is at depth 0.
#[derive(Clone)]
pub(super) struct Frame<'a, 'c> {
    pub layout: &'a TargetData,
    pub values: FxHashMap<Value<'c>, Term<'c>>,
    /// What is known on every path, under what `values` knows on one.
    pub beneath: Option<&'a FxHashMap<Value<'c>, Term<'c>>>,
    pub depth: u32,
}

impl<'c> Frame<'_, 'c> {
    pub fn bits(&self, value: Value<'c>) -> u64 {
        value.type_of().bits(self.layout)
    }

    pub fn get(&self, value: Value<'c>) -> Term<'c> {
        let known = self.values.get(&value).or_else(|| self.beneath?.get(&value));
        known.cloned().unwrap_or_else(|| self.traced(self.constant(value, 0), value))
    }

    fn traced(&self, mut term: Term<'c>, value: Value<'c>) -> Term<'c> {
        let is_callers = self.depth == 0 || !(value.is_instruction() || value.kind() == Kind::LLVMArgumentValueKind);
        term.origin = term.origin.or(is_callers.then_some(value));
        term
    }

    /// Only the caller's own values can be named.
    pub fn opaque(&self, value: Value<'c>) -> Term<'c> {
        Term::new(if self.depth == 0 { Shape::Named(value) } else { Shape::Unknown }, self.bits(value))
    }

    /// A pointer that ends up inside an expression is out of sight.
    pub fn set(&mut self, value: Value<'c>, term: Term<'c>, memory: &mut Memory<'c>) {
        if term.is_too_large() || !matches!(*term.shape, Shape::Address(..) | Shape::Joined(_)) {
            memory.escape(&term);
        }
        let term = if term.is_too_large() { self.opaque(value) } else { term };
        self.values.insert(value, self.traced(term, value));
    }

    fn constant(&self, value: Value<'c>, nesting: u32) -> Term<'c> {
        let (kind, bits) = (value.type_of(), self.bits(value));
        match value.kind() {
            _ if let Some(number) = value.constant_bits() => Term::number(number, bits),
            _ if value.is_symbol() => Term::new(Shape::Address(Object { value, depth: 0 }, 0), bits),
            Kind::LLVMConstantPointerNullValueKind | Kind::LLVMConstantAggregateZeroValueKind => Term::number(0, bits),
            Kind::LLVMUndefValueValueKind | Kind::LLVMPoisonValueKind => Term::new(Shape::Undefined, bits),
            Kind::LLVMArgumentValueKind | Kind::LLVMInstructionValueKind => self.opaque(value),
            _ if nesting > DEEPEST_CONSTANT => Term::unknown(bits),
            Kind::LLVMConstantExprValueKind => {
                let inputs: Vec<_> =
                    value.operands().into_iter().map(|input| self.constant(input, nesting + 1)).collect();
                self.compute(value, &inputs).unwrap_or_else(|| Term::unknown(bits))
            }
            _ if (1..=MOST_ELEMENTS).contains(&kind.field_count()) => {
                let insert = |whole: Term<'c>, index: u64| {
                    let element = self.constant(value.element(index as u32)?, nesting + 1);
                    Some(inserted(&whole, kind.field(index as i64, self.layout)?.1 as u64 * 8, element))
                };
                (0..kind.field_count())
                    .try_fold(Term::new(Shape::Undefined, bits), insert)
                    .unwrap_or_else(|| Term::unknown(bits))
            }
            _ => Term::unknown(bits),
        }
    }

    pub fn load(&self, address: &Term<'c>, bytes: u64, memory: &Memory<'c>) -> Term<'c> {
        let fixed = address.address().and_then(|(object, offset)| {
            let contents = object.value.constant_contents().filter(|_| !object.value.is_replaceable())?;
            Some(self.get(contents).slice(u64::try_from(offset).ok()?.checked_mul(8)?, bytes.checked_mul(8)?))
        });
        fixed.filter(|fixed| *fixed.shape != Shape::Unknown).unwrap_or_else(|| memory.read(address, bytes))
    }

    pub fn step(&mut self, instruction: Value<'c>, memory: &mut Memory<'c>) {
        let (operands, bits) = (instruction.operands(), self.bits(instruction));
        let inputs: Vec<Term<'c>> = operands.iter().map(|&operand| self.get(operand)).collect();
        let result = match instruction.opcode() {
            Some(Opcode::LLVMAlloca) => {
                let object = Object { value: instruction, depth: self.depth };
                memory.create(object);
                Some(Term::new(Shape::Address(object, 0), bits))
            }
            Some(Opcode::LLVMLoad) if !instruction.is_volatile() => {
                Some(self.load(&inputs[0], bits.div_ceil(8), memory).slice(0, bits))
            }
            Some(Opcode::LLVMStore) => {
                let padding = Term::number(0, inputs[0].bits.next_multiple_of(8) - inputs[0].bits);
                return memory.write(&inputs[1], Term::joined([inputs[0].clone(), padding]));
            }
            _ => self.compute(instruction, &inputs),
        };
        if result.is_none() {
            inputs.iter().for_each(|input| memory.escape(input));
            if matches!(
                instruction.opcode(),
                Some(
                    Opcode::LLVMAtomicRMW
                        | Opcode::LLVMAtomicCmpXchg
                        | Opcode::LLVMVAArg
                        | Opcode::LLVMFence
                        | Opcode::LLVMCallBr
                )
            ) {
                memory.forget_escaped();
            }
        }
        self.set(instruction, result.unwrap_or_else(|| self.opaque(instruction)), memory);
    }

    /// Of an instruction or a constant expression that touches no memory.
    fn compute(&self, value: Value<'c>, inputs: &[Term<'c>]) -> Option<Term<'c>> {
        use Opcode::*;
        let (bits, operands) = (self.bits(value), value.operands());
        let is_scalar = value.type_of().field_count() == 0 && operands.first()?.type_of().field_count() == 0;
        let within = |indices: Vec<i64>| {
            let step = |(kind, offset): (Type<'c>, i64), index| {
                let (inner, further) =
                    kind.field(index, self.layout).filter(|_| (index as u64) < kind.field_count())?;
                Some((inner, offset + further))
            };
            Some(indices.into_iter().try_fold((operands[0].type_of(), 0), step)?.1 as u64 * 8)
        };
        let indices = || value.indices().into_iter().map(i64::from).collect();
        Some(match value.opcode()? {
            LLVMBitCast | LLVMAddrSpaceCast | LLVMFreeze | LLVMPtrToInt | LLVMIntToPtr if inputs[0].bits == bits => {
                inputs[0].clone()
            }
            LLVMExtractValue => inputs[0].slice(within(indices())?, bits),
            LLVMInsertValue => inserted(&inputs[0], within(indices())?, inputs[1].clone()),
            LLVMExtractElement => inputs[0].slice(within(vec![inputs[1].constant()? as i64])?, bits),
            LLVMInsertElement => inserted(&inputs[0], within(vec![inputs[2].constant()? as i64])?, inputs[1].clone()),
            _ if !is_scalar => return None,
            LLVMGetElementPtr => self.address(value.inner_type()?, inputs)?,
            LLVMTrunc => inputs[0].slice(0, bits),
            LLVMICmp => Term::comparison(value.predicate()?, inputs[0].clone(), inputs[1].clone()),
            opcode @ (LLVMAdd | LLVMSub | LLVMMul | LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem | LLVMShl | LLVMLShr
            | LLVMAShr | LLVMAnd | LLVMOr | LLVMXor | LLVMZExt | LLVMSExt | LLVMSelect | LLVMFAdd
            | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFNeg | LLVMFPExt | LLVMFPTrunc | LLVMSIToFP
            | LLVMUIToFP | LLVMFPToSI | LLVMFPToUI) => Term::operation(opcode, inputs.to_vec(), bits),
            _ => return None,
        })
    }

    fn address(&self, mut kind: Type<'c>, inputs: &[Term<'c>]) -> Option<Term<'c>> {
        let mut address = inputs[0].clone();
        for (position, index) in inputs[1..].iter().enumerate() {
            let known = index.constant().map(|known| signed(known, index.bits));
            let (inner, offset) = match position {
                0 => (kind, known.unwrap_or(1).checked_mul(kind.bytes(self.layout) as i64)?),
                _ => kind.field(known.unwrap_or(1), self.layout)?,
            };
            address = match known {
                Some(_) => address.plus(offset),
                None => Term::new(Shape::Offset(address.clone(), index.clone(), offset as u64), address.bits),
            };
            kind = inner;
        }
        Some(address)
    }
}

fn inserted<'c>(whole: &Term<'c>, from: u64, part: Term<'c>) -> Term<'c> {
    let end = (from + part.bits).min(whole.bits);
    Term::joined([whole.slice(0, from), part, whole.slice(end, whole.bits - end)])
}
