//! The sentences that say what would lower a function's peak or raise its occupancy.

use super::figures::{limiter_unit, occupancy_unit};
use super::names::{full_name, line_of};
use super::text::counted;
use super::values::{MOST_NAMES, value_names};
use crate::explain::{Held, Listing};
use crate::pipeline::{Analyzed, Detail, FunctionFigures};
use crate::target::Target;

/// A sentence names at most this many source lines.
const MOST_LINES: usize = 3;

/// Returns at least one sentence of advice.
pub(super) fn advice(analyzed: &Analyzed, function: &FunctionFigures, detail: &Detail) -> Vec<String> {
    let sentences = [
        occupancy_advice(analyzed, function),
        callee_advice(function),
        index_advice(detail),
        demotion_advice(function, detail),
    ];
    let mut sentences: Vec<String> = sentences.into_iter().flatten().collect();
    if sentences.is_empty() {
        sentences.push("Nothing stands out.".into());
    }
    sentences
}

fn occupancy_advice(analyzed: &Analyzed, function: &FunctionFigures) -> Option<String> {
    let Some(residency) = &function.residency else {
        let flag = missing_flag(analyzed, function)?;
        return Some(format!("Give {flag} to see how far the next occupancy step is."));
    };

    let resident = residency.resident;
    let unit = occupancy_unit(analyzed.target);
    let Some(step) = residency.next_step else {
        let limiter = residency.limiter;
        return Some(format!("Fewer registers would not raise the {resident} {unit}; the limit is {limiter}."));
    };

    let whose = match analyzed.target {
        Target::Amdgpu => "llc's",
        Target::Nvptx if residency.is_estimate => "an estimated",
        Target::Nvptx => "ptxas's",
    };
    let command = match analyzed.target {
        Target::Amdgpu => String::new(),
        Target::Nvptx => format!(": `compile --max-regs {}`", step.most),
    };
    let fewer = step.used - step.most;
    let resource = limiter_unit(residency.limiter);
    Some(format!(
        "{fewer} fewer than {whose} {} {resource} would raise the {unit} from {resident} to {}{command}.",
        step.used, step.resident
    ))
}

/// Returns the flag without which a function's occupancy cannot be worked out, if a flag would help.
fn missing_flag(analyzed: &Analyzed, function: &FunctionFigures) -> Option<&'static str> {
    if analyzed.target != Target::Nvptx || !function.kernel {
        None
    } else if analyzed.gpu.is_none() {
        Some("--mcpu")
    } else if function.block.is_none() {
        Some("--block")
    } else {
        None
    }
}

fn callee_advice(function: &FunctionFigures) -> Option<String> {
    let (_, across) = function.depth.through?;
    let callee = full_name(function.deepest_callee.as_ref()?);
    let units = function.depth.units;
    Some(format!(
        "The peak with callees is {units}: {across} stay live across a call to {callee}, which needs the rest."
    ))
}

fn index_advice(detail: &Detail) -> Option<String> {
    let indices = &detail.explanation.advice.wide_indices;
    if indices.is_empty() {
        return None;
    }
    let wide_units: u32 = indices.iter().map(|&held| units(held, &detail.listing)).sum();
    let saving = counted(wide_units.div_ceil(2), "unit");
    Some(format!("32-bit indices could save {saving}: {}.", names_and_lines(indices, &detail.listing)))
}

/// Names enough of the cheapest values to reach the next step of occupancy, or a few if there is no such step.
fn demotion_advice(function: &FunctionFigures, detail: &Detail) -> Option<String> {
    let needed = match function.residency.as_ref().and_then(|residency| residency.next_step) {
        Some(step) => step.used - step.most,
        None => MOST_NAMES as u32,
    };

    let mut cheapest = Vec::new();
    let mut freed = 0;
    for &held in &detail.explanation.advice.to_demote {
        if freed >= needed {
            break;
        }
        cheapest.push(held);
        freed += units(held, &detail.listing);
    }

    if cheapest.is_empty() {
        return None;
    }
    Some(format!("The cheapest to demote: {}.", names_and_lines(&cheapest, &detail.listing)))
}

fn units(held: Held, listing: &Listing) -> u32 {
    listing.values[held.value].class.units()
}

/// Lists values by name, followed by the source lines that define them.
fn names_and_lines(values: &[Held], listing: &Listing) -> String {
    let mut lines: Vec<String> = values.iter().filter_map(|&held| defining_line(held, listing)).collect();
    lines.sort();
    lines.dedup();

    let names = value_names(values, listing);
    if lines.is_empty() {
        names
    } else if lines.len() > MOST_LINES {
        format!("{names}, from {} and others", lines[..MOST_LINES].join(", "))
    } else {
        format!("{names}, from {}", lines.join(", "))
    }
}

/// Returns the line of the function itself that defines a value, or that calls the inlined code which does.
fn defining_line(held: Held, listing: &Listing) -> Option<String> {
    let location = listing.step(held.definition?).origin.location.as_ref()?;
    location.frames.last().map(line_of)
}
