//! Predicts how much faster a build runs than the untouched kernel.
//!
//! The cost model reads the code itself. This file tells it the rest: the occupancy, and what the machine code executes.

use super::builder::{Builder, Conditions, Trial};
use super::kernel::{Kernel, Launch};
use super::limits::Limits;
use crate::Error;

const THREADS_PER_WARP: u32 = 32;

/// Returns the trial's predicted speed, where the untouched kernel's is 1.
pub(super) fn predict<B: Builder>(
    trial: &Trial<B::Output>,
    kernel: &Kernel<'_>,
    limits: &Limits,
    builder: &B,
) -> Result<f64, Error> {
    let mut before = conditions(&kernel.launch, kernel.blocks_at(kernel.registers), kernel.static_shared);
    let added = if kernel.launch.has_dynamic_slab { trial.slab_bytes() } else { 0 };
    let mut after = conditions(&kernel.launch, limits.blocks, trial.static_shared(kernel) + added);
    if let Some((build, untouched)) = trial.measurement().zip(kernel.measured.as_ref()) {
        before.executed = Some([untouched.executed; 2]);
        after.executed = Some([build.executed, untouched.executed]);
    }

    let cycles_after = builder.cycles_per_warp(Some(&trial.build.output), after)?;
    let cycles_before = builder.cycles_per_warp(None, before)?;
    Ok(cycles_before / cycles_after)
}

fn conditions(launch: &Launch, blocks: Option<u32>, static_shared: u64) -> Conditions {
    let blocks = blocks.unwrap_or(0);
    let shared_in_use = u64::from(blocks) * (static_shared + launch.dynamic_bytes());
    Conditions {
        warps: blocks * launch.threads().div_ceil(THREADS_PER_WARP),
        shared_share: shared_in_use as f64 / launch.sm.shared_for(1) as f64,
        executed: None,
    }
}
