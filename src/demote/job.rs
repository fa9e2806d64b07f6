//! What the planner is asked to do, and what it says of the result.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};

use crate::code::{Code, Window};

/// ptxas needs this many registers beyond the live values: the stack pointer, two that it reserves, and temporaries.
pub(crate) const PTXAS_OVERHEAD: u32 = 6;

/// One way to demote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    /// The most 32-bit units to keep live.
    pub units: u32,
    /// The most predicates to keep live.
    pub predicates: u32,
    /// The most machine instructions to spend on rematerialising one value.
    pub recompute: u32,
    /// Whether values that are used together share their accesses. ptxas then needs aligned runs of registers.
    pub packs: bool,
    /// Whether the values of [`Job::spilled`] are demoted however many units are live.
    pub follows_trace: bool,
    /// Whether those values are a user's choice, and so leave their registers between any two uses that are not neighbours.
    pub is_users_choice: bool,
}

impl Policy {
    /// Rematerialise only what costs nothing. ptxas may merge a copy with its original, and then keeps the inputs too.
    pub const FREE: u32 = 0;
    /// Rematerialise what costs no more than a reload would.
    pub const CHEAP: u32 = 3;
    /// A thread has seven predicates, but ptxas packs the rest into one register, which beats a row for each.
    const PREDICATES: u32 = 7 + 32;

    pub fn new(units: u32, recompute: u32) -> Self {
        Self {
            units,
            predicates: Self::PREDICATES,
            recompute,
            packs: false,
            follows_trace: false,
            is_users_choice: false,
        }
    }
}

/// A kernel to demote.
pub(crate) struct Job<'a> {
    /// Callees come before their callers, so the kernel is last. Nothing but these functions calls any of them.
    pub functions: &'a [Arc<Code>],
    /// For each function, the registers whose values ptxas has spilled. It is empty unless the policy follows them.
    pub spilled: &'a [FixedBitSet],
    /// The name of the shared array that spills go to.
    pub slab: &'a str,
    /// The slab starts this far into that array. The bytes before it are the kernel's own.
    pub start: u32,
    /// Whether those bytes hold the thread's arrays, so that the functions name that array already.
    pub has_arrays: bool,
    /// The most threads in a block.
    pub threads: u32,
    /// Whether `%tid.x` alone tells the threads apart.
    pub one_dimensional: bool,
    /// The most that the slab may take.
    pub budget_bytes: u64,
    /// The slab's size must be a multiple of this.
    pub granule: u64,
    /// If the slab lies in arrays of the kernel's own, it may be used only here, and by no callee.
    pub window: Option<&'a Window>,
}

/// What a rewrite does, in instructions as they are written and not as they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub slab_bytes: u64,
    /// The number of values that have a slot.
    pub values: usize,
    pub recomputed: usize,
    pub stores: usize,
    pub loads: usize,
    /// The number of values that found no row. They stay in registers, for ptxas to spill to local memory.
    pub overflow: usize,
    /// The most units that are live before any value is spilled.
    pub peak: u32,
}

/// A value that a rewrite no longer keeps in its register all the time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Moved {
    pub function: String,
    /// The register's name in the text that was rewritten, which is MIR or PTX.
    pub register: String,
    pub is_recomputed: bool,
    pub stores: usize,
    /// A value has a slot exactly if it has loads.
    pub loads: usize,
}
