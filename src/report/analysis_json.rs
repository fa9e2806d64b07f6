//! `regroom analyze --format json`.

use serde_json::{Map, Value, json};

use super::by_pass::passes_json;
use super::explain_json::{explanation_json, listing_json};
use super::{SCHEMA, Sections, pretty};
use crate::pipeline::{Analyzed, Breach, FunctionFigures};
use crate::symbols::demangle;
use crate::target::RegClass;

pub(crate) fn analysis_json(analyzed: &Analyzed, sections: Sections, breaches: Option<&[Breach]>) -> String {
    let function = |function: &FunctionFigures| {
        let mut json = figures_json(function);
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
        "functions": analyzed.functions.iter().map(function).collect::<Vec<_>>(),
    });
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

pub(super) fn figures_json(function: &FunctionFigures) -> Value {
    let values = RegClass::ALL.into_iter().filter(|&class| class != RegClass::Pred);
    json!({
        "name": function.name,
        "demangled": demangle(&function.name),
        "kernel": function.kernel,
        "registers": by_class(function.counts.emitted.clone()),
        "declared": by_class(function.counts.declared.clone()),
        "peak": {
            "units": function.peak.units(),
            "classes": by_class(values.map(|class| (class, function.peak.count(class)))),
            "predicates": function.highest.count(RegClass::Pred),
            "with_callees": function.depth.units,
            "callees_complete": !function.depth.is_lower_bound,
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
        "occupancy": function.residency.as_ref().map(|found| json!({
            "registers": found.registers,
            "estimated": found.is_estimate,
            "blocks_per_sm": found.blocks,
            "warps_per_sm": found.warps,
            "limiter": found.limiter,
            "next_step": found.next_step.map(|(blocks, cap)| json!({"blocks_per_sm": blocks, "max_registers": cap})),
        })),
    })
}
