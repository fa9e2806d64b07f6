//! Finds how many steps away each live value's next use is.
//!
//! It is a backward data-flow problem like liveness, with a distance in the place of a bit and the minimum in the place
//! of a union.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::steps::{Step, Steps};
use crate::code::{BlockId, VReg};

/// This is added for each loop that a path leaves, so that any use inside a loop is nearer than any use after it.
pub(super) const LOOP_EXIT: u64 = 1 << 24;
const NEVER: u64 = 1 << 48;

pub(super) struct NextUses<'a> {
    steps: &'a Steps<'a>,
    /// The distances from the top of each block, in the order of its live-in set.
    on_entry: IndexVec<BlockId, Vec<u64>>,
}

impl<'a> NextUses<'a> {
    pub fn new(steps: &'a Steps<'a>) -> Self {
        let on_entry = steps.blocks.indices().map(|block| vec![NEVER; steps.analysis.live_in(block).len()]).collect();
        let mut next_uses = Self { steps, on_entry };
        let first_uses: IndexVec<BlockId, _> = steps.blocks.iter().map(|steps| first_uses(steps)).collect();

        let mut changed = true;
        while changed {
            changed = false;
            for &block in steps.code.cfg.order.iter().rev() {
                let on_exit = next_uses.on_exit(block);
                for (register, known) in steps.analysis.live_in(block).iter().zip(&mut next_uses.on_entry[block]) {
                    let distance = match first_uses[block].get(register) {
                        Some(&first) => first,
                        None => (steps.blocks[block].len() as u64 + on_exit[register]).min(NEVER),
                    };
                    changed |= distance != *known;
                    *known = distance;
                }
            }
        }
        next_uses
    }

    /// Returns the distances from the top of a block.
    pub fn on_entry(&self, block: BlockId) -> impl Iterator<Item = (VReg, u64)> + '_ {
        self.steps.analysis.live_in(block).iter().copied().zip(self.on_entry[block].iter().copied())
    }

    /// Returns the distances from the end of a block.
    pub fn on_exit(&self, block: BlockId) -> FxHashMap<VReg, u64> {
        let analysis = self.steps.analysis;
        let mut nearest = FxHashMap::default();
        for &successor in analysis.successors(block) {
            let edge = LOOP_EXIT * u64::from(analysis.loops.exits(block, successor));
            for (register, distance) in self.on_entry(successor) {
                let known = nearest.entry(register).or_insert(NEVER);
                *known = (edge + distance).min(*known);
            }
        }
        nearest
    }

    /// Returns, for each step of a block, where the registers that it names are next used, if they are live after it.
    ///
    /// A use goes by its step in the block, counted on past the block's end.
    pub fn after_each_step(&self, block: BlockId) -> Vec<Vec<(VReg, u64)>> {
        let steps = &self.steps.blocks[block];
        let mut next = self.on_exit(block);
        for distance in next.values_mut() {
            *distance += steps.len() as u64;
        }

        let mut by_step = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate().rev() {
            for register in step.uses.iter().chain(&step.defs) {
                if let Some(&next_use) = next.get(register) {
                    by_step[index].push((*register, next_use));
                }
            }
            for register in &step.defs {
                next.remove(register);
            }
            next.extend(step.uses.iter().map(|&register| (register, index as u64)));
        }
        by_step
    }
}

/// Returns the first step of a block that reads each register.
fn first_uses(steps: &[Step]) -> FxHashMap<VReg, u64> {
    let mut first = FxHashMap::default();
    for (step, index) in steps.iter().zip(0..) {
        for &register in &step.uses {
            first.entry(register).or_insert(index);
        }
    }
    first
}
