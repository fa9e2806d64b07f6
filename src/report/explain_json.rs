//! The JSON of `--explain` and `--annotate`.

use serde_json::{Value, json};

use super::explain::{bits, ir_name};
use crate::explain::{Group, Held, InLoop, Listing, Step};
use crate::ir::Frame;
use crate::pipeline::{Detail, Sources};

/// `file`, `line` and the rest, all null or empty without a source line.
pub(super) fn place_json(frames: &[Frame], sources: Option<&Sources>) -> Value {
    let call = |frame: &Frame| json!({"file": frame.file, "line": frame.line, "function": frame.function});
    let first = frames.first();
    json!({
        "file": first.map(|frame| &frame.file),
        "line": first.map(|frame| frame.line),
        "function": first.map(|frame| &frame.function),
        "inlined_at": frames.iter().skip(1).map(call).collect::<Vec<_>>(),
        "source": first.and_then(|frame| sources?.quote(frame)),
    })
}

fn step_json(listing: &Listing, index: u32) -> Value {
    let Step { printed, origin, .. } = listing.step(index);
    let frame = origin.location.as_ref().map(|location| &location.frames[0]);
    let (file, line) = (frame.map(|frame| &frame.file), frame.map(|frame| frame.line));
    json!({"index": index, "instruction": printed.text, "ir": origin.ir, "file": file, "line": line})
}

pub(super) fn explanation_json(Detail { listing, explanation }: &Detail, sources: &Sources) -> Value {
    let value = |held: &Held| {
        let value = &listing.values[held.value];
        let next_use = held.next_use.map(|(step, distance)| {
            let mut next_use = step_json(listing, step);
            next_use["distance"] = distance.into();
            next_use
        });
        json!({
            "register": value.name,
            "bits": bits(value.class),
            "units": value.class.units(),
            "variable": value.variable,
            "ir_name": ir_name(*held, listing),
            "definition": held.definition.map(|step| step_json(listing, step)),
            "next_use": next_use,
            "passes_through": held.in_loop == Some(InLoop::PassesThrough),
        })
    };
    let group = |group: &Group| {
        let mut json = place_json(&group.frames, Some(sources));
        json["units"] = group.units.into();
        json["values"] = group.held.iter().map(value).collect();
        json
    };
    let names = |held: &[Held]| held.iter().map(|held| listing.values[held.value].name.clone()).collect::<Vec<_>>();
    json!({
        "groups": explanation.groups.iter().map(group).collect::<Vec<_>>(),
        "at": step_json(listing, explanation.step),
        "loop_depth": listing.step(explanation.step).loop_depth,
        "hot_loop": explanation.hot_loop.map(|step| step_json(listing, step)),
        "wide_indices": names(&explanation.advice.wide_indices),
        "to_demote": names(&explanation.advice.to_demote),
    })
}

pub(super) fn listing_json(listing: &Listing) -> Value {
    let line = |(step, index): (&Step, u32)| {
        let mut json = step_json(listing, index);
        json["label"] = step.printed.label.clone().into();
        json["live"] = step.units.into();
        json["loop_depth"] = step.loop_depth.into();
        json
    };
    listing.steps.iter().zip(0..).map(line).collect()
}
