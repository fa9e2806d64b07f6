//! Predicts how much faster a build runs than the untouched kernel.
//!
//! A build may have more resident warps or fewer, and more spills or fewer. Each side is judged by its own machine code.

use super::builder::{Builder, Trial};
use super::goal::Goal;
use super::kernel::{Kernel, Measurement};
use super::limits::Limits;
use super::model::Conditions;
use crate::Error;
use crate::demote::WORTHWHILE_GAIN;
use crate::target::nvptx::occupancy::WARP;
use crate::target::nvptx::rates::Rates;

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
    let before = conditions(kernel, kernel.blocks_at(kernel.registers), kernel.static_shared, untouched);
    let after = conditions(kernel, build.blocks.max(limits.blocks), build.static_shared + added, build);
    Ok(builder.cycles_per_warp(before)? / builder.cycles_per_warp(after)?)
}

/// Returns the highest speed that the `first` step or any later one would give at no cost, if even that does not pay.
///
/// A kernel that spills has no such ceiling, since a build may lose its spills too.
pub(super) fn low_ceiling(kernel: &Kernel<'_>, first: Limits, builder: &impl Builder) -> Result<Option<f64>, Error> {
    let Some(untouched) = kernel.measured.as_ref().filter(|_| !kernel.spills()) else { return Ok(None) };
    let cycles_at = |blocks| builder.cycles_per_warp(conditions(kernel, blocks, kernel.static_shared, untouched));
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

fn conditions(kernel: &Kernel<'_>, blocks: Option<u32>, static_shared: u64, build: &Measurement) -> Conditions {
    let (launch, blocks) = (&kernel.launch, blocks.unwrap_or(0));
    let warps_per_block = launch.threads().div_ceil(WARP);
    Conditions {
        rates: Rates::of(launch.gpu),
        registers: build.registers,
        warps: blocks * warps_per_block,
        warps_per_block,
        carve_out: launch.sm.carve_out(blocks, static_shared + launch.dynamic_bytes()),
        adds_shared: static_shared > kernel.static_shared,
        activity: *build.activity.clone(),
        scale: build.executed.instructions / build.activity.nominal_instructions.max(1.0),
    }
}
