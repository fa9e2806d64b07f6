//! The text of `regroom analyze`.

use std::collections::BTreeMap;

use super::by_pass::passes_text;
use super::explain::explanation_text;
use super::listing::listing_text;
use super::{Sections, amd, columns, display_name, full_name};
use crate::pipeline::{Analyzed, Breach, FunctionFigures, Saving};
use crate::target::nvptx::occupancy::Multiprocessor;
use crate::target::{RegClass, Target};

/// A library has thousands.
const MOST_DEVICE_FUNCTIONS: usize = 30;

pub(crate) fn analysis_text(analyzed: &Analyzed, sections: Sections) -> String {
    let kernels = analyzed.functions.iter().filter(|function| function.kernel).count();
    let most = if analyzed.is_selection { usize::MAX } else { kernels + MOST_DEVICE_FUNCTIONS };
    let shown: Vec<&FunctionFigures> = analyzed.ranked().take(most).collect();
    let is_amd = analyzed.target == Target::Amdgpu;
    let mut text = if is_amd { amd::table(analyzed, &shown) } else { virtual_table(&shown) };
    if shown.len() < analyzed.functions.len() {
        let hidden = analyzed.functions.len() - shown.len();
        text += &format!("… and {hidden} device functions with lower peaks; --function '*' lists them all.\n");
    }
    text += &if is_amd {
        amd::legend(analyzed) + &caveats(analyzed).into_iter().map(|caveat| caveat + "\n").collect::<String>()
    } else {
        virtual_legend(analyzed, &shown) + &physical_text(analyzed, &shown)
    };
    text.extend(analyzed.savings.iter().map(|saving| saving_text(saving) + "\n"));

    let mut detailed = 0;
    for function in analyzed.ranked() {
        let detail = function.detail.as_ref();
        let parts = [
            detail.filter(|_| sections.explain).map(|detail| explanation_text(analyzed, function, detail)),
            function.passes.as_deref().map(|passes| passes_text(function, passes)),
            detail.filter(|_| sections.annotate).map(|detail| listing_text(function, detail)),
        ];
        detailed += usize::from(parts.iter().any(Option::is_some));
        parts.into_iter().flatten().for_each(|part| text += &format!("\n{part}"));
    }
    if (1..analyzed.functions.len()).contains(&detailed) && !analyzed.is_selection {
        text += &format!(
            "\nThese are the {detailed} worst of {} functions; --function picks others.\n",
            analyzed.functions.len()
        );
    }
    text
}

pub(crate) fn breach_text(Breach { function, budget, found, has_callees }: &Breach) -> String {
    let side = if budget.is_floor() { "under" } else { "over" };
    let callees = if *has_callees { " with its callees" } else { "" };
    format!("over budget: {} has {} {found}{callees}, {side} {}", full_name(function), budget.key(), budget.limit)
}

pub(crate) fn saving_text(saving: &Saving) -> String {
    let block =
        saving.block.map_or("without an exact block (give --block)".into(), |block| format!("for a block of {block}"));
    let figures = [
        ("physical registers", saving.physical_registers),
        ("peak", Some(saving.peak)),
        ("virtual registers", Some(saving.virtual_registers)),
    ];
    let change = |(name, sides): (&str, Option<[u32; 2]>)| {
        let [before, after] = sides.filter(|&sides| sides != [0, 0])?;
        Some(format!("{name} {before} → {after} (saved {})", i64::from(before) - i64::from(after)))
    };
    format!(
        "{} is specialised {block}: {}",
        display_name(&saving.kernel),
        figures.into_iter().filter_map(change).collect::<Vec<_>>().join(", ")
    )
}

pub(super) fn occupancy_unit(target: Target) -> &'static str {
    match target {
        Target::Nvptx => "blocks per SM",
        Target::Amdgpu => "waves per SIMD",
    }
}

/// The page's one table, without its column of names.
pub(super) fn summary_header(analyzed: &Analyzed) -> Vec<&'static str> {
    if analyzed.target == Target::Amdgpu {
        return amd::HEADER.into();
    }
    let mut header = vec!["kind", "virtual registers", "peak", "with callees", "shared bytes", "physical registers"];
    header.extend(["spill bytes", "stack bytes", occupancy_unit(analyzed.target)]);
    header
}

pub(super) fn summary_cells(analyzed: &Analyzed, function: &FunctionFigures) -> Vec<String> {
    if analyzed.target == Target::Amdgpu {
        return amd::cells(function);
    }
    let residency = function.residency.as_ref();
    let about = if function.estimated_registers.is_some() { "~" } else { "" };
    let registers = function.physical_registers().or(function.estimated_registers);
    let cells = [
        Some(display_name(&function.name)),
        Some(if function.kernel { "kernel" } else { "device" }.into()),
        Some(function.counts.emitted.values().sum::<u32>().to_string()),
        Some(function.peak.units().to_string()),
        Some(depth_cell(function)),
        function.static_shared.map(|bytes| bytes.to_string()),
        registers.map(|registers| format!("{about}{registers}")),
        function.ptxas.map(|ptxas| (ptxas.spill_stores + ptxas.spill_loads).to_string()),
        function.ptxas.map(|ptxas| ptxas.stack_frame.to_string()),
        residency.map(|found| format!("{about}{}", found.resident)),
    ];
    cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
}

fn has_depth(functions: &[&FunctionFigures]) -> bool {
    functions.iter().any(|function| function.depth.units > function.peak.units() || function.depth.is_lower_bound)
}

pub(super) fn depth_cell(function: &FunctionFigures) -> String {
    format!("{}{}", function.depth.units, if function.depth.is_lower_bound { "+" } else { "" })
}

fn virtual_table(functions: &[&FunctionFigures]) -> String {
    let used = |class: &RegClass| functions.iter().any(|function| function.counts.declared.contains_key(class));
    let classes: Vec<RegClass> = RegClass::ALL.into_iter().filter(used).collect();
    let has_depth = has_depth(functions);
    let mut header = vec!["function", "kind"];
    header.extend(classes.iter().map(|class| class.name()).chain(["peak"]).chain(has_depth.then_some("with callees")));
    header.extend(["peak pred", "shared"]);

    let row = |function: &&FunctionFigures| {
        let count = |counts: &BTreeMap<RegClass, u32>, class| counts.get(class).copied().unwrap_or(0);
        let mut cells = vec![display_name(&function.name), if function.kernel { "kernel" } else { "device" }.into()];
        cells.extend(classes.iter().map(|class| match count(&function.counts.declared, class) {
            0 => "-".into(),
            declared => format!("{} <{declared}>", count(&function.counts.emitted, class)),
        }));
        cells.push(function.peak.units().to_string());
        cells.extend(has_depth.then(|| depth_cell(function)));
        cells.push(function.highest.count(RegClass::Pred).to_string());
        cells.push(function.static_shared.map_or("-".into(), |bytes| bytes.to_string()));
        cells
    };
    columns(header.into_iter().map(String::from).collect(), functions.iter().map(row).collect(), 2)
}

fn virtual_legend(analyzed: &Analyzed, shown: &[&FunctionFigures]) -> String {
    let mut text = String::from(
        "\nPTX virtual registers: emitted <declared>. Peak: the most 32-bit units live at once. Shared: static bytes.\n",
    );
    if shown.iter().any(|function| function.depth.is_lower_bound) {
        text += "A peak marked + leaves out recursion, or callees that are indirect or in another module.\n";
    }
    if !analyzed.is_final {
        text += "These counts are not final: later passes can still change them.\n";
    }
    text
}

/// What is known of each kernel on the GPU itself.
fn physical_text(analyzed: &Analyzed, shown: &[&FunctionFigures]) -> String {
    let kernels: Vec<&FunctionFigures> = shown.iter().copied().filter(|function| function.kernel).collect();
    if kernels.is_empty() {
        return String::new();
    }
    let row = |kernel: &FunctionFigures| {
        let cell = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        let residency = kernel.residency.as_ref();
        let next_step = residency.and_then(|found| {
            found
                .next_step
                .map(|step| format!("{} at {} registers (-{})", step.resident, step.most, step.used - step.most))
        });
        let estimate = || kernel.estimated_registers.map(|registers| format!("~{registers}"));
        vec![
            display_name(&kernel.name),
            cell(kernel.ptxas.map(|ptxas| ptxas.registers.to_string()).or_else(estimate)),
            cell(kernel.ptxas.map(|ptxas| (ptxas.spill_stores + ptxas.spill_loads).to_string())),
            cell(kernel.ptxas.map(|ptxas| ptxas.stack_frame.to_string())),
            cell(kernel.block.map(|block| block.threads().to_string())),
            cell(residency.map(|found| found.resident.to_string())),
            cell(residency.map(|found| found.limiter.to_owned())),
            cell(next_step),
        ]
    };
    let title = analyzed.gpu.as_ref().map_or("no GPU".into(), |gpu| format!("on {gpu}"));
    let header = [&title, "registers", "spills", "stack", "threads", "blocks/SM", "limited by", "next step"];
    let table = columns(header.map(String::from).into(), kernels.iter().copied().map(row).collect(), 1);
    let mut text = format!("\n{table}\n");
    text += match kernels.iter().all(|kernel| kernel.ptxas.is_some()) {
        true => "Physical registers, and spills and stack in bytes, are ptxas's.\n",
        false => "Registers marked ~ are estimates, and so is the occupancy that follows; ptxas gives the real ones.\n",
    };
    text.extend(caveats(analyzed).into_iter().map(|caveat| caveat + "\n"));
    text
}

/// What is missing from the kernels' figures, or what they must not be mistaken for.
pub(super) fn caveats(analyzed: &Analyzed) -> Vec<String> {
    let kernels = || analyzed.functions.iter().filter(|function| function.kernel);
    let mut lines = Vec::new();
    if analyzed.is_debug_build {
        lines.push("These are the figures of a debug build, which ptxas does not optimise.".to_owned());
    }
    if analyzed.target == Target::Nvptx && kernels().next().is_some() {
        match &analyzed.gpu {
            None => lines.push("ptxas and occupancy need a GPU: give --mcpu.".into()),
            Some(gpu) if gpu.parse().ok().and_then(Multiprocessor::of).is_none() => {
                lines.push(format!("Occupancy is known for the GPUs from sm_70 to sm_121, and not for {gpu}."));
            }
            Some(_) => {}
        }
        if kernels().any(|kernel| kernel.block.is_none()) {
            lines.push("Occupancy needs a block size: give --block.".into());
        }
    }
    if kernels().any(|kernel| kernel.omits_dynamic_shared && kernel.residency.is_some()) {
        lines.push("Dynamic shared memory is used but counted as 0 bytes: give --dynamic-shared.".into());
    }
    if kernels().any(|kernel| kernel.allocation.is_some_and(|given| given.has_dynamic_stack == Some(true))) {
        lines.push(
            "Scratch marked + is a dynamic stack: recursion, unknown callees or variable arrays need more.".into(),
        );
    }
    lines
}
