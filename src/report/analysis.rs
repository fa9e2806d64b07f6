//! The output of `regroom analyze`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{SCHEMA, columns, display_name, pretty};
use crate::pipeline::{Analyzed, FunctionFigures};
use crate::target::RegClass;

pub(crate) fn analysis_json(analyzed: &Analyzed) -> String {
    pretty(&json!({
        "schema": SCHEMA,
        "gpu": analyzed.gpu.map(|gpu| gpu.to_string()),
        "stop_after": analyzed.stop,
        "final": analyzed.is_final,
        "functions": analyzed.functions.iter().map(function_json).collect::<Vec<_>>(),
    }))
}

fn by_class(counts: impl IntoIterator<Item = (RegClass, u32)>) -> Map<String, Value> {
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(class, count)| (class.name().into(), count.into()))
        .collect()
}

fn function_json(function: &FunctionFigures) -> Value {
    let values = RegClass::ALL.into_iter().filter(|&class| class != RegClass::Pred);
    json!({
        "name": function.name,
        "kernel": function.kernel,
        "registers": by_class(function.counts.emitted.clone()),
        "declared": by_class(function.counts.declared.clone()),
        "peak": {
            "units": function.peak.units(),
            "classes": by_class(values.map(|class| (class, function.peak.count(class)))),
            "predicates": function.peak_predicates,
        },
        "static_shared": function.static_shared,
        "threads": function.block.map(|block| block.threads()),
        "ptxas": function.ptxas.map(|ptxas| json!({
            "registers": ptxas.registers,
            "static_shared": ptxas.static_shared,
            "stack_frame": ptxas.stack_frame,
            "spill_stores": ptxas.spill_stores,
            "spill_loads": ptxas.spill_loads,
        })),
        "occupancy": function.occupancy.map(|(registers, occupancy)| json!({
            "registers": registers,
            "estimated": function.ptxas.is_none(),
            "blocks_per_sm": occupancy.blocks,
            "warps_per_sm": occupancy.warps,
            "limiter": occupancy.limiter.name(),
            "next_step": occupancy.next_step.map(|(blocks, cap)| json!({"blocks_per_sm": blocks, "max_registers": cap})),
        })),
    })
}

pub(crate) fn analysis_text(analyzed: &Analyzed) -> String {
    let used =
        |class: &RegClass| analyzed.functions.iter().any(|function| function.counts.declared.contains_key(class));
    let classes: Vec<RegClass> = RegClass::ALL.into_iter().filter(used).collect();
    let mut header = vec!["function", "kind"];
    header.extend(classes.iter().map(|class| class.name()).chain(["peak", "peak pred", "shared"]));

    let row = |function: &FunctionFigures| {
        let count = |counts: &BTreeMap<RegClass, u32>, class| counts.get(class).copied().unwrap_or(0);
        let mut cells = vec![display_name(&function.name), if function.kernel { "kernel" } else { "device" }.into()];
        cells.extend(classes.iter().map(|class| match count(&function.counts.declared, class) {
            0 => "-".into(),
            declared => format!("{} <{declared}>", count(&function.counts.emitted, class)),
        }));
        cells.extend([function.peak.units(), function.peak_predicates].map(|peak| peak.to_string()));
        cells.push(function.static_shared.map_or("-".into(), |bytes| bytes.to_string()));
        cells
    };
    let mut text =
        columns(header.into_iter().map(String::from).collect(), analyzed.functions.iter().map(row).collect(), 2);
    text += "\nPTX virtual registers: emitted <declared>. Peak: the most 32-bit units live at once. Shared: static bytes.\n";
    if !analyzed.is_final {
        text += "These counts are not final: later passes can still change them.\n";
    }
    text + &physical_text(analyzed)
}

/// What is known of each kernel on the GPU itself.
fn physical_text(analyzed: &Analyzed) -> String {
    let kernels =
        || analyzed.functions.iter().filter(|function| function.ptxas.is_some() || function.occupancy.is_some());
    let Some(gpu) = analyzed.gpu.filter(|_| kernels().next().is_some()) else { return String::new() };
    let row = |kernel: &FunctionFigures| {
        let cell = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        let estimate = || kernel.occupancy.map(|(registers, _)| format!("~{registers}"));
        let occupancy = kernel.occupancy.map(|(_, occupancy)| occupancy);
        let next_step = kernel.occupancy.and_then(|(registers, occupancy)| {
            occupancy.next_step.map(|(blocks, cap)| format!("{blocks} at {cap} registers (-{})", registers - cap))
        });
        vec![
            display_name(&kernel.name),
            cell(kernel.ptxas.map(|ptxas| ptxas.registers.to_string()).or_else(estimate)),
            cell(kernel.ptxas.map(|ptxas| (ptxas.spill_stores + ptxas.spill_loads).to_string())),
            cell(kernel.ptxas.map(|ptxas| ptxas.stack_frame.to_string())),
            cell(kernel.block.map(|block| block.threads().to_string())),
            cell(occupancy.map(|occupancy| occupancy.blocks.to_string())),
            cell(occupancy.map(|occupancy| occupancy.limiter.name().to_owned())),
            cell(next_step),
        ]
    };
    let header =
        [&format!("on {gpu}"), "registers", "spills", "stack", "threads", "blocks/SM", "limited by", "next step"];
    let mut text = format!("\n{}\n", columns(header.map(String::from).into(), kernels().map(row).collect(), 1));
    text += match kernels().all(|kernel| kernel.ptxas.is_some()) {
        true => "Physical registers, and spills and stack in bytes, are ptxas's.\n",
        false => "Registers marked ~ are estimates, and so is the occupancy that follows; ptxas gives the real ones.\n",
    };
    if kernels().any(|kernel| kernel.block.is_none()) {
        text += "Occupancy needs a block size: give --block.\n";
    }
    if kernels().any(|kernel| kernel.omits_dynamic_shared && kernel.occupancy.is_some()) {
        text += "Dynamic shared memory is used but counted as 0 bytes: give --dynamic-shared.\n";
    }
    text
}
