//! Chooses the spills that get the slab's rows, the busiest first, and closes the gaps that they leave in scratch.

use std::cmp::Reverse;

use super::kernel::Kernel;
use crate::gcn::Address;
use crate::target::BlockSize;

/// The array in LDS that takes a kernel's spills.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slab {
    pub address: u32,
    pub rows: u32,
    /// The most threads that a group can have, in whole waves. llc also spills the lanes that have no thread.
    pub columns: u32,
    /// The one shape that the kernel's groups can have, if it says so.
    pub required: Option<BlockSize>,
}

impl Slab {
    pub fn row_bytes(self) -> u32 {
        4 * self.columns
    }

    pub fn bytes(self) -> u32 {
        self.rows * self.row_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The first of its rows.
    Slab(u32),
    /// Its first byte.
    Scratch(u32),
}

pub(crate) struct Plan {
    /// One for each of the kernel's spills.
    pub(super) places: Vec<Place>,
    /// The new size of the frame, unless it has to stay as it is.
    pub(super) frame_bytes: Option<u32>,
    pub rows: u32,
    /// The kernel's traffic to scratch that remains.
    pub traffic: u64,
}

impl Plan {
    pub fn new(kernel: &Kernel<'_>, most_rows: u32) -> Self {
        let spills = &kernel.spills;
        let places = spills.iter().map(|spill| Place::Scratch(spill.bytes.start)).collect();
        let mut plan = Self { places, frame_bytes: None, rows: 0, traffic: kernel.traffic };

        let mut busiest: Vec<usize> = (0..spills.len()).filter(|&index| spills[index].can_move).collect();
        busiest.sort_by_key(|&index| Reverse(spills[index].traffic / u64::from(spills[index].words())));
        for index in busiest {
            if plan.rows + spills[index].words() <= most_rows {
                plan.places[index] = Place::Slab(plan.rows);
                plan.rows += spills[index].words();
                plan.traffic -= spills[index].traffic;
            }
        }
        if plan.rows > 0 && !kernel.has_stack() {
            plan.close_gaps(kernel);
        }
        plan
    }

    fn close_gaps(&mut self, kernel: &Kernel<'_>) {
        let mut end = kernel.frame.variables_end.next_multiple_of(4);
        for (spill, place) in kernel.spills.iter().zip(&mut self.places) {
            if matches!(place, Place::Slab(_)) {
                continue;
            }
            // Only an offset in the instruction itself can be changed.
            let is_immediate =
                spill.accesses.iter().all(|&access| kernel.accesses[access].address == Address::Immediate);
            let start = if is_immediate { end.min(spill.bytes.start) } else { spill.bytes.start };
            *place = Place::Scratch(start);
            end = end.max(start + 4 * spill.words());
        }
        self.frame_bytes = Some(end);
    }
}
