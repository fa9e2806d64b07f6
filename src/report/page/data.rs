//! The JSON that the page's script draws: the builds, and the figures of each function.

use serde_json::{Value, json};

use super::detail::detail_json;
use super::machine::machine_json;
use super::shared::shared_json;
use crate::pipeline::{Analyzed, FunctionFigures};
use crate::report::advice::advice;
use crate::report::caveats::caveats;
use crate::report::figures::occupancy_unit;
use crate::report::names::full_name;
use crate::report::short_names::ShortNames;
use crate::report::{amd, nvidia};
use crate::target::Target;

/// Functions get their detail in the order of their rank until the page has this much of it.
const DETAIL_BYTES: usize = 3_600_000;
/// No instruction takes less, so most of what does not fit is never written.
const LEAST_STEP_BYTES: usize = 20;
const MOST_FUNCTIONS: usize = 1000;

/// The functions that `is_first` accepts go to the top of the list, so they are the last to lose their detail.
pub(super) fn builds_json(
    builds: &[(&str, &Analyzed)],
    names: &ShortNames<'_>,
    is_first: &dyn Fn(&str) -> bool,
) -> Value {
    let room = DETAIL_BYTES / builds.len();
    builds.iter().map(|(name, analyzed)| build_json(name, analyzed, names, is_first, room)).collect()
}

/// Returns one build, with about `room` bytes of detail. Its first function gets its detail whatever the size.
fn build_json(
    name: &str,
    analyzed: &Analyzed,
    names: &ShortNames<'_>,
    is_first: &dyn Fn(&str) -> bool,
    mut room: usize,
) -> Value {
    let mut ranked: Vec<&FunctionFigures> = analyzed.ranked().collect();
    ranked.sort_by_key(|function| !is_first(&function.name));

    ranked.truncate(MOST_FUNCTIONS);

    let mut functions = Vec::new();
    for (rank, &function) in ranked.iter().enumerate() {
        let mut json = function_json(analyzed, function, names, &distinction(&ranked, rank));
        let might_fit = |steps: usize, room: usize| rank == 0 || steps * LEAST_STEP_BYTES <= room;
        let mut add = |key: &str, part: Value, room: &mut usize| {
            let size = part.to_string().len();
            if size <= *room || rank == 0 {
                *room = room.saturating_sub(size);
                json[key] = part;
            }
        };
        if let Some(view) = &function.machine
            && might_fit(view.registers.as_ref().map_or(0, |registers| registers.steps.len()), room)
        {
            add("machine", machine_json(view, &analyzed.sources), &mut room);
        }
        if let Some(detail) = &function.detail
            && might_fit(detail.listing.steps.len(), room)
        {
            add("detail", detail_json(detail, &analyzed.sources), &mut room);
        }
        functions.push(json);
    }

    let header: &[&str] = match analyzed.target {
        Target::Nvptx => &nvidia::PAGE_HEADER,
        Target::Amdgpu => &amd::HEADER,
    };
    json!({
        "name": name,
        "gpu": analyzed.gpu,
        "stop": analyzed.stop,
        "all": analyzed.functions.len(),
        "header": header,
        "caveats": caveats(analyzed),
        "functions": functions,
    })
}

/// Returns what tells the function at `rank` from others with its symbol, as binaries have them.
fn distinction(ranked: &[&FunctionFigures], rank: usize) -> String {
    let FunctionFigures { name, module, .. } = ranked[rank];
    let mut namesakes: Vec<usize> = (0..ranked.len()).filter(|&other| ranked[other].name == *name).collect();
    let mut text = String::new();
    if namesakes.iter().any(|&other| ranked[other].module.gpu != module.gpu) {
        text += &format!(" on {}", module.gpu.as_deref().unwrap_or("no GPU"));
        namesakes.retain(|&other| ranked[other].module.gpu == module.gpu);
    }
    if namesakes.iter().any(|&other| ranked[other].module.input != module.input) {
        text += &format!(" in {}", module.input);
        namesakes.retain(|&other| ranked[other].module.input == module.input);
    }
    if namesakes.len() > 1 {
        text += &format!(", copy {}", namesakes.partition_point(|&other| other <= rank));
    }
    text
}

fn function_json(analyzed: &Analyzed, function: &FunctionFigures, names: &ShortNames<'_>, distinction: &str) -> Value {
    let mut cells = match analyzed.target {
        Target::Nvptx => nvidia::page_cells(function, names),
        Target::Amdgpu => amd::cells(function, names),
    };
    cells[0] += distinction;
    json!({
        "symbol": format!("{}{distinction}", function.name),
        "signature": full_name(&function.name),
        "cells": cells,
        "lacks_ptx": function.shipped.is_some() && function.source.is_none(),
        "advice": (function.detail.is_some() || function.machine.is_some()).then(|| advice(analyzed, function)),
        "occupancy": occupancy_json(function, analyzed.target),
        "shared": shared_json(function),
    })
}

fn occupancy_json(function: &FunctionFigures, target: Target) -> Value {
    let Some(residency) = &function.residency else { return Value::Null };
    json!({
        "unit": occupancy_unit(target),
        "registers": residency.registers,
        "estimated": residency.is_estimate,
        "curve": residency.curve,
    })
}
