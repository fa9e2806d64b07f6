//! Derives from a register cap the limits that every candidate must keep to.
//!
//! The cap allows some number of blocks per SM. Those blocks divide the SM's shared memory among them, and the slab may
//! take only what the kernel leaves of its part. So a slab never costs the occupancy that the cap has won.
//! It also stays within what [the launch](super::launch) allows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::goal::Goal;
use super::kernel::{Kernel, Measurement};
use super::launch::{Allowance, KnownLaunch, Launcher};
use crate::shared::{SLAB_ALIGNMENT, slab_granule};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// The register cap.
    pub registers: u32,
    /// The blocks per SM that the cap allows, or `None` if the launch is not known.
    pub blocks: Option<u32>,
    /// The most static shared memory that a build may have.
    most_static: u64,
    /// Whether a build may have more local traffic than the untouched kernel.
    pub may_add_local: bool,
    /// The most bytes that the slab may take.
    pub(super) slab_budget: u64,
    /// The most that it may take inside the kernel's dead arrays and behind them, if it may lie there.
    hosted_budget: Option<u64>,
    /// The shared memory that the slab adds must be a multiple of this.
    pub slab_granule: u64,
    /// Where the slab starts in the dynamic shared memory, or `None` if it is static.
    pub dynamic_start: Option<u32>,
}

impl Limits {
    /// Returns the limits under `cap`, or under the most registers that the launch allows if those are fewer.
    pub(super) fn new(kernel: &Kernel<'_>, goal: Goal, cap: u32) -> Self {
        let launch = &kernel.launch;
        let allowed = allowance(kernel, goal);
        let registers = cap.min(allowed.registers);
        let blocks = kernel.blocks_at(registers);
        let room = launch.sm.shared_for(blocks.unwrap_or(1)).min(allowed.shared);
        let own = kernel.static_shared.next_multiple_of(SLAB_ALIGNMENT);

        let mut most_static = kernel.static_shared;
        if kernel.against_static.is_none() {
            let beside_dynamic = room.saturating_sub(launch.dynamic_bytes());
            most_static = most_static.max(beside_dynamic.min(launch.gpu.static_shared_limit()));
        }
        let granule = slab_granule(launch.uses_dynamic_shared());
        let free = most_static.saturating_sub(own);
        let hosted_budget = kernel.host.filter(|host| host.static_shared <= most_static).map(|host| {
            let free = most_static.saturating_sub(host.static_shared.next_multiple_of(SLAB_ALIGNMENT));
            host.bytes + free / granule * granule
        });
        let limits = Self {
            registers,
            blocks,
            most_static,
            // A kernel that cannot be launched is better off with spills.
            may_add_local: goal != Goal::Auto || kernel.blocks_at(kernel.registers) == Some(0),
            slab_budget: free,
            hosted_budget,
            slab_granule: granule,
            dynamic_start: None,
        };
        if !launch.has_dynamic_slab {
            return limits;
        }

        let start = launch.dynamic_bytes().next_multiple_of(SLAB_ALIGNMENT);
        Self {
            // To declare a dynamic array pads the static bytes.
            most_static: most_static.max(own),
            hosted_budget: None,
            slab_budget: room.saturating_sub(own + start),
            slab_granule: SLAB_ALIGNMENT,
            dynamic_start: Some(start.try_into().unwrap_or(u32::MAX)),
            ..limits
        }
    }

    /// Returns the most bytes that the candidate's slab may take.
    pub fn slab_budget(&self, candidate: Candidate) -> u64 {
        if candidate.is_hosted() { self.hosted_budget.unwrap_or(0) } else { self.slab_budget }
    }

    /// Returns whether a slab may lie in the kernel's dead arrays.
    pub(super) fn allow_hosting(&self) -> bool {
        self.hosted_budget.is_some()
    }

    /// Returns how many rows of 4 bytes the slab has room for.
    pub(super) fn rows(&self, kernel: &Kernel<'_>) -> u64 {
        let whole_granules = self.slab_budget - self.slab_budget % self.slab_granule;
        whole_granules.checked_div(4 * u64::from(kernel.launch.threads())).unwrap_or(0)
    }

    /// Returns the part of the dynamic shared memory that a slab of `bytes` takes, if it takes any.
    pub fn dynamic_slab(&self, bytes: u64) -> Option<Range<u32>> {
        let start = self.dynamic_start.filter(|_| bytes > 0)?;
        // The slab is within its budget, so it ends inside the SM's shared memory.
        Some(start..start + bytes as u32)
    }

    /// Returns the limits of the next occupancy step, if registers alone stand in its way.
    pub(super) fn next_step(&self, kernel: &Kernel<'_>, goal: Goal) -> Option<Self> {
        let (_, cap) = kernel.launch.occupancy(self.registers, kernel.static_shared)?.next_step?;
        Some(Self::new(kernel, goal, cap))
    }

    /// Returns whether a build keeps to the limits, and leaves the rounding and the alignment of dynamic shared memory alone.
    pub(super) fn are_met_by(&self, build: &Measurement, kernel: &Kernel<'_>) -> bool {
        let shift = build.static_shared.abs_diff(kernel.static_shared);
        if kernel.launch.uses_dynamic_shared() && !shift.is_multiple_of(MOST_ALIGNMENT) {
            return false;
        }
        if build.may_round_otherwise {
            return false;
        }
        build.static_shared <= self.most_static && build.registers <= self.registers && build.blocks >= self.blocks
    }
}

/// Returns whether the kernel's launches allow so many more `bytes` of static shared memory.
pub(super) fn has_room(kernel: &Kernel<'_>, goal: Goal, bytes: u64) -> bool {
    let static_shared = kernel.static_shared.next_multiple_of(SLAB_ALIGNMENT) + bytes;
    static_shared <= kernel.launch.gpu.static_shared_limit()
        && static_shared + kernel.launch.dynamic_bytes() <= allowance(kernel, goal).shared
}

fn allowance(kernel: &Kernel<'_>, goal: Goal) -> Allowance {
    let Kernel { launch, registers, static_shared, .. } = *kernel;
    let allowed = launch.allowance(registers, static_shared, matches!(goal, Goal::Auto | Goal::NoSpills));
    if !matches!(goal, Goal::Exactly { .. }) || launch.launcher != Launcher::Triton {
        return allowed;
    }
    // A tuned build must come out as it was measured, which was for a program, even where Triton leaves more room.
    let when_tuned = KnownLaunch { launcher: Launcher::Program, ..launch }.allowance(registers, static_shared, false);
    Allowance { shared: allowed.shared.min(when_tuned.shared), ..allowed }
}
