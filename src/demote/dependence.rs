//! Follows values from register to register, wherever in the function that happens.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::code::{Code, Instr, VReg};

/// A directed graph whose nodes are registers.
#[derive(Default)]
pub(super) struct Dependence(FxHashMap<VReg, Vec<VReg>>);

impl Dependence {
    pub fn connect(&mut self, from: &[VReg], to: &[VReg]) {
        for &source in from {
            self.0.entry(source).or_default().extend(to);
        }
    }

    /// Returns `seeds` and all that they reach.
    pub fn spread(&self, mut seeds: Vec<VReg>) -> FixedBitSet {
        let mut reached = FixedBitSet::new();
        while let Some(register) = seeds.pop() {
            if !reached.contains(register.index()) {
                reached.grow_and_insert(register.index());
                seeds.extend(self.0.get(&register).into_iter().flatten());
            }
        }
        reached
    }
}

/// Returns the registers of asynchronous instructions, with all that ptxas will coalesce with them.
///
/// Such an instruction goes on using them after it has been issued, so a plan must never touch them.
pub(super) fn asynchronous_registers(code: &Code) -> FixedBitSet {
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
