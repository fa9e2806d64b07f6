//! Predicts how much faster a build runs than the untouched kernel.
//!
//! The cost model reads the code itself. This file tells it the rest: the occupancy, and what the machine code executes.

use super::builder::{Builder, Conditions, Trial};
use super::goal::Goal;
use super::kernel::Kernel;
use super::launch::KnownLaunch;
use super::limits::Limits;
use crate::Error;
use crate::demote::WORTHWHILE_GAIN;
use crate::sass::Executed;
use crate::target::nvptx::occupancy::WARP;

/// Returns the trial's predicted speed, where the untouched kernel's is 1.
pub(super) fn predict<B: Builder>(
    trial: &Trial<B::Output>,
    kernel: &Kernel<'_>,
    limits: &Limits,
    builder: &B,
) -> Result<f64, Error> {
    let Some((build, untouched)) = trial.measurement().zip(kernel.measured.as_ref()) else {
        return Err(Error::tool("the cost model needs ptxas's machine code"));
    };
    let launch = &kernel.launch;
    let added = if launch.has_dynamic_slab { trial.slab_bytes() } else { 0 };
    let before = conditions(launch, kernel.blocks_at(kernel.registers), kernel.static_shared, [untouched.executed; 2]);
    let after = conditions(launch, limits.blocks, build.static_shared + added, [build.executed, untouched.executed]);

    let cycles_after = builder.cycles_per_warp(after)?;
    Ok(builder.cycles_per_warp(before)? / cycles_after)
}

/// Returns the highest speed that the `first` step or any later one would give at no cost, if even that does not pay.
///
/// A kernel that spills has no such ceiling, since a build may lose its spills too.
pub(super) fn low_ceiling(kernel: &Kernel<'_>, first: Limits, builder: &impl Builder) -> Result<Option<f64>, Error> {
    let Some(untouched) = kernel.measured.as_ref().filter(|_| !kernel.spills()) else { return Ok(None) };
    let cycles_at = |blocks| {
        builder.cycles_per_warp(conditions(&kernel.launch, blocks, kernel.static_shared, [untouched.executed; 2]))
    };
    let before = cycles_at(kernel.blocks_at(kernel.registers))?;

    let mut most: f64 = 0.0;
    let mut step = Some(first);
    while let Some(limits) = step.filter(|_| most < WORTHWHILE_GAIN) {
        most = most.max(before / cycles_at(limits.blocks)?);
        step = limits.next_step(kernel, Goal::Auto).filter(|next| next.registers < limits.registers);
    }
    Ok(Some(most).filter(|&most| most < WORTHWHILE_GAIN))
}

/// Writes a predicted speed as coarsely as the model knows it: in twentieths where that decides a step, or else in tenths.
pub(super) fn rounded(speed: f64) -> String {
    let twentieths = (speed * 20.0).round();
    if twentieths == 19.0 || (twentieths == 21.0 && speed >= WORTHWHILE_GAIN) {
        return format!("{:.2}", twentieths / 20.0);
    }
    format!("{:.1}", speed.max(0.1))
}

fn conditions(launch: &KnownLaunch, blocks: Option<u32>, static_shared: u64, executed: [Executed; 2]) -> Conditions {
    let blocks = blocks.unwrap_or(0);
    let shared_in_use = u64::from(blocks) * (static_shared + launch.dynamic_bytes());
    Conditions {
        warps: blocks * launch.threads().div_ceil(WARP),
        shared_share: shared_in_use as f64 / launch.sm.shared_for(1) as f64,
        executed,
    }
}
