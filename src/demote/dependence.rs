//! Follows values from register to register, wherever in the function that happens.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::code::VReg;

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
