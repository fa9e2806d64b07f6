//! The figures of an NVPTX function, as tables.
//!
//! There are two tables, so that PTX's virtual registers are never taken for the physical ones that ptxas allocates.

use super::figures::{caveats_text, depth_cell, kind, stack_cell};
use super::kernel_table::{Extras, kernel_table, shared_cell, spills_cell};
use super::short_names::ShortNames;
use super::text::{columns, or_dash};
use crate::inspect::{Analyzed, FunctionFigures, VirtualFigures};
use crate::target::RegClass;

/// The columns of the page's one table, after that of the names.
pub(super) const PAGE_HEADER: [&str; 11] = [
    "kind",
    "physical registers",
    "spill bytes",
    "stack bytes",
    "shared bytes",
    "threads",
    "blocks per SM",
    "limited by",
    "virtual registers",
    "peak",
    "with callees",
];
/// So many of those columns, at the end, need the function's PTX.
pub(super) const VIRTUAL_COLUMNS: usize = 3;

/// Returns a cell for each column of [`PAGE_HEADER`].
pub(super) fn page_cells(function: &FunctionFigures) -> Vec<String> {
    let estimate_mark = if function.estimated_registers().is_some() { "~" } else { "" };
    let marked = |figure: u32| format!("{estimate_mark}{figure}");
    let own = function.virtual_figures.as_deref();
    let registers = function.physical_registers().or(function.estimated_registers());
    let residency = function.residency();
    // Machine code does not show whether it uses dynamic shared memory, and the caveats say so.
    let unknown_part = if function.omits_dynamic_shared() && own.is_some() { " + ?" } else { "" };
    vec![
        kind(function).into(),
        or_dash(registers.map(marked)),
        spills_cell(function),
        stack_cell(function),
        shared_cell(function) + unknown_part,
        or_dash(function.block().map(|block| block.threads())),
        or_dash(residency.map(|residency| marked(residency.resident))),
        or_dash(residency.map(|residency| residency.limiter)),
        or_dash(own.map(|own| own.counts.emitted.values().sum::<u32>())),
        or_dash(own.map(|own| own.peak.units())),
        or_dash(own.map(depth_cell)),
    ]
}

/// Returns the table of virtual registers. It leaves out the columns that would say nothing of any function.
pub(super) fn table(functions: &[&FunctionFigures], names: &ShortNames<'_>) -> String {
    let functions: Vec<_> =
        functions.iter().filter_map(|&function| Some((function, function.virtual_figures.as_deref()?))).collect();
    let is_used = |class: &RegClass| functions.iter().any(|(_, own)| own.counts.declared.contains_key(class));
    let classes: Vec<RegClass> = RegClass::ALL.into_iter().filter(is_used).collect();
    let callees_matter =
        functions.iter().any(|(_, own)| own.depth.units > own.peak.units() || own.depth.is_lower_bound);

    let mut header = vec!["function", "kind"];
    header.extend(classes.iter().map(|class| class.name()));
    header.push("peak");
    if callees_matter {
        header.push("with callees");
    }
    header.extend(["peak pred", "shared"]);

    let mut rows = Vec::new();
    for (function, own) in functions {
        let mut cells = vec![names.get(&function.name), kind(function).into()];
        cells.extend(classes.iter().map(|class| class_cell(own, class)));
        cells.push(own.peak.units().to_string());
        if callees_matter {
            cells.push(depth_cell(own));
        }
        cells.push(own.highest.count(RegClass::Pred).to_string());
        cells.push(or_dash(function.static_shared()));
        rows.push(cells);
    }
    columns(header.into_iter().map(String::from).collect(), rows, 2)
}

/// Returns `emitted <declared>` for one class of registers.
fn class_cell(function: &VirtualFigures, class: &RegClass) -> String {
    let declared = function.counts.declared.get(class).copied().unwrap_or(0);
    let emitted = function.counts.emitted.get(class).copied().unwrap_or(0);
    if declared == 0 { "-".into() } else { format!("{emitted} <{declared}>") }
}

/// Returns the legend of [`table`], and then what is known of each kernel on the GPU itself.
pub(super) fn below_table(analyzed: &Analyzed, shown: &[&FunctionFigures], names: &ShortNames<'_>) -> String {
    let mut text = String::from(
        "\nPTX virtual registers: emitted <declared>. Peak: the most 32-bit units live at once. Shared: static bytes.\n",
    );
    if shown.iter().filter_map(|function| function.virtual_figures.as_ref()).any(|own| own.depth.is_lower_bound) {
        text += "A peak marked + leaves out recursion, or callees that are indirect or in another module.\n";
    }
    if !analyzed.is_final {
        text += "These counts are not final: later passes can still change them.\n";
    }

    let kernels: Vec<&FunctionFigures> = shown.iter().copied().filter(|function| function.is_kernel()).collect();
    if !kernels.is_empty() {
        text += &physical_text(analyzed, &kernels, names);
    }
    text
}

fn physical_text(analyzed: &Analyzed, kernels: &[&FunctionFigures], names: &ShortNames<'_>) -> String {
    // The table of virtual registers has the shared bytes already.
    let table = kernel_table(analyzed.gpu.as_deref(), kernels, Extras { input: false, shared: false }, names);
    let legend = if kernels.iter().all(|kernel| kernel.ptxas().is_some()) {
        "Physical registers, and spills and stack in bytes, are ptxas's."
    } else {
        "Registers marked ~ are estimates, and so is the occupancy that follows; ptxas gives the real ones."
    };
    format!("\n{table}\n{legend}\n{}", caveats_text(analyzed))
}
