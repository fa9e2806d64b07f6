//! How many steps away each live value's next use is.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::code::Code;
use crate::mir::{BlockId, VReg};

/// Added for each loop that a path leaves, so that any use inside a loop is nearer than any use after it.
pub(super) const LOOP_EXIT: u64 = 1 << 24;
const NEVER: u64 = 1 << 48;

pub(super) struct NextUses {
    /// From the top of each block, in the order of its live-in set.
    on_entry: IndexVec<BlockId, Vec<u64>>,
}

impl NextUses {
    pub fn new(code: &Code<'_>) -> Self {
        let blocks = code.steps.indices();
        let mut uses = Self { on_entry: blocks.map(|block| vec![NEVER; code.analysis.live_in(block).len()]).collect() };
        let first_uses: IndexVec<BlockId, FxHashMap<VReg, u64>> = code
            .steps
            .iter()
            .map(|steps| {
                steps
                    .iter()
                    .enumerate()
                    .rev()
                    .flat_map(|(at, step)| step.uses.iter().map(move |&r| (r, at as u64)))
                    .collect()
            })
            .collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in code.analysis.cfg.order.iter().rev() {
                let length = code.steps[block].len() as u64;
                let on_exit = uses.on_exit(code, block);
                let distance =
                    |register| first_uses[block].get(register).copied().unwrap_or_else(|| length + on_exit[register]);
                let distances: Vec<u64> = code.analysis.live_in(block).iter().map(|r| distance(r).min(NEVER)).collect();
                changed |= distances != uses.on_entry[block];
                uses.on_entry[block] = distances;
            }
        }
        uses
    }

    pub fn on_entry<'a>(&'a self, code: &'a Code<'_>, block: BlockId) -> impl Iterator<Item = (VReg, u64)> + 'a {
        code.analysis.live_in(block).iter().copied().zip(self.on_entry[block].iter().copied())
    }

    pub fn on_exit(&self, code: &Code<'_>, block: BlockId) -> FxHashMap<VReg, u64> {
        let mut nearest = FxHashMap::default();
        for &successor in code.analysis.successors(block) {
            let edge = LOOP_EXIT * u64::from(code.analysis.loops.exits(block, successor));
            for (register, distance) in self.on_entry(code, successor) {
                let known = nearest.entry(register).or_insert(NEVER);
                *known = (edge + distance).min(*known);
            }
        }
        nearest
    }
}
