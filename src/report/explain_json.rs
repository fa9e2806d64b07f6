//! The JSON of `--explain` and `--annotate`.

use serde_json::{Value, json};

use super::values::{bits, ir_name};
use crate::explain::{Group, Held, InLoop, Listing};
use crate::ir::Frame;
use crate::pipeline::{Detail, Sources};

pub(super) fn explanation_json(detail: &Detail, sources: &Sources) -> Value {
    let Detail { listing, explanation } = detail;
    let groups: Value = explanation.groups.iter().map(|group| group_json(group, listing, sources)).collect();
    json!({
        "groups": groups,
        "at": step_json(listing, explanation.step),
        "loop_depth": listing.step(explanation.step).loop_depth,
        "hot_loop": explanation.hot_loop.map(|step| step_json(listing, step)),
        "wide_indices": register_names(&explanation.advice.wide_indices, listing),
        "to_demote": register_names(&explanation.advice.to_demote, listing),
    })
}

pub(super) fn listing_json(listing: &Listing) -> Value {
    let mut steps = Vec::new();
    for (index, step) in (0..).zip(&listing.steps) {
        let mut json = step_json(listing, index);
        json["label"] = step.printed.label.clone().into();
        json["live"] = step.units.into();
        json["loop_depth"] = step.loop_depth.into();
        steps.push(json);
    }
    steps.into()
}

/// Returns an object for a source line, whose values are all null or empty if there are no frames.
///
/// The line's text is quoted only if `sources` is given.
pub(super) fn place_json(frames: &[Frame], sources: Option<&Sources>) -> Value {
    let call = |frame: &Frame| json!({"file": frame.file, "line": frame.line, "function": frame.function});
    let innermost = frames.first();
    json!({
        "file": innermost.map(|frame| &frame.file),
        "line": innermost.map(|frame| frame.line),
        "function": innermost.map(|frame| &frame.function),
        "inlined_at": frames.iter().skip(1).map(call).collect::<Value>(),
        "source": innermost.and_then(|frame| sources?.quote(frame)),
    })
}

fn group_json(group: &Group, listing: &Listing, sources: &Sources) -> Value {
    let mut json = place_json(&group.frames, Some(sources));
    json["units"] = group.units.into();
    json["values"] = group.held.iter().map(|&held| value_json(held, listing)).collect();
    json
}

fn value_json(held: Held, listing: &Listing) -> Value {
    let mut next_use = Value::Null;
    if let Some((step, distance)) = held.next_use {
        next_use = step_json(listing, step);
        next_use["distance"] = distance.into();
    }

    let value = &listing.values[held.value];
    json!({
        "register": value.name,
        "bits": bits(value.class),
        "units": value.class.units(),
        "variable": value.variable,
        "ir_name": ir_name(held, listing),
        "definition": held.definition.map(|step| step_json(listing, step)),
        "next_use": next_use,
        "passes_through": held.in_loop == Some(InLoop::PassesThrough),
    })
}

fn step_json(listing: &Listing, index: u32) -> Value {
    let step = listing.step(index);
    let innermost = step.origin.location.as_ref().and_then(|location| location.frames.first());
    json!({
        "index": index,
        "instruction": step.printed.text,
        "ir": step.origin.ir,
        "file": innermost.map(|frame| &frame.file),
        "line": innermost.map(|frame| frame.line),
    })
}

fn register_names(values: &[Held], listing: &Listing) -> Value {
    values.iter().map(|held| listing.values[held.value].name.as_str()).collect()
}
