//! The JSON of what a function's machine code shows.

use serde_json::{Value, json};

use crate::explain::{MachineLoop, MachineStep, MachineView, Made, Site, own_index};
use crate::ir::Location;
use crate::pipeline::Sources;

/// The keys that take nvdisasm are null without it.
pub(super) fn machine_json(view: &MachineView, sources: &Sources) -> Value {
    let sites = |sites: &[Site]| sites.iter().map(|site| site_json(site, sources)).collect::<Value>();
    let mut json = json!({
        "spills": sites(&view.spills),
        "other_local": sites(&view.other_local),
        "peak": null,
        "lines": null,
        "loops": null,
    });
    if let Some(registers) = &view.registers {
        json["peak"] = step_json(&registers.steps[registers.peak], sources);
        json["peak"]["instruction"] = registers.peak_instruction.as_str().into();
        json["peak"]["values"] = values_json(&registers.held_at_peak, "registers", sources);
        json["lines"] = registers.lines.iter().map(|&index| step_json(&registers.steps[index], sources)).collect();
        json["loops"] = registers.loops.iter().map(|found| loop_json(found, sources)).collect();
    }
    json
}

/// The file and the line are the user's own. `library` has the innermost line, if that is another.
fn place_json(location: Option<&Location>, sources: &Sources) -> Value {
    let frames = location.map_or(&[][..], |location| &location.frames);
    let index = own_index(frames);
    let own = frames.get(index);
    json!({
        "file": own.map(|frame| &frame.file),
        "line": own.map(|frame| frame.line),
        "source": own.and_then(|frame| sources.quote(frame)),
        "library": frames[..index].first().map(|frame| json!({"file": frame.file, "line": frame.line})),
    })
}

fn site_json(site: &Site, sources: &Sources) -> Value {
    let mut json = place_json(site.location.as_deref(), sources);
    json["store_bytes"] = site.bytes.stores.into();
    json["load_bytes"] = site.bytes.loads.into();
    json["loop_depth"] = site.loop_depth.into();
    json["loop"] = site.loop_start.into();
    json["callee"] = site.callee.as_deref().into();
    json["values"] = values_json(&site.values, "bytes", sources);
    json
}

fn values_json(values: &[Made], unit: &str, sources: &Sources) -> Value {
    let mut list = Vec::new();
    for value in values {
        let mut json = place_json(value.location.as_deref(), sources);
        json["opcode"] = (!value.opcode.is_empty()).then_some(value.opcode.as_str()).into();
        json["loop"] = value.loop_start.into();
        json[unit] = value.amount.into();
        list.push(json);
    }
    list.into()
}

fn step_json(step: &MachineStep, sources: &Sources) -> Value {
    let mut json = place_json(step.location.as_deref(), sources);
    json["registers"] = step.live.into();
    json["offset"] = step.offset.into();
    json["loop_depth"] = step.loop_depth.into();
    json
}

fn loop_json(found: &MachineLoop, sources: &Sources) -> Value {
    let mut json = place_json(found.location.as_deref(), sources);
    json["offset"] = found.start.into();
    json["depth"] = found.depth.into();
    json["instructions"] = found.instructions.into();
    json["registers"] = found.most_live.into();
    json["store_bytes"] = found.spills.stores.into();
    json["load_bytes"] = found.spills.loads.into();
    json
}
