//! Explains why no candidate reaches a register cap, and names the nearest that can be had.

use super::builder::{Answer, Builder, Trial};
use super::kernel::{Kernel, Measurement};
use super::limits::Limits;

/// Returns the explanation for `trials`, of which none that was built under `cap` meets its limits.
pub(super) fn explain<B: Builder>(trials: &[Trial<B::Output>], kernel: &Kernel<'_>, cap: u32, builder: &B) -> String {
    let mut trials = trials.iter().filter(|trial| trial.cap == cap);
    let measurements: Vec<&Measurement> = trials.clone().filter_map(Trial::measurement).collect();
    if !measurements.is_empty() && measurements.iter().all(|build| build.may_round_otherwise) {
        return format!("every build at {cap} registers could round otherwise than the untouched kernel");
    }
    if let Some(nearest) = measurements.into_iter().min_by_key(|measurement| measurement.registers) {
        return every_build_misses(cap, nearest);
    }

    let reason = match trials.next().map(|trial| &trial.build.answer) {
        Some(Answer::Refused(reason)) => reason.as_str(),
        _ => "",
    };
    let mut text = format!("ptxas refuses every build at {cap} registers ({reason})");
    if let Some(nearest) = nearest_accepted_cap(kernel, cap, builder) {
        text += &format!("; the nearest cap that it accepts is {nearest}");
    }
    text
}

/// Returns why no build with fewer spills beats the untouched kernel.
pub(super) fn of_spills(limits: &Limits, kernel: &Kernel<'_>) -> String {
    if limits.rows(kernel) == 0 {
        "its blocks and its launches leave no shared memory for a slab".to_owned()
    } else {
        "no build with fewer of them executes less".to_owned()
    }
}

fn every_build_misses(cap: u32, nearest: &Measurement) -> String {
    let mut text = format!(
        "no build reaches {cap} registers without losing blocks; the nearest has {} registers",
        nearest.registers
    );
    if let Some(blocks) = nearest.blocks {
        text += &format!(" and {blocks} blocks per SM");
    }
    text
}

/// Bisects for the lowest cap that ptxas accepts.
///
/// One instruction can need more registers than the cap, and then no spilling helps.
fn nearest_accepted_cap(kernel: &Kernel<'_>, cap: u32, builder: &impl Builder) -> Option<u32> {
    let caps: Vec<u32> = (cap..=kernel.registers).collect();
    let first_accepted = caps.partition_point(|&cap| !builder.accepts_cap(cap));
    if first_accepted == 0 {
        // ptxas accepts the cap itself, so it refused the builds for another reason.
        return None;
    }
    caps.get(first_accepted).copied()
}
