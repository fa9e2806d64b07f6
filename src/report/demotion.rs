//! What was tried on each kernel, and what won.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{columns, display_name};
use crate::pipeline::{Figures, Outcome, Tried};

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

fn figures_row(mark: &str, name: String, measured: Result<Figures, &str>) -> Vec<String> {
    let mut row = vec![mark.to_owned(), name];
    if let Ok(Figures { resources, traffic, blocks }) = measured {
        let blocks = blocks.map_or("-".into(), |blocks| blocks.to_string());
        row.extend([resources.registers.to_string(), blocks, resources.static_shared.to_string()]);
        row.extend([traffic.local, traffic.shared, traffic.other].map(|bytes| bytes.to_string()));
    }
    row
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
    if let Some(untouched) = outcome.untouched.filter(|_| !outcome.tried.is_empty()) {
        let mut rows = vec![figures_row("", "untouched".into(), Ok(untouched))];
        for (index, tried) in outcome.tried.iter().enumerate() {
            match &tried.measured {
                Some(Ok(figures)) => rows.push(figures_row(
                    if outcome.winner == Some(index) { "*" } else { "" },
                    label(tried),
                    Ok(*figures),
                )),
                Some(Err(reason)) => details.push(format!("ptxas refused `{}`: {reason}", label(tried))),
                None => {}
            }
        }
        let header = ["", "build", "registers", "blocks", "shared bytes", "traffic: local", "shared", "other"];
        text += &columns(header.map(String::from).into(), rows, 2);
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

fn figures_json(Figures { resources, traffic, blocks }: Figures) -> Value {
    json!({
        "registers": resources.registers,
        "blocks_per_sm": blocks,
        "static_shared": resources.static_shared,
        "local_traffic": traffic.local,
        "shared_traffic": traffic.shared,
        "other_traffic": traffic.other,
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
        let (ptxas, refused) =
            tried.measured.clone().map_or((None, None), |result| (result.clone().ok(), result.err()));
        json!({"plan": plan, "pragma": tried.candidate.pragma, "ptxas": ptxas.map(figures_json), "refused": refused})
    };
    json!({
        "untouched": outcome.untouched.map(figures_json),
        "estimated_registers": outcome.untouched.is_none().then_some(outcome.registers_before),
        "tried": outcome.tried.iter().map(tried).collect::<Vec<_>>(),
        "chosen": outcome.chosen().map(tried),
        "notes": outcome.notes,
    })
}
