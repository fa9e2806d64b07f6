//! Works out how much LDS a kernel can take without losing a launch or a resident group.

use std::ops::RangeInclusive;

use crate::target::amdgpu::{ComputeUnit, Usage};
use crate::target::{BlockSize, LaunchBounds, MOST_THREADS, SMALLEST_KEPT_BLOCK};

/// `m0` and an instruction's offset have 16 bits each.
const ADDRESSABLE: u32 = 1 << 16;

pub(crate) struct Room {
    unit: ComputeUnit,
    /// What the untouched kernel uses, without its dynamic LDS.
    untouched: Usage,
    dynamic: u32,
    /// The sizes of group at which the kernel must keep its resident groups.
    kept: RangeInclusive<u32>,
}

impl Room {
    /// `stated` is the block that the user has promised, and `dynamic` the most dynamic LDS.
    pub fn new(
        unit: ComputeUnit,
        untouched: Usage,
        bounds: LaunchBounds,
        stated: Option<BlockSize>,
        dynamic: u32,
    ) -> Self {
        let exact = bounds.required.or(stated).map(BlockSize::threads);
        let most = exact.or(bounds.maximum.map(BlockSize::threads)).unwrap_or(MOST_THREADS);
        let fewest = exact.unwrap_or(bounds.fewest_threads.unwrap_or(1).max(SMALLEST_KEPT_BLOCK));
        Self { unit, untouched, dynamic, kept: fewest.min(most)..=most }
    }

    pub fn threads(&self) -> u32 {
        *self.kept.end()
    }

    /// Returns the threads of the largest group, in whole waves.
    pub fn columns(&self) -> u32 {
        self.threads().next_multiple_of(self.unit.wave_size)
    }

    /// Returns whether the slab has to suit groups of several sizes.
    pub fn is_for_many_sizes(&self) -> bool {
        self.kept.start() != self.kept.end()
    }

    /// Returns the waves per SIMD of a build, in its largest groups.
    pub fn waves(&self, build: Usage) -> u32 {
        self.unit.count(self.launched(build, self.threads()))
    }

    /// Returns whether a build keeps every launch and every resident group.
    pub fn holds(&self, build: Usage) -> bool {
        let groups = |usage, threads| self.unit.groups(self.launched(usage, threads));
        build.lds.saturating_add(self.dynamic) <= self.unit.gpu.lds_limit()
            && self.kept.clone().all(|threads| groups(build, threads) >= groups(self.untouched, threads).max(1))
    }

    /// Returns the most rows that a slab can have, beside so many bytes of the kernel's `own`.
    pub fn rows(&self, own: u32) -> u32 {
        let start = own.min(ADDRESSABLE).next_multiple_of(4);
        let ends = (1..).map(|rows| start + rows * 4 * self.columns());
        ends.take_while(|&lds| lds <= ADDRESSABLE && self.holds(Usage { lds, ..self.untouched })).count() as u32
    }

    fn launched(&self, usage: Usage, threads: u32) -> Usage {
        Usage { lds: usage.lds.saturating_add(self.dynamic), threads: (threads, threads), ..usage }
    }
}
