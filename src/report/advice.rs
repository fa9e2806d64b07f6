//! The sentences that say what would lower a function's peak or raise its occupancy.

use super::arrays::array_advice;
use super::cure::cure_sentence;
use super::decisions::decision_text;
use super::figures::{limiter_unit, occupancy_unit};
use super::hot::{launch_phrase, percent, plan};
use super::machine::values_phrase;
use super::names::{full_name, line_of};
use super::text::counted;
use super::trial::trial_sentences;
use super::values::{MOST_NAMES, defining_line, first_use, value_names};
use super::verdict;
use crate::diagnostic::Flag;
use crate::explain::{Held, Listing};
use crate::inspect::{Action, Analyzed, Detail, FunctionFigures, Point, Problem};
use crate::target::Target;
use crate::target::nvptx::occupancy::Limiter;

/// A sentence names at most this many source lines.
const MOST_LINES: usize = 3;

/// Returns at least one sentence of advice.
pub(super) fn advice(analyzed: &Analyzed, function: &FunctionFigures) -> Vec<String> {
    if !function.faults().is_empty() {
        return verdict::of(analyzed, function).into_iter().flat_map(|point| point.cures).collect();
    }
    let sentences = advice_beyond(analyzed, function, &[]);
    let fallback = if function.has_amd_spills() { "Hold fewer values at once." } else { "Nothing stands out." };
    if sentences.is_empty() { vec![fallback.into()] } else { sentences }
}

/// Returns the advice on a function that can run, without what the `told` points of its verdict say already.
pub(super) fn advice_beyond(analyzed: &Analyzed, function: &FunctionFigures, told: &[Point]) -> Vec<String> {
    let problems = || told.iter().map(|point| &point.problem);
    let tells_spills = problems().any(Problem::is_spills);
    let tells_occupancy = problems().any(|problem| {
        matches!(problem, Problem::Step { .. } | Problem::Floor(_) | Problem::UnknownBlock | Problem::Nothing)
    });

    let mut sentences = Vec::new();
    sentences.extend(profile_advice(analyzed, function));
    sentences.extend(rewritten_advice(function));
    if !tells_spills {
        sentences.extend(limits_advice(function));
        sentences.extend(spill_advice(function));
    }
    if let Some(trial) = function.array_trial() {
        sentences.extend(array_advice(&trial.outcome, trial.is_taken_by_auto));
    }
    // More waves would take registers from a kernel that has too few already.
    let can_use_more_blocks = function.has_blocks_to_spare() != Some(false) && !function.has_amd_spills();
    if can_use_more_blocks && !tells_occupancy {
        sentences.extend(occupancy_advice(analyzed, function));
    }
    if let Some(trial) = function.trial() {
        sentences.extend(trial_sentences(function, trial));
    }
    sentences.extend(callee_advice(function));
    if let Some(detail) = function.detail() {
        sentences.extend(index_advice(detail));
        let claims = function.claims();
        let is_at_floor = claims.floor > 0 && function.residency().is_some_and(|now| now.next_step.is_none());
        let may_gain = (can_use_more_blocks && !is_at_floor) || function.spill_bytes() > Some(0);
        if may_gain && !function.is_rewritten() && !claims.sets_registers {
            sentences.extend(demotion_advice(function, detail));
        }
    }
    sentences
}

pub(super) fn profile_advice(analyzed: &Analyzed, function: &FunctionFigures) -> Option<String> {
    let (heat, plan) = function.heat().zip(plan(analyzed, function))?;
    Some(format!(
        "It takes {} of the time, in {}. {}",
        percent(heat.share),
        launch_phrase(function, heat),
        plan.sentence
    ))
}

fn rewritten_advice(function: &FunctionFigures) -> Option<String> {
    if !function.is_rewritten() {
        return None;
    }
    let mut sentence = format!("It was {}.", decision_text(function));
    if function.shipped().is_some() && function.virtual_figures.is_some() && function.triton().is_none() {
        sentence += " Its virtual registers are those of the binary's PTX, which the drop-in leaves as it was.";
    }
    Some(sentence)
}

/// Returns the verdict's cures for an AMD kernel's spills, without the one that names no change.
fn limits_advice(function: &FunctionFigures) -> Vec<String> {
    let cures = function.verdict().iter().filter(|_| function.has_amd_spills()).flat_map(|point| &point.cures);
    cures.filter(|cure| cure.action != Action::FewerValues).map(|cure| cure_sentence(function, cure)).collect()
}

fn spill_advice(function: &FunctionFigures) -> Option<String> {
    let values = function.machine.as_ref()?.spilled_values();
    let (most, total) = (values.first()?, function.spill_bytes()?);
    Some(format!(
        "Hold fewer {}, or hold them for less long: they make {} of the {total} bytes of spills.",
        values_phrase(most),
        most.amount
    ))
}

fn occupancy_advice(analyzed: &Analyzed, function: &FunctionFigures) -> Option<String> {
    let Some(residency) = function.residency() else {
        let flag = missing_flag(analyzed, function)?;
        return Some(format!("Give {flag} to see how far the next occupancy step is."));
    };

    let resident = residency.resident;
    let unit = occupancy_unit(analyzed.target);
    let Some(step) = residency.next_step else {
        let (limiter, claims) = (residency.limiter, function.claims());
        if limiter == Limiter::Registers.name() && claims.sets_registers {
            return Some(format!(
                "Its `setmaxnreg` counts on the registers that it has, so its {unit} stay at {resident}."
            ));
        }
        if limiter == Limiter::Registers.name() && claims.floor > 0 {
            let (instruction, floor) = (claims.floor_instruction(), claims.floor);
            return Some(format!("Only a narrower `{instruction}` would lower its floor of {floor} registers."));
        }
        return Some(format!("Fewer registers would not raise the {resident} {unit}; the limit is {limiter}."));
    };

    let whose = match analyzed.target {
        Target::Amdgpu => "llc's",
        Target::Nvptx if residency.is_estimate => "an estimated",
        Target::Nvptx => "ptxas's",
    };
    let command = match analyzed.target {
        Target::Amdgpu => String::new(),
        Target::Nvptx if function.trial().is_some() || function.shipped().is_some() || function.is_rewritten() => {
            String::new()
        }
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
fn missing_flag(analyzed: &Analyzed, function: &FunctionFigures) -> Option<Flag> {
    if analyzed.target != Target::Nvptx || !function.is_kernel() {
        None
    } else if analyzed.gpu_of(function).is_none() {
        Some(Flag("mcpu"))
    } else if function.block().is_none() {
        Some(Flag("block"))
    } else {
        None
    }
}

fn callee_advice(function: &FunctionFigures) -> Option<String> {
    let own = function.virtual_figures.as_ref()?;
    let (units, (_, across)) = (own.depth.units, own.depth.through?);
    let callee = full_name(own.deepest_callee.as_ref()?);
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
    let needed = match function.residency().and_then(|residency| residency.next_step) {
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

/// Lists values by name or else counts them, followed by the source lines that define them or first use them.
fn names_and_lines(values: &[Held], listing: &Listing) -> String {
    let mut lines = Vec::new();
    for &held in values {
        let frame = defining_line(held, listing).or_else(|| first_use(held, listing));
        if let Some(line) = frame.map(line_of)
            && !lines.contains(&line)
        {
            lines.push(line);
        }
    }

    let names = value_names(values, listing);
    let is_named = |held: &Held| listing.values[held.value].variable.is_some();
    let subject = if lines.is_empty() || values.iter().all(is_named) {
        names
    } else if names.is_empty() {
        counted(values.len() as u32, "value")
    } else {
        format!("{} ({names} among them)", counted(values.len() as u32, "value"))
    };
    if lines.is_empty() {
        subject
    } else if lines.len() > MOST_LINES {
        format!("{subject}, at {} and others", lines[..MOST_LINES].join(", "))
    } else {
        format!("{subject}, at {}", lines.join(", "))
    }
}
