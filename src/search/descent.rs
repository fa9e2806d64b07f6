//! Finds the occupancy steps below a kernel's own, for a kernel that spills heavily.
//!
//! Fewer blocks leave each of them more registers and more shared memory. Two steps are of interest: the first at which
//! those two together hold all the values, and the first at which the registers alone do.

use super::goal::{self, Goal};
use super::kernel::Kernel;
use super::limits::Limits;
use super::ranking;
use crate::demote::PTXAS_OVERHEAD;
use crate::sass::Executed;
use crate::target::nvptx::occupancy::MOST_REGISTERS;

/// A build spills heavily if this much of its cost is for spills.
const HEAVY_SPILLS: f64 = 0.1;

pub(crate) fn spills_heavily(executed: &Executed) -> bool {
    ranking::share_of_spills(executed) >= HEAVY_SPILLS
}

/// Returns why the kernel keeps its blocks, whatever the cost model would say.
pub(super) fn obstacle(kernel: &Kernel<'_>) -> Option<String> {
    let reason = if !kernel.measured.as_ref().is_some_and(|measured| spills_heavily(&measured.executed)) {
        "it does not spill heavily"
    } else if kernel.may_wait_for_grid {
        "its blocks may wait for each other, and then all of them must be resident"
    } else if kernel.launch.has_larger_blocks() {
        "its larger blocks need its registers to stay as they are"
    } else if kernel.blocks_at(kernel.registers).is_none() {
        "its launch is not known"
    } else {
        return goal::obstacle(kernel);
    };
    Some(reason.to_owned())
}

/// Returns the limits of those two steps, or of as many as there are. `peak` is the most units that are live.
pub(super) fn steps(kernel: &Kernel<'_>, goal: Goal, peak: u32) -> Vec<Limits> {
    let needed = peak + PTXAS_OVERHEAD;
    let own_blocks = kernel.blocks_at(kernel.registers);
    let mut below: Vec<Limits> = Vec::new();
    for blocks in (1..own_blocks.unwrap_or(0)).rev() {
        let cap = kernel.launch.sm.registers_for(kernel.launch.threads(), blocks).unwrap_or(0);
        let limits = Limits::new(kernel, goal, cap.min(kernel.register_bound.unwrap_or(MOST_REGISTERS)));
        let is_new = limits.registers > below.last().map_or(kernel.registers, |last| last.registers);
        if is_new && limits.blocks < own_blocks {
            below.push(limits);
        }
    }

    let first_where =
        |holds: &dyn Fn(&Limits) -> bool| below.iter().find(|limits| holds(limits)).or(below.last()).copied();
    let with_slab = first_where(&|limits| u64::from(limits.registers) + limits.rows(kernel) >= needed.into());
    let mut steps: Vec<Limits> =
        with_slab.into_iter().chain(first_where(&|limits| limits.registers >= needed)).collect();
    steps.dedup();
    steps
}
