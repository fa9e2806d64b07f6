//! Moves each reload up, as far as there is room, so that other work hides its latency.
//!
//! ptxas cannot do that itself across another access, since the slab's are volatile.

use super::spills::{Accesses, Direction};
use super::steps::{Gap, Steps};

/// A shared load takes about as long as this many instructions of one warp.
const LEAD: usize = 8;

pub(super) fn hoist_reloads(steps: &Steps<'_>, accesses: &mut Accesses, limit: u32) {
    let Accesses { values, room, .. } = accesses;
    for value in values {
        let units = value.class.units() * value.registers.len() as u32;
        for index in 0..value.accesses.len() {
            let gap = value.accesses[index].gap;
            if value.accesses[index].direction == Direction::Spill {
                continue;
            }
            let earlier = value.accesses[..index].last().filter(|earlier| earlier.gap.block == gap.block);
            let highest = gap.step.saturating_sub(LEAD).max(earlier.map_or(0, |earlier| earlier.gap.step + 1));

            let can_pass = |&index: &usize| {
                let step = &steps.blocks[gap.block][index];
                let names_it = step.defs.iter().chain(&step.uses).any(|register| value.registers.contains(register));
                !names_it && steps.is_open(Gap { step: index, ..gap }) && room.taken(gap.block, index) + units <= limit
            };
            if let Some(step) = (highest..gap.step).rev().take_while(can_pass).last() {
                room.take(gap.block, step..gap.step, units);
                value.accesses[index].gap.step = step;
            }
        }
    }
}
