//! `regroom analyze --format json`.

use serde_json::{Map, Value, json};

use super::by_pass::passes_json;
use super::explain_json::{explanation_json, listing_json};
use super::{SCHEMA, Sections, amd, pretty};
use crate::pipeline::{Analyzed, Breach, FunctionFigures, Saving};
use crate::symbols::demangle;
use crate::target::{LaunchBounds, RegClass, Target};

pub(crate) fn analysis_json(analyzed: &Analyzed, sections: Sections, breaches: Option<&[Breach]>) -> String {
    let function = |function: &FunctionFigures| {
        let mut json = figures_json(function, analyzed.target);
        if sections.explain {
            json["explain"] = function.detail.as_ref().map(|detail| explanation_json(detail, &analyzed.sources)).into();
        }
        if sections.annotate {
            json["listing"] = function.detail.as_ref().map(|detail| listing_json(&detail.listing)).into();
        }
        if sections.by_pass {
            json["by_pass"] = function.passes.as_deref().map(passes_json).into();
        }
        json
    };
    let mut document = json!({
        "schema": SCHEMA,
        "gpu": analyzed.gpu,
        "stop_after": analyzed.stop,
        "final": analyzed.is_final,
        "debug_build": analyzed.is_debug_build,
        "functions": analyzed.functions.iter().map(function).collect::<Vec<_>>(),
    });
    if !analyzed.savings.is_empty() {
        document["specialized"] = analyzed.savings.iter().map(saving_json).collect();
    }
    if let Some(breaches) = breaches {
        let breach = |breach: &Breach| json!({"function": breach.function, "key": breach.budget.key(), "limit": breach.budget.limit, "found": breach.found});
        document["over_budget"] = breaches.iter().map(breach).collect();
    }
    pretty(&document)
}

pub(super) fn by_class(counts: impl IntoIterator<Item = (RegClass, u32)>) -> Map<String, Value> {
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(class, count)| (class.name().into(), count.into()))
        .collect()
}

pub(super) fn saving_json(saving: &Saving) -> Value {
    let sides = |[before, after]: [u32; 2]| json!({"before": before, "after": after});
    json!({
        "name": saving.kernel,
        "block": saving.block.map(|block| block.dimensions()),
        "peak": sides(saving.peak),
        "virtual_registers": sides(saving.virtual_registers),
        "physical_registers": saving.physical_registers.map(sides),
    })
}

fn bounds_json(bounds: LaunchBounds) -> Value {
    json!({
        "block": bounds.required.map(|block| block.dimensions()),
        "max_threads": bounds.maximum.map(|block| block.threads()),
        "min_threads": bounds.fewest_threads,
        "max_registers": bounds.registers,
        "min_blocks": bounds.fewest_blocks,
        "uniform": bounds.is_uniform,
        "max_groups": bounds.most_groups,
    })
}

pub(super) fn figures_json(function: &FunctionFigures, target: Target) -> Value {
    let mut json = json!({
        "name": function.name,
        "demangled": demangle(&function.name),
        "kernel": function.kernel,
        "peak": {
            "units": function.peak.units(),
            "with_callees": function.depth.units,
            "callees_complete": !function.depth.is_lower_bound,
        },
        "static_shared": function.static_shared,
        "threads": function.block.map(|block| block.threads()),
        "bounds": function.bounds.map(bounds_json),
    });
    match target {
        Target::Nvptx => add_nvidia_json(function, &mut json),
        Target::Amdgpu => amd::add_json(function, &mut json),
    }
    json
}

fn add_nvidia_json(function: &FunctionFigures, json: &mut Value) {
    let values = RegClass::ALL.into_iter().filter(|&class| class != RegClass::Pred);
    json["peak"]["classes"] = by_class(values.map(|class| (class, function.peak.count(class)))).into();
    json["peak"]["predicates"] = function.highest.count(RegClass::Pred).into();
    json["registers"] = by_class(function.counts.emitted.clone()).into();
    json["declared"] = by_class(function.counts.declared.clone()).into();
    json["ptxas"] = json!(function.ptxas.map(|ptxas| json!({
        "registers": ptxas.registers,
        "static_shared": ptxas.static_shared,
        "stack_frame": ptxas.stack_frame,
        "spill_stores": ptxas.spill_stores,
        "spill_loads": ptxas.spill_loads,
        "barriers": ptxas.barriers,
        "warnings": function.ptxas_warnings,
    })));
    json["estimated_registers"] = function.estimated_registers.into();
    json["occupancy"] = json!(function.residency.as_ref().map(|found| json!({
        "registers": found.registers,
        "estimated": found.is_estimate,
        "blocks_per_sm": found.resident,
        "warps_per_sm": found.warps,
        "limiter": found.limiter,
        "next_step": found.next_step.map(|step| json!({"blocks_per_sm": step.resident, "max_registers": step.most})),
    })));
}
