//! Finds the registers that instructions go on using after they have been issued, and that a plan must never touch.

use fixedbitset::FixedBitSet;

use super::dependence::Dependence;
use crate::code::{Code, Instr, VReg};

/// Returns the registers of asynchronous instructions, with all that ptxas will coalesce with them.
pub(super) fn registers(code: &Code) -> FixedBitSet {
    let seeds: Vec<VReg> = code.instrs().filter(|instr| instr.is_asynchronous).flat_map(Instr::registers).collect();
    if seeds.is_empty() {
        return FixedBitSet::new();
    }
    let mut copies = Dependence::default();
    for instr in code.instrs().filter(|instr| instr.moves_bits()) {
        copies.connect(&instr.uses, &instr.defs);
        copies.connect(&instr.defs, &instr.uses);
    }
    copies.spread(seeds)
}
