//! What is known of a value: a small expression over the caller's own values.

use std::rc::Rc;

use crate::ir::value::{Opcode, Predicate, Value};

/// A larger expression would tell a reader nothing, and could grow without end.
const LARGEST: u32 = 120;

/// A stack slot, by the call depth at which it was made, or a global.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object<'c> {
    pub value: Value<'c>,
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape<'c> {
    Constant(u64),
    /// Padding, or anything else that nothing has written.
    Undefined,
    Unknown,
    /// A parameter, or an instruction that is not seen through.
    Named(Value<'c>),
    Address(Object<'c>, i64),
    /// What was at this address when it was read.
    Contents(Term<'c>),
    /// An address and a number of bytes, with the index that this stands for if it is known.
    Offset(Term<'c>, Term<'c>, u64),
    Operation(Opcode, Vec<Term<'c>>),
    Comparison(Predicate, Term<'c>, Term<'c>),
    Call(String, Vec<Term<'c>>),
    /// From this bit on.
    Slice(Term<'c>, u64),
    /// The lowest bits first.
    Joined(Vec<Term<'c>>),
}

#[derive(Clone, Debug)]
pub(super) struct Term<'c> {
    pub shape: Rc<Shape<'c>>,
    pub bits: u64,
    /// The first value of the caller that is equal to it.
    pub origin: Option<Value<'c>>,
    size: u32,
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bits == other.bits && (Rc::ptr_eq(&self.shape, &other.shape) || self.shape == other.shape)
    }
}

fn mask(bits: u64) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

pub(super) fn signed(value: u64, bits: u64) -> i64 {
    if (1..64).contains(&bits) { ((value << (64 - bits)) as i64) >> (64 - bits) } else { value as i64 }
}

impl<'c> Shape<'c> {
    pub fn parts(&self) -> Vec<&Term<'c>> {
        match self {
            Self::Contents(one) | Self::Slice(one, _) => vec![one],
            Self::Offset(one, other, _) | Self::Comparison(_, one, other) => vec![one, other],
            Self::Operation(_, parts) | Self::Call(_, parts) | Self::Joined(parts) => parts.iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl<'c> Term<'c> {
    pub fn new(shape: Shape<'c>, bits: u64) -> Self {
        let size = shape.parts().iter().fold(1, |size: u32, part| size.saturating_add(part.size));
        Self { shape: Rc::new(shape), bits, origin: None, size }
    }

    pub fn number(value: u64, bits: u64) -> Self {
        Self::new(Shape::Constant(value & mask(bits)), bits)
    }

    pub fn unknown(bits: u64) -> Self {
        Self::new(Shape::Unknown, bits)
    }

    pub fn is_too_large(&self) -> bool {
        self.size > LARGEST
    }

    pub fn constant(&self) -> Option<u64> {
        if let Shape::Constant(value) = *self.shape { Some(value) } else { None }
    }

    pub fn address(&self) -> Option<(Object<'c>, i64)> {
        if let Shape::Address(object, offset) = *self.shape { Some((object, offset)) } else { None }
    }

    pub fn visit(&self, visitor: &mut impl FnMut(&Self)) {
        visitor(self);
        self.shape.parts().into_iter().for_each(|part| part.visit(visitor));
    }

    /// The most that it can be, unsigned.
    pub fn most(&self) -> Option<u64> {
        match &*self.shape {
            Shape::Constant(value) => Some(*value),
            Shape::Operation(Opcode::LLVMSelect, parts) => Some(parts[1].most()?.max(parts[2].most()?)),
            Shape::Operation(Opcode::LLVMZExt, parts) => parts[0].most(),
            _ => None,
        }
    }

    pub fn plus(&self, bytes: i64) -> Self {
        let shape = match &*self.shape {
            _ if bytes == 0 => return self.clone(),
            Shape::Address(object, offset) => Shape::Address(*object, offset.wrapping_add(bytes)),
            Shape::Offset(base, count, 1) if let Some(known) = count.constant() => {
                return base.plus((known as i64).wrapping_add(bytes));
            }
            _ => Shape::Offset(self.clone(), Self::number(bytes as u64, 64), 1),
        };
        Self::new(shape, self.bits)
    }

    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat: Vec<Self> = Vec::new();
        let pieces =
            |part: Self| if let Shape::Joined(inner) = &*part.shape { inner.clone() } else { vec![part.clone()] };
        for part in parts.into_iter().filter(|part| part.bits > 0).flat_map(pieces) {
            match flat.last().and_then(|last| last.followed_by(&part)) {
                Some(both) => _ = flat.splice(flat.len() - 1.., [both]),
                None => flat.push(part),
            }
        }
        match &flat[..] {
            [only] => only.clone(),
            _ => Self::new(Shape::Joined(flat.clone()), flat.iter().map(|part| part.bits).sum()),
        }
    }

    /// The two as one, where they are neighbouring pieces of the same thing.
    fn followed_by(&self, next: &Self) -> Option<Self> {
        let bits = self.bits + next.bits;
        match (&*self.shape, &*next.shape) {
            (Shape::Constant(low), Shape::Constant(high)) if bits <= 64 => {
                Some(Self::number(low | high << self.bits, bits))
            }
            (Shape::Undefined, Shape::Undefined) => Some(Self::new(Shape::Undefined, bits)),
            (Shape::Slice(whole, from), Shape::Slice(same, on)) if whole == same && from + self.bits == *on => {
                Some(whole.slice(*from, bits))
            }
            (Shape::Contents(at), Shape::Contents(on))
                if self.bits.is_multiple_of(8) && at.plus(self.bits as i64 / 8) == *on =>
            {
                Some(Self::new(Shape::Contents(at.clone()), bits))
            }
            _ => None,
        }
    }

    /// The optimiser packs two sizes into one integer in many ways, and this takes them apart again.
    pub fn slice(&self, from: u64, bits: u64) -> Self {
        use Opcode::*;
        let end = from + bits;
        let zeros = |bits| Self::number(0, bits);
        let each = |parts: &[Self]| parts.iter().map(|part| part.slice(from, bits)).collect::<Vec<_>>();
        match &*self.shape {
            _ if from == 0 && bits == self.bits => self.clone(),
            _ if end > self.bits => Self::unknown(bits),
            Shape::Constant(value) => Self::number(value.checked_shr(from as u32).unwrap_or(0), bits),
            Shape::Undefined | Shape::Unknown => Self::new((*self.shape).clone(), bits),
            Shape::Slice(whole, start) => whole.slice(start + from, bits),
            Shape::Contents(at) if from.is_multiple_of(8) => Self::new(Shape::Contents(at.plus(from as i64 / 8)), bits),
            Shape::Joined(parts) => {
                let mut start = 0;
                Self::joined(parts.iter().filter_map(|part| {
                    let (low, high) = (from.max(start), end.min(start + part.bits));
                    start += part.bits;
                    (low < high).then(|| part.slice(low + part.bits - start, high - low))
                }))
            }
            Shape::Operation(opcode, parts) => match (opcode, &parts[..]) {
                (LLVMZExt | LLVMSExt, [narrow]) if end <= narrow.bits => narrow.slice(from, bits),
                (LLVMZExt, [narrow]) if from >= narrow.bits => zeros(bits),
                (LLVMZExt | LLVMSExt, [narrow]) if from == 0 => Self::operation(*opcode, vec![narrow.clone()], bits),
                (LLVMAnd | LLVMOr | LLVMXor, _) => Self::operation(*opcode, each(parts), bits),
                (LLVMSelect, [condition, arms @ ..]) => {
                    Self::operation(LLVMSelect, [vec![condition.clone()], each(arms)].concat(), bits)
                }
                (LLVMShl, [_, by]) if by.constant().is_some_and(|by| end <= by) => zeros(bits),
                (LLVMShl, [value, by]) if let Some(by) = by.constant().filter(|&by| by <= from) => {
                    value.slice(from - by, bits)
                }
                (LLVMLShr, [value, by]) if let Some(by @ 32) = by.constant().filter(|by| by + end <= value.bits) => {
                    value.slice(from + by, bits)
                }
                (LLVMMul, [value, by])
                    if by.constant() == Some(1 << 32 | 1)
                        && end <= 64
                        && from == 32
                        && value.slice(32, 32) == zeros(32) =>
                {
                    value.slice(0, bits)
                }
                (LLVMAdd | LLVMSub | LLVMMul, _) if from == 0 => Self::operation(*opcode, each(parts), bits),
                (LLVMAdd, _) if parts.iter().any(|part| part.slice(0, from) == zeros(from)) => {
                    Self::operation(LLVMAdd, each(parts), bits)
                }
                _ => Self::new(Shape::Slice(self.clone(), from), bits),
            },
            _ => Self::new(Shape::Slice(self.clone(), from), bits),
        }
    }

    /// On scalars.
    pub fn operation(opcode: Opcode, parts: Vec<Self>, bits: u64) -> Self {
        use Opcode::*;
        let constants: Vec<Option<u64>> = parts.iter().map(Self::constant).collect();
        let folded = match (opcode, &constants[..]) {
            (LLVMSelect, &[Some(condition), ..]) => return parts[2 - condition as usize % 2].clone(),
            (LLVMSelect, _) if parts[1] == parts[2] => return parts[1].clone(),
            _ if bits > 64 => None,
            (LLVMZExt, &[Some(value)]) => Some(value),
            (LLVMSExt, &[Some(value)]) => Some(signed(value, parts[0].bits) as u64),
            (_, &[Some(left), Some(right)]) => fold(opcode, left, right, bits),
            (LLVMAnd | LLVMMul, &[Some(0), _] | &[_, Some(0)]) => Some(0),
            (LLVMAdd | LLVMSub | LLVMOr | LLVMXor, &[_, Some(0)]) | (LLVMMul, &[_, Some(1)]) => {
                return parts[0].clone();
            }
            (LLVMAdd | LLVMOr | LLVMXor, &[Some(0), _]) | (LLVMMul, &[Some(1), _]) => return parts[1].clone(),
            (LLVMAnd, &[_, Some(all)]) if all == mask(bits) => return parts[0].clone(),
            _ => None,
        };
        folded.map_or_else(|| Self::new(Shape::Operation(opcode, parts), bits), |value| Self::number(value, bits))
    }

    pub fn comparison(predicate: Predicate, left: Self, right: Self) -> Self {
        use Predicate::*;
        let Some((a, b)) = left.constant().zip(right.constant()) else {
            return Self::new(Shape::Comparison(predicate, left, right), 1);
        };
        let is_signed = matches!(predicate, LLVMIntSGT | LLVMIntSGE | LLVMIntSLT | LLVMIntSLE);
        let order = if is_signed { signed(a, left.bits).cmp(&signed(b, left.bits)) } else { a.cmp(&b) };
        let holds = match predicate {
            LLVMIntEQ => order.is_eq(),
            LLVMIntNE => order.is_ne(),
            LLVMIntUGT | LLVMIntSGT => order.is_gt(),
            LLVMIntUGE | LLVMIntSGE => order.is_ge(),
            LLVMIntULT | LLVMIntSLT => order.is_lt(),
            LLVMIntULE | LLVMIntSLE => order.is_le(),
        };
        Self::number(holds.into(), 1)
    }

    /// What two paths agree on, with `otherwise` for the rest. The halves of a pair of sizes count apart.
    pub fn common(&self, other: &Self, otherwise: &Self) -> Self {
        let agreed = |from| {
            Some(self.slice(from, 32)).filter(|half| half.constant().is_some() && *half == other.slice(from, 32))
        };
        match (self.bits == 64).then(|| [agreed(0), agreed(32)]) {
            _ if self == other => self.clone(),
            Some([low, high]) if low.is_some() || high.as_ref().is_some_and(|high| high.constant() != Some(0)) => {
                Self::joined([
                    low.unwrap_or_else(|| otherwise.slice(0, 32)),
                    high.unwrap_or_else(|| otherwise.slice(32, 32)),
                ])
            }
            _ => otherwise.clone(),
        }
    }
}

fn fold(opcode: Opcode, left: u64, right: u64, bits: u64) -> Option<u64> {
    use Opcode::*;
    let (signed_left, signed_right, by) =
        (signed(left, bits), signed(right, bits), Some(right).filter(|&by| by < bits));
    Some(match opcode {
        LLVMAdd => left.wrapping_add(right),
        LLVMSub => left.wrapping_sub(right),
        LLVMMul => left.wrapping_mul(right),
        LLVMUDiv => left.checked_div(right)?,
        LLVMURem => left.checked_rem(right)?,
        LLVMSDiv => signed_left.checked_div(signed_right)? as u64,
        LLVMSRem => signed_left.checked_rem(signed_right)? as u64,
        LLVMShl => left << by?,
        LLVMLShr => left >> by?,
        LLVMAShr => (signed_left >> by?) as u64,
        LLVMAnd => left & right,
        LLVMOr => left | right,
        LLVMXor => left ^ right,
        _ => return None,
    })
}
