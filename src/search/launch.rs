//! Holds what is known of a kernel's launches, and derives from that what a build may use.
//!
//! There is one rule: a rewritten kernel takes every launch that the original took, unless the user has ruled that
//! launch out. Every command and hook gets its limits from [`KnownLaunch::allowance`].

use crate::Error;
use crate::diagnostic::Flag;
use crate::target::nvptx::gpu::{Gpu, SHARED_WITHOUT_OPT_IN};
use crate::target::nvptx::occupancy::{Claims, Footprint, MOST_REGISTERS, Multiprocessor, Occupancy, WARP};
use crate::target::{BlockSize, MOST_THREADS, SMALLEST_KEPT_BLOCK};

/// Triton's kernels stay this many bytes below the GPU's limit for a block, as a margin for their launchers.
const TRITONS_MARGIN: u64 = 128;

/// All that decides whether a kernel launches and how many blocks fit, apart from its registers and static shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownLaunch {
    pub gpu: Gpu,
    pub sm: Multiprocessor,
    pub launcher: Launcher,
    /// The largest block.
    pub block: Option<BlockSize>,
    /// The block that the kernel is built for, if that is not the largest.
    pub usual_block: Option<BlockSize>,
    /// `block` is only the kernel's own bound on its threads, which says little about the block that is launched.
    pub is_block_a_bound: bool,
    /// The most bytes of dynamic shared memory, if anyone gave them.
    pub dynamic_shared: Option<u32>,
    pub dynamic_use: DynamicUse,
    /// Before every launch the host raises the kernel's limit on dynamic shared memory, to at most `dynamic_shared`.
    pub opts_in: bool,
    /// A slab goes behind the dynamic shared memory, and the host launches the kernel with exactly that much more.
    pub has_dynamic_slab: bool,
    pub claims: Claims,
}

/// Who launches the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Launcher {
    /// The user's program does, within the limits that it has promised, on any GPU that runs the binary.
    #[default]
    Program,
    /// Triton makes exactly this launch, on this GPU. It opts in only where the dynamic bytes alone are over 48 KiB.
    Triton,
    /// An experiment makes exactly this launch, and opts in wherever that is needed.
    Experiment,
}

/// Whether the code shows that the host passes dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DynamicUse {
    None,
    Own,
    /// Another instance of the same template uses it, and hosts launch all instances by the same line.
    OtherInstance,
}

/// The most that a build may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Allowance {
    pub registers: u32,
    /// The bytes of static shared memory, plus the most dynamic ones.
    pub shared: u64,
}

impl KnownLaunch {
    /// Returns a launch on `gpu` of which nothing else is known yet. It fails if the GPU's limits are not known.
    pub fn on(gpu: Gpu) -> Result<Self, Error> {
        let Some(sm) = Multiprocessor::of(gpu) else {
            return Err(Error::input(format!(
                "demotion knows the GPUs from sm_70 to sm_121, not {gpu}; give {}",
                Flag("mcpu")
            )));
        };
        Ok(Self {
            gpu,
            sm,
            launcher: Launcher::Program,
            block: None,
            usual_block: None,
            is_block_a_bound: false,
            dynamic_shared: None,
            dynamic_use: DynamicUse::None,
            opts_in: false,
            has_dynamic_slab: false,
            claims: Claims::default(),
        })
    }

    /// Returns what a build may use, given what the untouched kernel does.
    ///
    /// With `keeps_warps`, the user has named no step to take, so no block that a bound allows may lose resident warps.
    pub(super) fn allowance(&self, registers: u32, static_shared: u64, keeps_warps: bool) -> Allowance {
        let shared = static_shared + self.dynamic_bytes();
        let mut allowed = Allowance { registers: MOST_REGISTERS, shared: self.most_shared(static_shared) };

        let largest = self.block.map_or(MOST_THREADS, BlockSize::threads).next_multiple_of(WARP);
        for threads in (WARP..=largest).step_by(WARP as usize) {
            let blocks_with =
                |shared| self.sm.resident_blocks(Footprint { threads, registers, shared, claims: self.claims }).0;
            // Wherever the original fits with the fewest dynamic bytes, one block must go on fitting.
            let mut blocks = blocks_with(static_shared).min(1);
            if keeps_warps && self.is_block_a_bound && threads >= SMALLEST_KEPT_BLOCK.min(largest) {
                blocks = blocks.max(blocks_with(shared));
                allowed.shared = allowed.shared.min(self.sm.shared_for(blocks));
            }
            if blocks > 0 {
                allowed.registers = allowed.registers.min(self.sm.registers_for(threads, blocks).unwrap_or(registers));
            }
        }
        Allowance { shared: allowed.shared.max(shared), ..allowed }
    }

    /// Returns the lowest limit on a block's shared memory that some launch of the original is within.
    fn most_shared(&self, static_shared: u64) -> u64 {
        let dynamic = self.dynamic_bytes();
        let mut most = self.sm.shared_for(1);
        let may_opt_in = match self.launcher {
            Launcher::Experiment => true,
            Launcher::Triton => {
                most -= TRITONS_MARGIN;
                dynamic > SHARED_WITHOUT_OPT_IN || (self.has_dynamic_slab && static_shared == 0)
            }
            Launcher::Program => {
                // The size is exact for a dynamic slab. Otherwise it is an upper bound, and the host may pass less.
                let least = static_shared + if self.has_dynamic_slab { dynamic } else { 0 };
                let limits = self.gpu.and_later().filter_map(Multiprocessor::of).map(|sm| sm.shared_for(1));
                most = limits.filter(|&limit| least <= limit).fold(most, u64::min);
                self.opts_in || self.has_dynamic_slab
            }
        };
        if may_opt_in { most } else { most.min(SHARED_WITHOUT_OPT_IN) }
    }

    /// Returns the threads in the block that a build is made for, or 0 if that is not known.
    pub fn threads(&self) -> u32 {
        self.usual_block.or(self.block).map_or(0, BlockSize::threads)
    }

    /// Returns whether a block may have more threads than a slab has columns, and so needs a body of its own.
    pub fn has_larger_blocks(&self) -> bool {
        self.usual_block.is_some_and(|usual| usual.threads() < self.block.map_or(MOST_THREADS, BlockSize::threads))
    }

    /// Returns the blocks per SM, or `None` if the block or the dynamic shared memory is not known.
    pub fn blocks(&self, registers: u32, static_shared: u64) -> Option<u32> {
        Some(self.occupancy(registers, static_shared)?.blocks)
    }

    pub(super) fn occupancy(&self, registers: u32, static_shared: u64) -> Option<Occupancy> {
        if self.lacks_dynamic_size() {
            return None;
        }
        let threads = self.usual_block.or(self.block)?.threads();
        let shared = static_shared.saturating_add(self.dynamic_bytes());
        Some(self.sm.occupancy(Footprint { threads, registers, shared, claims: self.claims }))
    }

    pub fn uses_dynamic_shared(&self) -> bool {
        self.dynamic_use == DynamicUse::Own
    }

    pub(super) fn lacks_dynamic_size(&self) -> bool {
        self.dynamic_use != DynamicUse::None && self.dynamic_shared.is_none()
    }

    pub(super) fn dynamic_bytes(&self) -> u64 {
        self.dynamic_shared.unwrap_or(0).into()
    }
}
