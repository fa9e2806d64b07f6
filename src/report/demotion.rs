//! What was tried on each kernel, and what won.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::columns::columns;
use super::names::display_name;
use crate::pipeline::{Figures, Outcome, Tried};
use crate::toolchain::{Measured, performance_code};

fn label(tried: &Tried) -> String {
    match (tried.candidate.plan, tried.candidate.pragma) {
        (None, false) => "cap".into(),
        (None, true) => "pragma".into(),
        (Some(plan), pragma) => {
            let recompute = if plan.recompute > 0 { " + recompute" } else { "" };
            format!("demote to {}{recompute}{}", plan.units, if pragma { " + pragma" } else { "" })
        }
    }
}

fn figures_row(mark: &str, name: String, Figures { measured, blocks, .. }: &Figures) -> Vec<String> {
    let Measured { resources, traffic, .. } = measured;
    let blocks = blocks.map_or("-".into(), |blocks| blocks.to_string());
    let mut row =
        vec![mark.to_owned(), name, resources.registers.to_string(), blocks, resources.static_shared.to_string()];
    row.extend([traffic.local, traffic.shared, traffic.other].map(|bytes| bytes.to_string()));
    row
}

/// A line for each kind of warning that counted against a build. The winner's are among the notes.
fn losers_warnings(outcome: &Outcome, untouched: &Figures) -> Vec<String> {
    let mut kinds = BTreeMap::new();
    for (_, tried) in outcome.tried.iter().enumerate().filter(|(index, _)| outcome.winner != Some(*index)) {
        let Some(figures) = tried.figures() else { continue };
        for warning in figures.measured.added_warnings(&untouched.measured) {
            let (_, builds) = kinds.entry(performance_code(warning)).or_insert((warning, Vec::new()));
            builds.push(format!("`{}`", label(tried)));
            builds.dedup();
        }
    }
    kinds.into_values().map(|(warning, builds)| format!("ptxas warns of {}: {warning}", builds.join(", "))).collect()
}

pub(crate) fn demotion_text(outcome: &Outcome) -> String {
    let source = if outcome.untouched.is_some() { "registers" } else { "registers (an estimate; ptxas was not asked)" };
    let mut text = format!("{}: {} {source}", display_name(&outcome.kernel), outcome.registers_before);
    if let Some((registers, blocks)) = outcome.aim {
        let _ = write!(
            text,
            ", aiming at {registers}{}",
            blocks.map(|blocks| format!(" for {blocks} blocks per SM")).unwrap_or_default()
        );
    }
    text.push('\n');

    let mut details = Vec::new();
    if let Some(untouched) = outcome.untouched.as_ref().filter(|_| !outcome.tried.is_empty()) {
        let mut rows = vec![figures_row("", "untouched".into(), untouched)];
        for (index, tried) in outcome.tried.iter().enumerate() {
            match &tried.measured {
                Some(Ok(figures)) => {
                    rows.push(figures_row(if outcome.winner == Some(index) { "*" } else { "" }, label(tried), figures))
                }
                Some(Err(reason)) => details.push(format!("ptxas refused `{}`: {reason}", label(tried))),
                None => {}
            }
        }
        let header = ["", "build", "registers", "blocks", "shared bytes", "traffic: local", "shared", "other"];
        text += &columns(header.map(String::from).into(), rows, 2);
        details.extend(losers_warnings(outcome, untouched));
    }
    details.push(match outcome.chosen() {
        None => "left alone".into(),
        Some(chosen) => format!("chose `{}`", label(chosen)),
    });
    if let (Some(plan), Some(line)) = (outcome.chosen().and_then(|chosen| chosen.summary), details.last_mut()) {
        let _ = write!(
            line,
            ": {} values in a slab of {} bytes, {} stores, {} loads, {} values recomputed",
            plan.values, plan.slab_bytes, plan.stores, plan.loads, plan.recomputed
        );
        details.extend(
            (plan.overflow > 0)
                .then(|| format!("the slab is full; {} colder values are left for ptxas to spill", plan.overflow)),
        );
    }
    details.iter().chain(&outcome.notes).for_each(|line| text += &format!("   {line}\n"));
    text
}

fn figures_json(Figures { measured, blocks, is_debug }: &Figures) -> Value {
    let Measured { resources, traffic, warnings } = measured;
    json!({
        "registers": resources.registers,
        "blocks_per_sm": blocks,
        "static_shared": resources.static_shared,
        "local_traffic": traffic.local,
        "shared_traffic": traffic.shared,
        "other_traffic": traffic.other,
        "warnings": warnings,
        "debug_build": is_debug,
    })
}

pub(super) fn demotion_json(outcome: &Outcome) -> Value {
    let tried = |tried: &Tried| {
        let plan = tried.candidate.plan.zip(tried.summary).map(|(policy, summary)| {
            json!({
                "units": policy.units,
                "recompute_limit": policy.recompute,
                "slab_bytes": summary.slab_bytes,
                "values": summary.values,
                "recomputed": summary.recomputed,
                "stores": summary.stores,
                "loads": summary.loads,
                "left_to_ptxas": summary.overflow,
            })
        });
        let (ptxas, refused) = (tried.figures(), tried.measured.as_ref().and_then(|result| result.as_ref().err()));
        json!({"plan": plan, "pragma": tried.candidate.pragma, "ptxas": ptxas.map(figures_json), "refused": refused})
    };
    json!({
        "untouched": outcome.untouched.as_ref().map(figures_json),
        "estimated_registers": outcome.untouched.is_none().then_some(outcome.registers_before),
        "tried": outcome.tried.iter().map(tried).collect::<Vec<_>>(),
        "chosen": outcome.chosen().map(tried),
        "notes": outcome.notes,
    })
}
