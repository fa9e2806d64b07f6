//! Predicts how much faster a build runs than the untouched kernel.
//!
//! The cost model reads the code itself. This file tells it the rest: the occupancy, and what ptxas spills afterwards.

use super::builder::{Builder, Conditions, Trial};
use super::kernel::{Kernel, Launch};
use super::limits::Limits;
use super::ranking::Score;
use crate::Error;

const THREADS_PER_WARP: u32 = 32;

/// Returns the trial's predicted speed, where the untouched kernel's is 1.
pub(super) fn predict<B: Builder>(
    trial: &Trial<B::Output>,
    kernel: &Kernel<'_>,
    limits: &Limits,
    builder: &B,
) -> Result<f64, Error> {
    let before = without_spills(&kernel.launch, kernel.blocks_at(kernel.registers), kernel.static_shared);
    let mut after = without_spills(&kernel.launch, limits.blocks, trial.static_shared(kernel));

    if let Some(score) = Score::of(trial, kernel, limits) {
        after.local_spills = score.spills();
        // A plan's own spills and reloads are in the code, where the cost model counts them.
        if trial.candidate.pragma {
            after.shared_spills = score.shared;
        }
    }

    let cycles_after = builder.cycles_per_warp(Some(&trial.build.output), after)?;
    let cycles_before = builder.cycles_per_warp(None, before)?;
    Ok(cycles_before / cycles_after)
}

fn without_spills(launch: &Launch, blocks: Option<u32>, static_shared: u64) -> Conditions {
    let blocks = blocks.unwrap_or(0);
    let shared_in_use = u64::from(blocks) * (static_shared + launch.dynamic_bytes());
    Conditions {
        warps: blocks * launch.threads().div_ceil(THREADS_PER_WARP),
        shared_share: shared_in_use as f64 / launch.sm.shared_for(1) as f64,
        local_spills: 0,
        shared_spills: 0,
    }
}
