//! Finds what a function's instructions ask of an SM: barriers, tensor memory, and a least number of registers.

use std::cell::LazyCell;

use crate::code::{Code, Term};
use crate::target::nvptx::occupancy::Claims;

/// A block has this many barriers. One that picks a barrier at run time holds them all.
const BARRIERS: u64 = 16;

pub(super) fn claims(code: &Code) -> Claims {
    let definitions = LazyCell::new(|| code.sole_definitions());
    let mut claims = Claims::default();
    for instr in code.instrs() {
        claims = claims.and(instr.details().claims);
        for barrier in &instr.details().barriers {
            let number = match *barrier {
                Term::Number(number) => Some(number.unsigned_abs()),
                Term::Register(register) => definitions.constant(register),
                _ => None,
            };
            // A block holds every barrier up to the highest that it uses.
            let highest = number.unwrap_or(BARRIERS).min(BARRIERS - 1);
            claims.barriers = claims.barriers.max(highest as u32 + 1);
        }
    }
    claims
}
