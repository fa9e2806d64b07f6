//! What the page's script draws. Arrays stand in for objects where there is one for each instruction or value.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::explain;
use crate::ir::Frame;
use crate::pipeline::{Analyzed, Detail, FunctionFigures, Sources};
use crate::report::explain::{advice, bits};
use crate::report::{analysis, full_name, place};

/// Functions get their detail in the order of their rank until the page has this much of it.
const DETAIL_BYTES: usize = 3_600_000;
const MOST_FUNCTIONS: usize = 1000;
const CONTEXT_LINES: u32 = 8;

pub(super) fn page_data(builds: &[(&str, &Analyzed)]) -> String {
    let build = |&(name, analyzed): &(&str, &Analyzed)| {
        let mut room = DETAIL_BYTES / builds.len();
        let function = |(rank, function): (usize, &FunctionFigures)| {
            let mut json = function_json(analyzed, function);
            let detail = function.detail.as_ref().map(|detail| detail_json(detail, &analyzed.sources));
            let size = detail.as_ref().map_or(0, |detail| detail.to_string().len());
            if size <= room || rank == 0 {
                room = room.saturating_sub(size);
                json["detail"] = detail.into();
            }
            json
        };
        let functions: Value = analyzed.ranked().take(MOST_FUNCTIONS).enumerate().map(function).collect();
        let header = analysis::summary_header(analyzed);
        json!({"name": name, "gpu": analyzed.gpu, "stop": analyzed.stop, "all": analyzed.functions.len(), "header": header, "caveats": analysis::caveats(analyzed), "functions": functions})
    };
    Value::from_iter(builds.iter().map(build)).to_string()
}

fn function_json(analyzed: &Analyzed, function: &FunctionFigures) -> Value {
    let arrays = function.arrays.iter().map(|array| json!([full_name(&array.name), array.offset, array.bytes]));
    json!({
        "symbol": function.name,
        "name": full_name(&function.name),
        "cells": analysis::summary_cells(analyzed, function),
        "advice": function.detail.as_ref().map(|detail| advice(analyzed, function, detail)),
        "occupancy": function.residency.as_ref().map(|found| json!({
            "unit": analysis::occupancy_unit(analyzed.target),
            "registers": found.registers,
            "estimated": found.is_estimate,
            "curve": found.curve,
        })),
        "shared": function.static_shared.map(|bytes| json!({
            "bytes": bytes,
            "dynamic": function.dynamic_shared,
            "arrays": arrays.collect::<Value>(),
        })),
    })
}

fn detail_json(Detail { listing, explanation }: &Detail, sources: &Sources) -> Value {
    let mut files: Vec<(&Frame, BTreeSet<u32>)> = Vec::new();
    let (mut places, mut place_numbers) = (Vec::new(), FxHashMap::default());
    let mut steps = Vec::new();
    for step in &listing.steps {
        let number = step.origin.location.as_ref().map(|location| {
            *place_numbers.entry(&location.frames).or_insert_with(|| {
                // Of an inlined line, the innermost that can be shown.
                let frame =
                    location.frames.iter().find(|frame| sources.quote(frame).is_some()).unwrap_or(&location.frames[0]);
                let file = files.iter().position(|(known, _)| known.path == frame.path).unwrap_or(files.len());
                files.extend((file == files.len()).then(|| (frame, BTreeSet::new())));
                files[file]
                    .1
                    .extend(frame.line.saturating_sub(CONTEXT_LINES).max(1)..=frame.line.saturating_add(CONTEXT_LINES));
                places.push(json!([place(&location.frames), file, frame.line]));
                places.len() - 1
            })
        });
        let text = step.printed.text.replace('\n', " ");
        steps.push(json!([text, step.units, step.point % 2, step.loop_depth, number, step.printed.label]));
    }
    let file = |(frame, numbers): &(&Frame, BTreeSet<u32>)| {
        let line = |&number: &u32| Some((number, sources.lines(frame)?.get(number as usize - 1)?));
        json!({"name": frame.file, "lines": numbers.iter().filter_map(line).collect::<BTreeMap<_, _>>()})
    };
    let value = |value: &explain::Value| {
        let definition = listing.definition(value, explanation.step);
        let ir = definition.and_then(|step| listing.step(step).origin.ir.as_deref()?.split_once(" = "));
        let alias = value.variable.as_deref().or(ir.map(|(name, _)| name));
        let ranges: Vec<u32> = value.ranges.iter().flat_map(|range| [range.start, range.end]).collect();
        json!([value.name, value.class.units(), bits(value.class), definition, ranges, alias])
    };
    json!({
        "language": if listing.is_assembly { "PTX" } else { "MIR" },
        "peak": explanation.step,
        "steps": steps,
        "places": places,
        "files": files.iter().map(file).collect::<Value>(),
        "values": listing.values.iter().filter(|value| value.class.units() > 0).map(value).collect::<Value>(),
    })
}
