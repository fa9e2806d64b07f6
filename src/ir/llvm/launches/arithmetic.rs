//! These constructors of [`Term`] fold constants and apply the identities of integer arithmetic.

use super::term::{Shape, Term, mask, signed};
use crate::ir::llvm::value::{Opcode, Predicate};

impl Term<'_> {
    /// Returns the result of an operation on scalars, which is `bits` wide.
    pub fn operation(opcode: Opcode, operands: Vec<Self>, bits: u64) -> Self {
        match simplify(opcode, &operands, bits) {
            Some(simpler) => simpler,
            None => Self::new(Shape::Operation(opcode, operands), bits),
        }
    }

    pub fn comparison(predicate: Predicate, left: Self, right: Self) -> Self {
        match (left.constant(), right.constant()) {
            (Some(a), Some(b)) => Self::number(compare(predicate, a, b, left.bits).into(), 1),
            _ => Self::new(Shape::Comparison(predicate, left, right), 1),
        }
    }
}

fn simplify<'c>(opcode: Opcode, operands: &[Term<'c>], bits: u64) -> Option<Term<'c>> {
    match (opcode, operands) {
        (Opcode::LLVMSelect, [condition, if_true, if_false]) => match condition.constant() {
            Some(0) => Some(if_false.clone()),
            Some(_) => Some(if_true.clone()),
            None if if_true == if_false => Some(if_true.clone()),
            None => None,
        },
        // A constant holds no more than 64 bits.
        _ if bits > 64 => None,
        (Opcode::LLVMZExt, [narrow]) => Some(Term::number(narrow.constant()?, bits)),
        (Opcode::LLVMSExt, [narrow]) => Some(Term::number(signed(narrow.constant()?, narrow.bits) as u64, bits)),
        (_, [left, right]) => simplify_binary(opcode, left, right, bits),
        _ => None,
    }
}

fn simplify_binary<'c>(opcode: Opcode, left: &Term<'c>, right: &Term<'c>, bits: u64) -> Option<Term<'c>> {
    use Opcode::*;
    match (opcode, left.constant(), right.constant()) {
        (_, Some(a), Some(b)) => Some(Term::number(fold(opcode, a, b, bits)?, bits)),
        (LLVMAnd | LLVMMul, Some(0), _) | (LLVMAnd | LLVMMul, _, Some(0)) => Some(Term::zero(bits)),
        (LLVMAdd | LLVMSub | LLVMOr | LLVMXor, _, Some(0)) | (LLVMMul, _, Some(1)) => Some(left.clone()),
        (LLVMAdd | LLVMOr | LLVMXor, Some(0), _) | (LLVMMul, Some(1), _) => Some(right.clone()),
        (LLVMAnd, _, Some(kept)) if kept == mask(bits) => Some(left.clone()),
        _ => None,
    }
}

/// Computes an integer operation on constants. Returns `None` where the result is undefined.
fn fold(opcode: Opcode, left: u64, right: u64, bits: u64) -> Option<u64> {
    use Opcode::*;
    let signed_left = signed(left, bits);
    let signed_right = signed(right, bits);
    Some(match opcode {
        LLVMAdd => left.wrapping_add(right),
        LLVMSub => left.wrapping_sub(right),
        LLVMMul => left.wrapping_mul(right),
        LLVMUDiv => left.checked_div(right)?,
        LLVMURem => left.checked_rem(right)?,
        LLVMSDiv => signed_left.checked_div(signed_right)? as u64,
        LLVMSRem => signed_left.checked_rem(signed_right)? as u64,
        LLVMShl if right < bits => left << right,
        LLVMLShr if right < bits => left >> right,
        LLVMAShr if right < bits => (signed_left >> right) as u64,
        LLVMAnd => left & right,
        LLVMOr => left | right,
        LLVMXor => left ^ right,
        _ => return None,
    })
}

fn compare(predicate: Predicate, left: u64, right: u64, bits: u64) -> bool {
    use Predicate::*;
    let signed_left = signed(left, bits);
    let signed_right = signed(right, bits);
    match predicate {
        LLVMIntEQ => left == right,
        LLVMIntNE => left != right,
        LLVMIntUGT => left > right,
        LLVMIntUGE => left >= right,
        LLVMIntULT => left < right,
        LLVMIntULE => left <= right,
        LLVMIntSGT => signed_left > signed_right,
        LLVMIntSGE => signed_left >= signed_right,
        LLVMIntSLT => signed_left < signed_right,
        LLVMIntSLE => signed_left <= signed_right,
    }
}
