//! Describes a kernel to the search, in plain values that name no tool and no instruction.

use super::launch::KnownLaunch;
use crate::arrays::Array;
use crate::sass::{Activity, Executed};

/// A kernel as it is before the search touches it. Its callees count as part of it.
#[derive(Clone, Debug)]
pub(crate) struct Kernel<'a> {
    pub name: &'a str,
    pub launch: KnownLaunch,
    /// ptxas's figures for the untouched kernel, or `None` if there is no ptxas.
    pub measured: Option<Measurement>,
    /// The physical registers. They are an estimate unless it was measured.
    pub registers: u32,
    pub static_shared: u64,
    /// The `.maxnreg` that the kernel already has.
    pub register_bound: Option<u32>,
    /// Why neither a slab nor the pragma may add static shared memory, whatever the launch allows.
    pub against_static: Option<&'static str>,
    /// A product crosses a branch on its way to a sum, so only the machine code shows whether a plan changes the rounding.
    pub rounding_needs_ptxas: bool,
    /// It has this if its slab may lie in its own arrays.
    pub host: Option<HostRoom>,
    /// Its arrays in local memory, if its goal may move any.
    pub arrays: Vec<Array>,
    /// Its blocks may wait for each other. It would then hang, or fail to launch, if fewer of them were resident.
    pub may_wait_for_grid: bool,
    /// Why its code cannot be rewritten safely, if it cannot.
    pub obstacle: Option<String>,
    /// Notes on what holds back every rewrite, such as a recursive callee. They are reported only if something is built.
    pub caveats: Vec<String>,
}

/// The room for a slab in the arrays that are dead at a kernel's peak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostRoom {
    pub bytes: u64,
    /// The kernel's static shared memory once those arrays have a pool of their own.
    pub static_shared: u64,
}

impl Kernel<'_> {
    /// Returns the blocks per SM at `registers`, beside the shared memory that the kernel has now.
    pub(super) fn blocks_at(&self, registers: u32) -> Option<u32> {
        self.launch.blocks(registers, self.static_shared)
    }

    pub(super) fn spills(&self) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.executed.spills > 0.0)
    }
}

/// What ptxas made of one build.
#[derive(Clone, Debug)]
pub(crate) struct Measurement {
    pub registers: u32,
    pub static_shared: u64,
    /// The bytes of each thread's stack frame.
    pub stack: u32,
    /// The blocks per SM, or `None` if the launch is not known.
    pub blocks: Option<u32>,
    /// What a thread executes for the work that it does in the untouched kernel.
    pub executed: Executed,
    /// How a warp spends its time, for the cost model.
    pub activity: Box<Activity>,
    /// The bytes of its local loads and stores, with each instruction counted once.
    pub local_traffic: u32,
    /// ptxas has fused other products than in the untouched kernel, or has unrolled a loop otherwise that one crosses.
    pub may_round_otherwise: bool,
    /// The first warning of lost performance that the untouched kernel does not get.
    pub added_warning: Option<String>,
}

impl Measurement {
    /// Returns whether it has more local traffic than the `untouched` kernel, in its code or in what a thread executes.
    pub(super) fn adds_local_traffic(&self, untouched: &Self) -> bool {
        self.local_traffic > untouched.local_traffic || self.executed.spills > untouched.executed.spills
    }
}
