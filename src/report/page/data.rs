//! The JSON that the page's script draws: the builds, and the figures of each function.

use serde_json::{Value, json};

use super::detail::detail_json;
use crate::pipeline::{Analyzed, FunctionFigures};
use crate::report::advice::advice;
use crate::report::caveats::caveats;
use crate::report::figures::occupancy_unit;
use crate::report::names::full_name;
use crate::report::{amd, nvidia};
use crate::target::Target;

/// Functions get their detail in the order of their rank until the page has this much of it.
const DETAIL_BYTES: usize = 3_600_000;
const MOST_FUNCTIONS: usize = 1000;

pub(super) fn page_data(builds: &[(&str, &Analyzed)]) -> String {
    let builds: Value =
        builds.iter().map(|(name, analyzed)| build_json(name, analyzed, DETAIL_BYTES / builds.len())).collect();
    builds.to_string()
}

/// Returns one build, with about `room` bytes of detail. Its worst function gets its detail whatever the size.
fn build_json(name: &str, analyzed: &Analyzed, mut room: usize) -> Value {
    let mut functions = Vec::new();
    for (rank, function) in analyzed.ranked().take(MOST_FUNCTIONS).enumerate() {
        let mut json = function_json(analyzed, function);
        let detail = function.detail.as_ref().map(|detail| detail_json(detail, &analyzed.sources));
        let size = detail.as_ref().map_or(0, |detail| detail.to_string().len());
        if size <= room || rank == 0 {
            room = room.saturating_sub(size);
            json["detail"] = detail.into();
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

fn function_json(analyzed: &Analyzed, function: &FunctionFigures) -> Value {
    let cells = match analyzed.target {
        Target::Nvptx => nvidia::page_cells(function),
        Target::Amdgpu => amd::cells(function),
    };
    json!({
        "symbol": function.name,
        "name": full_name(&function.name),
        "cells": cells,
        "advice": function.detail.as_ref().map(|detail| advice(analyzed, function, detail)),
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

fn shared_json(function: &FunctionFigures) -> Value {
    let Some(bytes) = function.static_shared else { return Value::Null };
    let arrays: Value =
        function.arrays.iter().map(|array| json!([full_name(&array.name), array.offset, array.bytes])).collect();
    json!({"bytes": bytes, "dynamic": function.dynamic_shared, "arrays": arrays})
}
