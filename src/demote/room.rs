//! Keeps count of the units that are in registers at each step, once values have been evicted.
//!
//! Moving a reload up or a spill down keeps a value in its register for longer, and this says where that fits.

use std::ops::Range;

use index_vec::IndexVec;

use crate::code::BlockId;

#[derive(Clone, Default)]
pub(super) struct Room(pub IndexVec<BlockId, Vec<u32>>);

impl Room {
    pub fn taken(&self, block: BlockId, step: usize) -> u32 {
        self.0[block][step]
    }

    pub fn most_taken(&self, block: BlockId, steps: Range<usize>) -> u32 {
        self.0[block][steps].iter().copied().max().unwrap_or(0)
    }

    pub fn take(&mut self, block: BlockId, steps: Range<usize>, units: u32) {
        for taken in &mut self.0[block][steps] {
            *taken += units;
        }
    }

    /// Steps that have not been counted yet are passed over.
    pub fn free(&mut self, block: BlockId, steps: Range<usize>, units: u32) {
        for taken in self.0[block].iter_mut().take(steps.end).skip(steps.start) {
            *taken = taken.saturating_sub(units);
        }
    }
}
