//! The figures of an AMDGPU function, as tables and as JSON.

use serde_json::{Value, json};

use super::{columns, display_name};
use crate::pipeline::{Analyzed, FunctionFigures};
use crate::target::RegClass;

#[rustfmt::skip]
pub(super) const HEADER: [&str; 12] = [
    "kind", "live VGPRs", "live AGPRs", "live SGPRs", "VGPRs", "AGPRs", "SGPRs", "VGPR spills", "SGPR spills", "LDS",
    "scratch", "waves/SIMD",
];

/// The name, and then one for each column of [`HEADER`].
pub(super) fn cells(function: &FunctionFigures) -> Vec<String> {
    let given = function.allocation.unwrap_or_default();
    let cell = |figure: Option<u32>| figure.map_or("-".into(), |figure| figure.to_string());
    let mut cells = vec![display_name(&function.name), if function.kernel { "kernel" } else { "device" }.into()];
    cells.extend(RegClass::FILES.map(|class| function.highest.count(class).to_string()));
    cells.extend([given.vgprs, given.agprs, given.sgprs, given.vgpr_spills, given.sgpr_spills, given.lds].map(cell));
    cells.push(cell(given.scratch) + if given.has_dynamic_stack == Some(true) { "+" } else { "" });
    cells.push(cell(function.residency.as_ref().map(|found| found.resident).or(given.occupancy)));
    cells
}

pub(super) fn limiter_unit(limiter: &str) -> &'static str {
    match limiter {
        "lds" => "LDS bytes",
        "sgprs" => "SGPRs",
        "vgprs" => "VGPRs",
        _ => "registers",
    }
}

pub(super) fn table(analyzed: &Analyzed, shown: &[&FunctionFigures]) -> String {
    let row = |function: &&FunctionFigures| {
        let residency = function.residency.as_ref();
        let next_step = residency.and_then(|found| {
            let step = found.next_step?;
            Some(format!(
                "{} at {} {} (-{})",
                step.resident,
                step.most,
                limiter_unit(found.limiter),
                step.used - step.most
            ))
        });
        let limits =
            [residency.map(|found| found.limiter.to_owned()), next_step].map(|cell| cell.unwrap_or_else(|| "-".into()));
        cells(function).into_iter().chain(limits).collect()
    };
    let title = analyzed.gpu.as_ref().map_or("function".into(), |gpu| format!("on {gpu}"));
    let header = [&*title].into_iter().chain(HEADER).chain(["limited by", "next step"]);
    columns(header.map(String::from).collect(), shown.iter().map(row).collect(), 2)
}

pub(super) fn legend(analyzed: &Analyzed) -> String {
    match analyzed.is_final {
        true => format!(
            "\nLive: the most at once, after {}. The rest is llc's allocation with callees; LDS and scratch in bytes.\n",
            analyzed.stop
        ),
        false => {
            "\nLive: the most at once. The allocation needs IR, since llc cannot be resumed safely from this MIR.\n"
                .into()
        }
    }
}

pub(super) fn add_json(function: &FunctionFigures, json: &mut Value) {
    for class in RegClass::FILES {
        json["peak"][format!("{}s", class.name())] = function.highest.count(class).into();
    }
    json["wave_size"] = function.wave_size.into();
    json["resources"] = json!(function.allocation.map(|given| json!({
        "vgprs": given.vgprs,
        "sgprs": given.sgprs,
        "agprs": given.agprs,
        "lds": given.lds,
        "scratch": given.scratch,
        "occupancy": given.occupancy,
        "vgpr_spills": given.vgpr_spills,
        "sgpr_spills": given.sgpr_spills,
        "dynamic_stack": given.has_dynamic_stack,
    })));
    json["occupancy"] = json!(function.residency.as_ref().map(|found| json!({
        "registers": found.registers,
        "waves_per_simd": found.resident,
        "limiter": found.limiter,
        "next_step": found.next_step.map(|step| json!({"waves_per_simd": step.resident, "used": step.used, "most": step.most})),
    })));
}
