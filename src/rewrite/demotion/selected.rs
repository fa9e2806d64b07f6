//! A kernel that is to be demoted, the module that it is in, and the bounds and sizes that a build gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::front::{Decoded, Module, SlabPlace, Variant};
use crate::search::{Goal, KnownLaunch, Limits};
use crate::shared::{KernelLimits, SharedId, SharedTable};
use crate::symbols::FunctionInfo;

/// A module before any demotion, from which the variants of its kernels are cut.
pub(in crate::rewrite) struct Undemoted<'a> {
    pub module: &'a dyn Module,
    pub decoded: Arc<Decoded>,
    pub table: &'a SharedTable,
}

impl Undemoted<'_> {
    /// Returns the kernel as it is. `reached` has it and all that may run beneath it.
    pub(super) fn untouched<'v>(&'v self, kernel: &SelectedKernel, reached: &'v BTreeSet<usize>) -> Variant<'v> {
        Variant {
            kernel: kernel.index,
            reached,
            replaced: BTreeMap::new(),
            table: self.table,
            limits: self.table.limits.get(&kernel.info.name).copied().unwrap_or_default(),
            slab_array: kernel.slab,
            slab: SlabPlace::Static(0),
        }
    }
}

/// A kernel that the user selected for demotion.
pub(super) struct SelectedKernel {
    /// Its index in the module.
    pub index: usize,
    pub info: FunctionInfo,
    pub goal: Goal,
    pub launch: KnownLaunch,
    pub slab: SharedId,
}

impl SelectedKernel {
    /// Sets the bounds that every build under `cap` has.
    pub fn bound(&self, limits: &mut KernelLimits, cap: u32) {
        limits.registers = Some(cap);
        limits.fewest_blocks = self.fewer_blocks_for(cap);
        if let Some(block) = self.info.block {
            limits.limit_block(block);
        }
    }

    /// Returns the count of blocks that lets ptxas use `cap` registers, if the kernel's own bounds ask for more blocks.
    ///
    /// The search gives a kernel more registers than it had only where something else keeps those blocks from fitting.
    pub fn fewer_blocks_for(&self, cap: u32) -> Option<u32> {
        // Such a cap says nothing of the larger blocks, which the bounds are about.
        if self.launch.has_larger_blocks() {
            return None;
        }
        let (asked, threads) = (self.info.bounds.fewest_blocks?, self.info.block?.threads());
        let registers_for = |blocks| self.launch.sm.registers_for(threads, blocks);
        if registers_for(asked)? >= cap {
            return None;
        }
        (1..asked).rev().find(|&blocks| registers_for(blocks) >= Some(cap))
    }

    /// Writes into `table` what a build assumes: its cap, its block and its slab.
    pub fn record(&self, table: &mut SharedTable, limits: &Limits, slab_bytes: u64) {
        self.bound(table.limits.entry(self.info.name.clone()).or_default(), limits.registers);
        if limits.dynamic_slab(slab_bytes).is_some() {
            table.make_dynamic(self.slab);
        } else if let Some(host) = table.hosts.get(&self.info.name) {
            if let Some(pool) = table.find(&host.pool).filter(|_| slab_bytes > host.bytes) {
                table.resize(pool, host.bytes + host.growth(slab_bytes, limits.slab_granule));
            }
        } else {
            table.resize(self.slab, slab_bytes);
        }
    }
}
