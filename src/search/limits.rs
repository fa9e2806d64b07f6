//! Derives from a register cap the limits that every candidate must keep to.
//!
//! The cap allows some number of blocks per SM. Those blocks divide the SM's shared memory among them, and the slab may
//! take only what the kernel leaves of its part. So a slab never costs the occupancy that the cap has won.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, Measurement};
use crate::shared::{SLAB_ALIGNMENT, slab_granule};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// The register cap.
    pub registers: u32,
    /// The blocks per SM that the cap allows, or `None` if the launch is not known.
    pub blocks: Option<u32>,
    /// The most bytes that the slab may take.
    pub slab_budget: u64,
    /// The shared memory that the slab adds must be a multiple of this.
    pub slab_granule: u64,
    /// Where the slab starts in the dynamic shared memory, or `None` if it is static.
    pub dynamic_start: Option<u32>,
}

impl Limits {
    pub(super) fn new(kernel: &Kernel<'_>, cap: u32) -> Self {
        let blocks = kernel.blocks_at(cap);
        let launch = &kernel.launch;
        if !launch.has_dynamic_slab {
            let granule = slab_granule(launch.uses_dynamic_shared);
            let free = static_budget(kernel, blocks.unwrap_or(1));
            return Self {
                registers: cap,
                blocks,
                slab_budget: kernel.host_bytes.map_or(free, |host| host + free / granule * granule),
                slab_granule: granule,
                dynamic_start: None,
            };
        }

        let start = launch.dynamic_bytes().next_multiple_of(SLAB_ALIGNMENT);
        let taken = kernel.static_shared.next_multiple_of(SLAB_ALIGNMENT) + start;
        Self {
            registers: cap,
            blocks,
            slab_budget: launch.sm.shared_for(blocks.unwrap_or(1)).saturating_sub(taken),
            slab_granule: SLAB_ALIGNMENT,
            dynamic_start: Some(start.try_into().unwrap_or(u32::MAX)),
        }
    }

    /// Returns the part of the dynamic shared memory that a slab of `bytes` takes, if it takes any.
    pub fn dynamic_slab(&self, bytes: u64) -> Option<Range<u32>> {
        let start = self.dynamic_start.filter(|_| bytes > 0)?;
        // The slab is within its budget, so it ends inside the SM's shared memory.
        Some(start..start + bytes as u32)
    }

    /// Returns the limits of the next occupancy step, if registers alone stand in its way.
    pub(super) fn next_step(&self, kernel: &Kernel<'_>) -> Option<Self> {
        let (_, cap) = kernel.launch.occupancy(self.registers, kernel.static_shared)?.next_step?;
        Some(Self::new(kernel, cap))
    }

    /// Returns whether a build keeps to the limits, and leaves dynamic shared memory as aligned as it was.
    pub(super) fn are_met_by(&self, build: &Measurement, kernel: &Kernel<'_>) -> bool {
        let shift = build.static_shared.abs_diff(kernel.static_shared);
        if kernel.launch.uses_dynamic_shared && !shift.is_multiple_of(MOST_ALIGNMENT) {
            return false;
        }
        if kernel.most_static_for_host().is_some_and(|most| build.static_shared > most) {
            return false;
        }
        build.registers <= self.registers && build.blocks >= self.blocks
    }
}

fn static_budget(kernel: &Kernel<'_>, blocks: u32) -> u64 {
    if kernel.has_fixed_addresses {
        return 0;
    }
    let launch = &kernel.launch;
    let beside_dynamic = launch.sm.shared_for(blocks).saturating_sub(launch.dynamic_bytes());
    let most_static = beside_dynamic.min(launch.gpu.static_shared_limit());
    let most_static = most_static.min(kernel.most_static_for_host().unwrap_or(u64::MAX));
    most_static.saturating_sub(kernel.static_shared.next_multiple_of(SLAB_ALIGNMENT))
}
