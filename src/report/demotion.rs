//! Reports what the search tried on each kernel and what won.

use std::collections::BTreeMap;

use super::arrays::array_lines;
use super::figures::static_and_dynamic;
use super::short_names::ShortNames;
use super::text::{columns, counted, or_dash};
use crate::rewrite::{Figures, Outcome, SecondBody, Tried};
use crate::toolchain::{Measured, performance_code};

/// Returns a headline, a table of the builds that ptxas measured, and indented lines on the choice.
pub(crate) fn demotion_text(outcome: &Outcome, names: &ShortNames<'_>) -> String {
    let mut text = format!("{}: {}\n", names.get(&outcome.kernel), headline(outcome));
    if let Some(untouched) = &outcome.untouched
        && !outcome.tried.is_empty()
    {
        text += &builds_table(outcome, untouched);
    }
    for line in remarks(outcome) {
        text += &format!("   {line}\n");
    }
    text
}

/// Returns the lines on what counted against the losers, on the choice, and the notes.
pub(super) fn remarks(outcome: &Outcome) -> Vec<String> {
    let mut details = Vec::new();
    if let Some(untouched) = &outcome.untouched {
        details.extend(refusals(outcome));
        details.extend(losers_warnings(outcome, untouched));
    }
    match outcome.chosen() {
        Some(chosen) => {
            details.extend(describe_winner(chosen));
            if let Some((threads, second)) = outcome.usual_threads.zip(chosen.second_body()) {
                details.push(format!("blocks of over {threads} threads run {}", second_body_phrase(second)));
            }
        }
        None => details.push("left alone".into()),
    }
    details.extend(array_lines(outcome));
    details.extend(outcome.notes.iter().cloned());
    details
}

/// Returns what the winner gains, how it does that, and the notes, as one clause after another.
pub(super) fn reason_for_winner(outcome: &Outcome) -> String {
    let mut clauses = Vec::new();
    if let Some((before, after)) = outcome.untouched.as_ref().zip(outcome.final_figures()) {
        let spills = |figures: &Figures| figures.measured.resources.spill_bytes();
        if let Some((old, new)) = before.blocks.zip(after.blocks).filter(|(old, new)| old != new) {
            clauses.push(format!("its blocks per SM go from {old} to {new}"));
        }
        if spills(before) != spills(after) {
            clauses.push(format!("its spills go from {} to {} bytes", spills(before), spills(after)));
        }
    }
    clauses.extend(outcome.chosen().into_iter().flat_map(describe_winner));
    clauses.extend_from_slice(&outcome.notes);
    clauses.join("; ")
}

/// Returns where the kernel started, and what the search aimed at.
pub(super) fn headline(outcome: &Outcome) -> String {
    let mut line = format!("{} registers", outcome.registers_before);
    if outcome.untouched.is_none() {
        line += " (an estimate; ptxas was not asked)";
    }
    if let Some(limits) = outcome.limits {
        line += &format!(", aiming at {}", limits.registers);
        if let Some(blocks) = limits.blocks {
            line += &format!(" for {} per SM", counted(blocks, "block"));
        }
    }
    line
}

fn builds_table(outcome: &Outcome, untouched: &Figures) -> String {
    let mut rows = vec![build_row("", "untouched".into(), untouched, untouched)];
    for (index, tried) in outcome.tried.iter().enumerate() {
        let Some(figures) = tried.figures() else { continue };
        let mark = if outcome.winner == Some(index) { "*" } else { "" };
        rows.push(build_row(mark, tried.candidate.to_string(), figures, untouched));
    }

    let header = ["", "build", "registers", "blocks", "shared bytes", "traffic: local", "shared", "other", "cost"];
    columns(header.map(String::from).into(), rows, 2)
}

pub(super) fn build_row(mark: &str, name: String, figures: &Figures, untouched: &Figures) -> Vec<String> {
    let Measured { resources, traffic, .. } = &figures.measured;
    vec![
        mark.to_owned(),
        name,
        resources.registers.to_string(),
        or_dash(figures.blocks),
        static_and_dynamic(Some(resources.static_shared), figures.dynamic_shared),
        traffic.local.to_string(),
        traffic.shared.to_string(),
        traffic.other.to_string(),
        format!("{:.3}", figures.cost(untouched)),
    ]
}

/// Returns a line for each candidate that ptxas refused.
fn refusals(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    for tried in &outcome.tried {
        if let Some(reason) = tried.refusal() {
            lines.push(format!("ptxas refused `{}`: {reason}", tried.candidate));
        }
    }
    lines
}

/// The builds that ptxas gave one kind of warning.
struct WarnedBuilds<'a> {
    /// The first build's warning, which stands for the others.
    warning: &'a str,
    names: Vec<String>,
}

/// Returns a line for each kind of warning that counted against a build. The winner's warnings are among the notes.
fn losers_warnings(outcome: &Outcome, untouched: &Figures) -> Vec<String> {
    let mut by_code = BTreeMap::new();
    for (index, tried) in outcome.tried.iter().enumerate() {
        if outcome.winner == Some(index) {
            continue;
        }
        let Some(figures) = tried.figures() else { continue };

        for warning in figures.measured.added_warnings(&untouched.measured) {
            let builds =
                by_code.entry(performance_code(warning)).or_insert(WarnedBuilds { warning, names: Vec::new() });
            // One build can get the same kind of warning several times.
            let name = format!("`{}`", tried.candidate);
            if builds.names.last() != Some(&name) {
                builds.names.push(name);
            }
        }
    }
    by_code
        .into_values()
        .map(|builds| format!("ptxas warns of {}: {}", builds.names.join(", "), builds.warning))
        .collect()
}

/// Returns the lines that name the winner and say what its plan does.
fn describe_winner(winner: &Tried) -> Vec<String> {
    let candidate = winner.candidate;
    let Some(plan) = winner.summary else {
        let slab = (winner.slab_bytes > 0).then(|| format!(": a slab of {} bytes", winner.slab_bytes));
        return vec![format!("chose `{candidate}`{}", slab.unwrap_or_default())];
    };

    let mut lines = vec![format!(
        "chose `{candidate}`: {} in a slab of {} bytes, {}, {}, {} recomputed",
        counted(plan.values as u32, "value"),
        winner.slab_bytes,
        counted(plan.stores as u32, "store"),
        counted(plan.loads as u32, "load"),
        counted(plan.recomputed as u32, "value"),
    )];
    if plan.overflow > 0 {
        let colder = counted(plan.overflow as u32, "colder value");
        lines.push(format!("the slab is full, which leaves {colder} for ptxas to spill"));
    }
    lines
}

/// Returns the words for the body that larger blocks run, which the other figures leave out.
pub(super) fn second_body_phrase(second: SecondBody) -> String {
    let mut phrase = match second.stack {
        0 => "a second body, with its arrays in local memory".to_owned(),
        bytes => format!("a second body, with its slots in {bytes} bytes of stack"),
    };
    if let Some(spills @ 1..) = second.spills {
        phrase += &format!(" and {spills} bytes of spills");
    }
    phrase
}
