//! The cost model, which predicts an SM's time per warp.
//!
//! A warp alone takes some cycles, and the resident warps overlap theirs, until the SM's units, its L1 or a link to
//! memory is busy all the time. `docs/cost-model.md` explains each term. `tools/bench/fit_model.py` has a copy of the
//! formula, which it checks against this file's log.

use serde::Serialize;

use crate::demote::Addressing;
use crate::sass::Activity;
use crate::target::nvptx::occupancy::WARP;
use crate::target::nvptx::rates::Rates;

// These hold for every GPU from sm_70 on.
const SCHEDULERS: f64 = 4.0;
const INTEGER_CYCLES: f64 = 0.5;
const SPECIAL_CYCLES: f64 = 2.0;
const SHARED_BYTES_PER_CYCLE: f64 = 128.0;

/// How suddenly reloads start to miss as they outgrow a cache. Warps are out of step, so half miss when it is just full.
const CLIFF: f64 = 4.0;
/// The bounds blend as a norm of this order, since queues form before any is met.
const SHARPNESS: f64 = 2.0;
/// A warp's global loads may come from any level, so it waits this share of the way from L1's latency to DRAM's.
const WAIT_SHARE: f64 = 0.5;

// The rest are fitted to simulated speeds.

/// The share of the cycles in which a scheduler or a unit that has work can issue it.
const ISSUE_SHARE: f64 = 0.87;
/// The share of the coalesced loads that miss in the largest L1.
const MISS_SHARE: f64 = 0.38;
/// How much that share grows as shared memory and frames take all of L1.
const CROWDING: f64 = 0.12;
/// The bytes that a gather moves for a thread: from 4 if the addresses are adjacent, to a sector of 32 if not.
const GATHER_BYTES: f64 = 18.0;
/// The share of the gathers that hit in the largest L1. It shrinks with L1.
const GATHER_HITS: f64 = 0.74;
/// At barriers, a warp waits for this share of the work of its block's other warps.
const LOCKSTEP: f64 = 0.29;
/// A build that adds shared memory is this much slower than its counts say, since guessed trips can hide its accesses.
const SLAB_COST: f64 = 0.03;

/// The figures of one build that decide its speed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Conditions {
    pub rates: Rates,
    /// They only tell the builds apart in the log.
    pub registers: u32,
    /// The warps that are resident on an SM.
    pub warps: u32,
    pub warps_per_block: u32,
    /// The bytes of shared memory that come out of L1.
    pub carve_out: u64,
    /// It has more shared memory than the untouched kernel.
    pub adds_shared: bool,
    pub activity: Activity,
    /// The activity times this is the work that the untouched kernel does. Builds may unroll differently.
    pub scale: f64,
}

/// A thread's local loads in bytes: all of them, those that miss in L1, and those that miss in L2 too.
#[derive(Default)]
struct Reloads {
    all: f64,
    past_l1: f64,
    past_l2: f64,
}

#[derive(Serialize)]
struct Logged<'a> {
    conditions: &'a Conditions,
    addressing: Addressing,
    cycles: f64,
}

impl Conditions {
    pub fn cycles_per_warp(&self, addressing: Addressing) -> f64 {
        let (Rates { l1, l2, dram, unified_bytes, .. }, activity) = (self.rates, &self.activity);

        let reloads = self.reloads();
        let [local_to_l2, local_to_dram] = [reloads.past_l1, reloads.past_l2].map(|bytes| bytes / reloads.all.max(1.0));
        let local_wait = local_to_l2 * (l2.latency - l1.latency) + local_to_dram * (dram.latency - l2.latency);
        let spilled = activity.local_stored_bytes;

        // Nothing is known of how global data is reused, except that a smaller L1 holds less of it.
        let frames = f64::from(activity.frame).min(reloads.all) * self.threads();
        let free = (self.l1_bytes() - frames).max(0.0) / unified_bytes;
        let coalesced_to_l2 = (MISS_SHARE * (1.0 + CROWDING * (1.0 - free))).min(1.0);
        let global_wait = (1.0 - addressing.uniform) * (dram.latency - l1.latency) * WAIT_SHARE;
        let coalesced = (1.0 - addressing.uniform - addressing.gathered) * activity.loaded_bytes;
        let gathered = addressing.gathered * activity.global_loads * GATHER_BYTES;
        let missed = coalesced * coalesced_to_l2 + gathered * (1.0 - GATHER_HITS * free);
        let copied = activity.copied_bytes;

        let lanes = f64::from(WARP);
        let cached = coalesced + gathered + activity.stored_bytes + reloads.all + spilled;
        let busy = [
            self.cycles_of_units(),
            lanes * ((activity.shared_bytes + copied) / SHARED_BYTES_PER_CYCLE + cached / l1.bytes_per_cycle),
            // Every store goes through to L2, and the link carries both directions at once.
            lanes * (missed + copied + reloads.past_l1).max(activity.stored_bytes + spilled) / l2.bytes_per_cycle,
            // What comes back from DRAM was written there first.
            lanes * (reloads.past_l2 + spilled * local_to_dram) / dram.bytes_per_cycle,
        ];

        let mut alone = activity.cycles + activity.global_waits * global_wait + activity.local_waits * local_wait;
        if activity.barriers > 0.0 {
            alone += LOCKSTEP * (f64::from(self.warps_per_block) - 1.0) * busy.into_iter().fold(0.0, f64::max);
        }

        let bounds = busy.into_iter().chain([alone / f64::from(self.warps)]);
        let scale = if self.adds_shared { self.scale * (1.0 + SLAB_COST) } else { self.scale };
        let cycles = scale * bounds.map(|bound| bound.powf(SHARPNESS)).sum::<f64>().powf(1.0 / SHARPNESS);
        log::debug!("{}", serde_json::to_string(&Logged { conditions: self, addressing, cycles }).unwrap_or_default());
        cycles
    }

    /// Returns for how long a warp holds the busiest of the SM's arithmetic units, or its schedulers.
    fn cycles_of_units(&self) -> f64 {
        let Self { activity, rates, .. } = self;
        let plain = (activity.instructions / SCHEDULERS)
            .max(activity.integers * INTEGER_CYCLES)
            .max(activity.floats * rates.float_cycles)
            .max(activity.specials * SPECIAL_CYCLES);
        (plain / ISSUE_SHARE).max(activity.doubles * rates.double_cycles).max(activity.matrices * rates.matrix_cycles)
    }

    /// A reload hits in a cache that holds all that the resident threads have touched since the slot's last use.
    fn reloads(&self) -> Reloads {
        let miss_share = |needed: f64, capacity: f64| 1.0 - 1.0 / (1.0 + (needed / capacity).powf(CLIFF));
        let mut reloads = Reloads::default();
        for (&distance, bytes) in &self.activity.local_loaded_bytes {
            let needed = f64::from(distance) * self.threads();
            reloads.all += bytes;
            reloads.past_l1 += bytes * miss_share(needed, self.l1_bytes());
            // On some GPUs an SM's part of L2 is smaller than its L1, and then saves nothing.
            reloads.past_l2 += bytes * miss_share(needed, self.l1_bytes().max(self.rates.l2_bytes));
        }
        reloads
    }

    fn threads(&self) -> f64 {
        f64::from(self.warps * WARP)
    }

    fn l1_bytes(&self) -> f64 {
        self.rates.unified_bytes - self.carve_out as f64
    }
}
