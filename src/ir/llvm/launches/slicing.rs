//! These methods of [`Term`] take ranges of bits out of terms, and put terms together.
//!
//! A `dim3` is passed with its x and y in one 64-bit integer, and the optimiser builds that integer in many ways: with
//! shifts and `or`, with an addition, even with a multiplication. Slicing looks through each of them, and so recovers
//! the two sizes.

use super::term::{Shape, Term};
use crate::ir::llvm::value::Opcode;

/// Multiplying a 32-bit number by this puts it into both halves of a 64-bit one.
const BOTH_HALVES: u64 = (1 << 32) + 1;

impl<'c> Term<'c> {
    /// Returns the concatenation of `parts`, with the lowest bits first.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut pieces: Vec<Self> = Vec::new();
        for part in parts.into_iter().filter(|part| part.bits > 0) {
            for piece in part.pieces() {
                if let Some(last) = pieces.last_mut()
                    && let Some(both) = last.followed_by(piece)
                {
                    *last = both;
                } else {
                    pieces.push(piece.clone());
                }
            }
        }

        if let [only] = &pieces[..] {
            return only.clone();
        }
        let bits = pieces.iter().map(|piece| piece.bits).sum();
        Self::new(Shape::Joined(pieces), bits)
    }

    /// Returns the parts of a concatenation, or else the term itself.
    fn pieces(&self) -> &[Self] {
        match self.shape() {
            Shape::Joined(pieces) => pieces,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the two terms as one, if they are neighbouring pieces of the same thing.
    fn followed_by(&self, next: &Self) -> Option<Self> {
        let bits = self.bits + next.bits;
        match (self.shape(), next.shape()) {
            (Shape::Constant(low), Shape::Constant(high)) if bits <= 64 => {
                Some(Self::number(low | (high << self.bits), bits))
            }
            (Shape::Undefined, Shape::Undefined) => Some(Self::undefined(bits)),
            (Shape::Slice(whole, from), Shape::Slice(next_whole, next_from))
                if whole == next_whole && from + self.bits == *next_from =>
            {
                Some(whole.slice(*from, bits))
            }
            (Shape::Contents(address), Shape::Contents(next_address))
                if self.bits.is_multiple_of(8) && address.plus(self.bits as i64 / 8) == *next_address =>
            {
                Some(Self::new(Shape::Contents(address.clone()), bits))
            }
            _ => None,
        }
    }

    /// Returns the term with `part` in place of its bits from the bit `from` on.
    pub fn with_inserted(&self, from: u64, part: Self) -> Self {
        let end = (from + part.bits).min(self.bits);
        Self::joined([self.slice(0, from), part, self.slice(end, self.bits - end)])
    }

    /// Returns `bits` bits of the term, from the bit `from` on.
    pub fn slice(&self, from: u64, bits: u64) -> Self {
        if from == 0 && bits == self.bits {
            return self.clone();
        }
        if from + bits > self.bits {
            return Self::unknown(bits);
        }

        match self.shape() {
            Shape::Constant(value) => Self::number(value.checked_shr(from as u32).unwrap_or(0), bits),
            Shape::Undefined => Self::undefined(bits),
            Shape::Unknown => Self::unknown(bits),
            Shape::Slice(whole, start) => whole.slice(start + from, bits),
            Shape::Contents(address) if from.is_multiple_of(8) => {
                Self::new(Shape::Contents(address.plus(from as i64 / 8)), bits)
            }
            Shape::Joined(parts) => slice_concatenation(parts, from, bits),
            Shape::Operation(opcode, operands) if let Some(slice) = slice_operation(*opcode, operands, from, bits) => {
                slice
            }
            _ => Self::new(Shape::Slice(self.clone(), from), bits),
        }
    }

    /// Returns what the terms of two paths agree on, with the bits of `otherwise` for the rest.
    ///
    /// The halves of a 64-bit term count apart, since they may be a pair of sizes.
    pub fn common(&self, other: &Self, otherwise: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        if self.bits != 64 {
            return otherwise.clone();
        }

        match (self.common_half(other, 0), self.common_half(other, 32)) {
            (Some(low), Some(high)) => Self::joined([low, high]),
            (Some(low), None) => Self::joined([low, otherwise.slice(32, 32)]),
            // Any two small numbers share an upper half of 0, so that is no sign of a pair.
            (None, Some(high)) if !high.is_zero() => Self::joined([otherwise.slice(0, 32), high]),
            (None, _) => otherwise.clone(),
        }
    }

    /// Returns the 32 bits from the bit `from` on, if they are the same constant in both terms.
    fn common_half(&self, other: &Self, from: u64) -> Option<Self> {
        let half = self.slice(from, 32);
        if half.constant().is_some() && half == other.slice(from, 32) { Some(half) } else { None }
    }
}

fn slice_concatenation<'c>(parts: &[Term<'c>], from: u64, bits: u64) -> Term<'c> {
    let mut pieces = Vec::new();
    let mut part_start = 0;
    for part in parts {
        let part_end = part_start + part.bits;
        let low = from.max(part_start);
        let high = (from + bits).min(part_end);
        if low < high {
            pieces.push(part.slice(low - part_start, high - low));
        }
        part_start = part_end;
    }
    Term::joined(pieces)
}

/// Returns a slice of an operation's result in terms of slices of its operands, where that is possible.
fn slice_operation<'c>(opcode: Opcode, operands: &[Term<'c>], from: u64, bits: u64) -> Option<Term<'c>> {
    use Opcode::*;
    let end = from + bits;
    let on_sliced_operands = || {
        let slices = operands.iter().map(|operand| operand.slice(from, bits)).collect();
        Term::operation(opcode, slices, bits)
    };

    Some(match (opcode, operands) {
        (LLVMZExt | LLVMSExt, [narrow]) if end <= narrow.bits => narrow.slice(from, bits),
        (LLVMZExt, [narrow]) if from >= narrow.bits => Term::zero(bits),
        (LLVMZExt | LLVMSExt, [narrow]) if from == 0 => Term::operation(opcode, vec![narrow.clone()], bits),

        (LLVMSelect, [condition, if_true, if_false]) => {
            let operands = vec![condition.clone(), if_true.slice(from, bits), if_false.slice(from, bits)];
            Term::operation(LLVMSelect, operands, bits)
        }

        (LLVMShl, [value, distance]) => match distance.constant()? {
            distance if distance >= end => Term::zero(bits),
            distance if distance <= from => value.slice(from - distance, bits),
            _ => return None,
        },
        // Any other distance is more likely a division, and reads better as it is.
        (LLVMLShr, [value, distance]) if distance.constant() == Some(32) && end + 32 <= value.bits => {
            value.slice(from + 32, bits)
        }

        (LLVMMul, [value, factor])
            if factor.constant() == Some(BOTH_HALVES) && from == 32 && end <= 64 && value.slice(32, 32).is_zero() =>
        {
            value.slice(0, bits)
        }

        // In these cases nothing carries into the slice from below.
        (LLVMAnd | LLVMOr | LLVMXor, _) => on_sliced_operands(),
        (LLVMAdd | LLVMSub | LLVMMul, _) if from == 0 => on_sliced_operands(),
        (LLVMAdd, _) if operands.iter().any(|operand| operand.slice(0, from).is_zero()) => on_sliced_operands(),

        _ => return None,
    })
}
