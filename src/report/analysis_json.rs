//! The JSON of `regroom analyze`.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::analysis::Sections;
use super::by_pass::passes_json;
use super::explain_json::{explanation_json, listing_json};
use super::json::{SCHEMA, pretty};
use super::machine_json::machine_json;
use super::trial::trial_json;
use super::verdict::Verdict;
use super::{amd, nvidia, overlay};
use crate::pipeline::{Analyzed, FunctionFigures, Saving};
use crate::symbols::demangle;
use crate::target::{LaunchBounds, Target};

/// Returns the whole document. It has the keys for budgets and for a baseline only if those were given.
pub(crate) fn analysis_json(analyzed: &Analyzed, sections: Sections, verdict: &Verdict) -> String {
    let has_several_inputs = analyzed.has_several_inputs();
    let with_input = |function: &FunctionFigures| {
        let mut json = function_json(analyzed, function, sections);
        if has_several_inputs || function.shipped.is_some() {
            json["input"] = function.module.input.as_str().into();
        }
        json
    };
    let functions: Vec<Value> = analyzed.functions.par_iter().map(with_input).collect();
    let mut document = json!({
        "schema": SCHEMA,
        "gpu": analyzed.gpu,
        "stop_after": analyzed.stop,
        "final": analyzed.is_final,
        "debug_build": analyzed.is_debug_build,
    });
    document["functions"] = functions.into();
    if !analyzed.savings.is_empty() {
        document["specialized"] = analyzed.savings.iter().map(saving_json).collect();
    }
    verdict.add_json(analyzed, &mut document);
    pretty(&document)
}

fn function_json(analyzed: &Analyzed, function: &FunctionFigures, sections: Sections) -> Value {
    let mut json = figures_json(function, analyzed.target);
    overlay::add_json(function, &mut json);
    let detail = function.detail.as_ref();
    if sections.explain {
        json["explain"] = detail.map(|detail| explanation_json(detail, &analyzed.sources)).into();
        json["machine"] = function.machine.as_ref().map(|view| machine_json(view, &analyzed.sources)).into();
        json["trial"] = function.trial.as_ref().map(|trial| trial_json(function, trial)).into();
    }
    if sections.annotate {
        json["listing"] = detail.map(|detail| listing_json(&detail.listing)).into();
    }
    if sections.by_pass {
        json["by_pass"] = function.passes.as_deref().map(passes_json).into();
    }
    json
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

/// Returns a function's object without the optional sections.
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
        "dynamic_shared": function.dynamic_shared,
        "threads": function.block.map(|block| block.threads()),
        "bounds": function.bounds.map(bounds_json),
    });
    if let Some(specialization) = &function.triton {
        json["triton"] = json!(specialization);
    }
    match target {
        Target::Nvptx => nvidia::add_json(function, &mut json),
        Target::Amdgpu => amd::add_json(function, &mut json),
    }
    json
}
