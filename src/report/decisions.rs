//! The words for what regroom did to a kernel when it was built, and for an entry that has not reached the build.

use std::collections::BTreeSet;

use super::demotion::second_body_phrase;
use super::short_names::ShortNames;
use super::text::{STRONG, counted, paint, printable};
use crate::inspect::{Analyzed, Decision, FunctionFigures, Status};
use crate::rewrite::{Asked, Change, OpenGoal};

const NO_GOAL: &str = "no entry gives it a goal";
/// Without `--decisions`, so many of the rewritten kernels get a line.
const MOST_REWRITTEN: usize = 20;

/// Returns a line for each kernel if `lists_all`, and otherwise for those that were rewritten.
pub(super) fn decisions_text(analyzed: &Analyzed, lists_all: bool, names: &ShortNames<'_>) -> String {
    let is_listed = |function: &&FunctionFigures| function.is_rewritten() || (lists_all && function.is_kernel());
    let mut kernels: Vec<&FunctionFigures> = analyzed.ranked().filter(is_listed).collect();
    if kernels.is_empty() {
        return String::new();
    }
    kernels.sort_by_key(|kernel| (!kernel.is_rewritten(), kernel.decision().is_none()));
    let shown = if lists_all { kernels.len() } else { kernels.len().min(MOST_REWRITTEN) };

    let (has_gpus, has_inputs) = (analyzed.has_several_gpus(), analyzed.has_several_origins());
    let mut text = format!("\n{}\n", paint(STRONG, "What regroom did when this was built:"));
    for kernel in &kernels[..shown] {
        text += &format!("  {}", names.labelled(kernel));
        if has_gpus && let Some(gpu) = analyzed.gpu_of(kernel) {
            text += &format!(" on {gpu}");
        }
        if has_inputs {
            text += &format!(" in {}", printable(kernel.origin()));
        }
        text += &format!(": {}\n", decision_text(kernel));
    }
    if shown < kernels.len() {
        let more = counted((kernels.len() - shown) as u32, "more kernel");
        text += &format!("  … and {more}; --decisions lists them all.\n");
    }
    text
}

/// Returns what was done to the kernel, or why nothing was.
pub(super) fn decision_text(kernel: &FunctionFigures) -> String {
    let Some(decision) = kernel.decision() else { return NO_GOAL.to_owned() };
    let today = decision.asked.as_ref().map(keys_phrase).unwrap_or_default();
    let record = match &decision.record {
        Some(record) if decision.status != Status::Met => record,
        _ if decision.status == Status::Met => return format!("it meets {today} as it is"),
        _ if kernel.is_ptx_alone() => {
            return format!(
                "it is shipped as PTX alone, which the driver assembles without regroom, so {today} has no effect"
            );
        }
        _ => return format!("it has {today}, and there is no sign that regroom saw it with that"),
    };

    let then = keys_phrase(&record.asked);
    let reason = record.reason.as_deref().unwrap_or_default();
    let mut text = match &record.change {
        Some(change) if record.has_failed => {
            format!("rewritten for {then}: {}; the goal failed: {reason}", change_phrase(change))
        }
        Some(change) => format!("rewritten for {then}: {}", change_phrase(change)),
        None if record.has_failed => format!("left alone, since regroom failed at {then}: {reason}"),
        None => format!("left alone under {then}: {reason}"),
    };
    if decision.is_for_other_settings() {
        text += &format!("; the settings now ask for {today}");
    }
    printable(&text)
}

/// Returns the word for a decision in JSON.
pub(super) fn status_name(decision: Option<&Decision>) -> &'static str {
    match decision.map(|decision| decision.status) {
        None => "no-goal",
        Some(Status::Rewritten) => "rewritten",
        Some(Status::LeftAlone) => "left-alone",
        Some(Status::Met) => "met",
        Some(Status::Failed) => "failed",
        Some(Status::Unseen) => "unseen",
    }
}

/// Returns the GPUs that the inputs have kernels for, as a list.
pub(super) fn gpus_phrase(analyzed: &Analyzed) -> String {
    let gpus: BTreeSet<&str> = analyzed.functions.iter().filter_map(|function| analyzed.gpu_of(function)).collect();
    if gpus.is_empty() { "no GPU in particular".to_owned() } else { Vec::from_iter(gpus).join(", ") }
}

fn change_phrase(change: &Change) -> String {
    let Change { before, after, .. } = change;
    let figures = [
        ("registers", before.registers.map(u64::from), after.registers.map(u64::from)),
        ("spills", before.spills.map(u64::from), after.spills.map(u64::from)),
        ("shared bytes", before.static_shared, after.static_shared),
    ];
    let mut parts = Vec::new();
    for (name, before, after) in figures {
        if let Some((before, after)) = before.zip(after).filter(|(before, after)| before != after) {
            parts.push(format!("{name} {before} → {after}"));
        }
    }
    let means = match (&change.build, change.overlaid) {
        (Some(build), true) => format!("with an overlay and the build `{build}`"),
        (Some(build), false) => format!("with the build `{build}`"),
        (None, _) => "with an overlay".to_owned(),
    };
    parts.push(means);
    let apart =
        change.second_body.map(|second| format!("; larger blocks run {}, counted apart", second_body_phrase(second)));
    parts.join(", ") + &apart.unwrap_or_default()
}

fn keys_phrase(asked: &Asked) -> String {
    format!("`{}`", keys(asked).join(", "))
}

/// Returns the lines of `regroom.toml` that ask for this.
pub(super) fn keys(asked: &Asked) -> Vec<String> {
    let block = |sizes: [u32; 3]| match sizes {
        [threads, 1, 1] => threads.to_string(),
        sizes => format!("{sizes:?}"),
    };
    let goal = |goal| match goal {
        OpenGoal::Auto => "\"auto\"".to_owned(),
        OpenGoal::NoSpills => "\"no-spills\"".to_owned(),
    };
    let values = [
        ("block", asked.block.map(block)),
        ("usual_block", asked.usual_block.map(block)),
        ("dynamic_shared", asked.dynamic_shared.map(|bytes| bytes.to_string())),
        ("opts_in", asked.opts_in.then(|| "true".to_owned())),
        ("goal", asked.goal.map(goal)),
        ("max_regs", asked.max_regs.map(|cap| cap.to_string())),
        ("blocks_per_sm", asked.blocks_per_sm.map(|blocks| blocks.to_string())),
        ("build", asked.build.as_ref().map(|build| format!("\"{build}\""))),
        ("overlay", asked.overlay.then(|| "true".to_owned())),
    ];
    values.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
}
