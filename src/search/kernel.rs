//! Describes a kernel to the search, in plain values that name no tool and no instruction.

use crate::Error;
use crate::sass::Executed;
use crate::target::BlockSize;
use crate::target::nvptx::gpu::{Gpu, SHARED_WITHOUT_OPT_IN};
use crate::target::nvptx::occupancy::{Claims, Footprint, Multiprocessor, Occupancy};

/// A kernel as it is before the search touches it. Its callees count as part of it.
#[derive(Clone, Debug)]
pub(crate) struct Kernel<'a> {
    pub name: &'a str,
    pub launch: Launch,
    /// ptxas's figures for the untouched kernel, or `None` if there is no ptxas.
    pub measured: Option<Measurement>,
    /// The physical registers. They are an estimate unless it was measured.
    pub registers: u32,
    pub static_shared: u64,
    /// The `.maxnreg` that the kernel already has.
    pub register_bound: Option<u32>,
    /// Whether it has shared addresses that come from no variable. Then neither a slab nor the pragma may add memory.
    pub has_fixed_addresses: bool,
    pub uses_setmaxnreg: bool,
    /// The bytes of its own arrays in which the slab is to lie. Only what does not fit there is added.
    pub host_bytes: Option<u64>,
    /// Why its code cannot be rewritten safely, if it cannot.
    pub obstacle: Option<String>,
    /// Notes on what holds back every rewrite, such as a recursive callee. They are reported only if something is built.
    pub caveats: Vec<String>,
}

impl Kernel<'_> {
    /// Returns the blocks per SM at `registers`, beside the shared memory that the kernel has now.
    pub(super) fn blocks_at(&self, registers: u32) -> Option<u32> {
        self.launch.blocks(registers, self.static_shared)
    }

    pub(super) fn spills(&self) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.executed.spills > 0.0)
    }

    /// Returns the most static shared memory that it may come to have, if the host sets a limit to that.
    pub(super) fn most_static_for_host(&self) -> Option<u64> {
        if !self.launch.no_opt_in {
            return None;
        }
        // The host of a kernel that is over 48 KiB now must be opting in already.
        let beside_dynamic = SHARED_WITHOUT_OPT_IN.checked_sub(self.launch.dynamic_bytes())?;
        if self.static_shared <= beside_dynamic { Some(beside_dynamic) } else { None }
    }
}

/// What ptxas made of one build.
#[derive(Clone, Debug)]
pub(crate) struct Measurement {
    pub registers: u32,
    pub static_shared: u64,
    /// The blocks per SM, or `None` if the launch is not known.
    pub blocks: Option<u32>,
    /// What a thread executes for the work that it does in the untouched kernel.
    pub executed: Executed,
    /// The first warning of lost performance that the untouched kernel does not get.
    pub added_warning: Option<String>,
}

/// All that decides a kernel's occupancy, apart from its registers and its static shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub gpu: Gpu,
    pub sm: Multiprocessor,
    pub block: Option<BlockSize>,
    /// The bytes of dynamic shared memory, if anyone gave them.
    pub dynamic_shared: Option<u32>,
    /// Whether the code uses dynamic shared memory.
    pub uses_dynamic_shared: bool,
    pub claims: Claims,
    /// The host cannot be changed to opt in to more than 48 KiB.
    pub no_opt_in: bool,
    /// A slab goes behind the dynamic shared memory, and the host launches the kernel with that much more.
    pub has_dynamic_slab: bool,
}

impl Launch {
    /// Returns a launch on `gpu` of which nothing else is known yet. It fails if the GPU's limits are not known.
    pub fn on(gpu: Gpu) -> Result<Self, Error> {
        let Some(sm) = Multiprocessor::of(gpu) else {
            return Err(Error::input(format!("demotion knows the GPUs from sm_70 to sm_121, not {gpu}; give --mcpu")));
        };
        Ok(Self {
            gpu,
            sm,
            block: None,
            dynamic_shared: None,
            uses_dynamic_shared: false,
            claims: Claims::default(),
            no_opt_in: false,
            has_dynamic_slab: false,
        })
    }

    /// Returns the threads in a block, or 0 if the block is not known.
    pub(super) fn threads(&self) -> u32 {
        self.block.map_or(0, BlockSize::threads)
    }

    /// Returns the blocks per SM, or `None` if the block or the dynamic shared memory is not known.
    pub fn blocks(&self, registers: u32, static_shared: u64) -> Option<u32> {
        Some(self.occupancy(registers, static_shared)?.blocks)
    }

    pub(super) fn occupancy(&self, registers: u32, static_shared: u64) -> Option<Occupancy> {
        if self.lacks_dynamic_size() {
            return None;
        }
        let threads = self.block?.threads();
        let shared = static_shared.saturating_add(self.dynamic_bytes());
        Some(self.sm.occupancy(Footprint { threads, registers, shared, claims: self.claims }))
    }

    pub(super) fn lacks_dynamic_size(&self) -> bool {
        self.uses_dynamic_shared && self.dynamic_shared.is_none()
    }

    pub(super) fn dynamic_bytes(&self) -> u64 {
        self.dynamic_shared.unwrap_or(0).into()
    }

    /// Returns whether the host must opt in to more than 48 KiB before it launches the kernel.
    pub(super) fn needs_opt_in(&self, static_shared: u64) -> bool {
        self.dynamic_bytes() > 0 && static_shared + self.dynamic_bytes() > SHARED_WITHOUT_OPT_IN
    }
}
