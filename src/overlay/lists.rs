//! Many short lists in two allocations. The planner has a list for each register, and a vector for each would be slow.

use std::iter::successors;

/// Entries count from 1, so that 0 can end a list. The limits of a flow keep all numbers within 32 bits.
pub(super) struct Lists {
    latest: Vec<u32>,
    /// Each has an item, and the entry before it in its list.
    entries: Vec<(u32, u32)>,
}

impl Lists {
    pub fn new(count: usize) -> Self {
        Self { latest: vec![0; count], entries: vec![(0, 0)] }
    }

    pub fn push(&mut self, list: usize, item: usize) {
        let before = std::mem::replace(&mut self.latest[list], self.entries.len() as u32);
        self.entries.push((item as u32, before));
    }

    /// Returns the items of a list, the latest first.
    pub fn items(&self, list: usize) -> impl Iterator<Item = usize> {
        let entries = successors(Some(self.latest[list]), |&entry| Some(self.entries[entry as usize].1));
        entries.take_while(|&entry| entry != 0).map(|entry| self.entries[entry as usize].0 as usize)
    }

    pub fn clear(&mut self, list: usize) {
        self.latest[list] = 0;
    }
}
