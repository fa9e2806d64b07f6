//! The figures of an AMDGPU function, as a table.

use super::figures::{caveats_text, kind, next_step_cell, stack_cell, static_and_dynamic};
use super::short_names::ShortNames;
use super::text::{columns, or_dash};
use crate::inspect::{Analyzed, FunctionFigures};
use crate::target::RegClass;

/// The columns that the terminal and the page both show, after that of the names.
#[rustfmt::skip]
pub(super) const HEADER: [&str; 12] = [
    "kind", "live VGPRs", "live AGPRs", "live SGPRs", "VGPRs", "AGPRs", "SGPRs", "VGPR spills", "SGPR spills", "LDS",
    "scratch", "waves/SIMD",
];

/// Returns a cell for each column of [`HEADER`].
pub(super) fn cells(function: &FunctionFigures) -> Vec<String> {
    let allocation = function.allocation().unwrap_or_default();
    let waves = function.residency().map(|residency| residency.resident).or(allocation.occupancy);
    let live = |class| or_dash(function.virtual_figures.as_ref().map(|own| own.highest.count(class)));
    vec![
        kind(function).into(),
        live(RegClass::Vgpr),
        live(RegClass::Agpr),
        live(RegClass::Sgpr),
        or_dash(allocation.vgprs),
        or_dash(allocation.agprs),
        or_dash(allocation.sgprs),
        or_dash(allocation.vgpr_spills),
        or_dash(allocation.sgpr_spills),
        or_dash(allocation.lds),
        stack_cell(function),
        or_dash(waves),
    ]
}

/// The same for a binary, which has only kernels, and no live registers.
#[rustfmt::skip]
pub(super) const SHIPPED_HEADER: [&str; 10] = [
    "VGPRs", "AGPRs", "SGPRs", "VGPR spills", "SGPR spills", "LDS", "scratch", "threads", "waves/SIMD", "limited by",
];

pub(super) const SHIPPED_LEGEND: &str =
    "Registers and scratch include the callees'. Spills are the kernel's own, in registers; LDS and scratch in bytes.";

/// Returns a cell for each column of [`SHIPPED_HEADER`].
pub(super) fn shipped_cells(kernel: &FunctionFigures) -> Vec<String> {
    let allocation = kernel.allocation().unwrap_or_default();
    let is_bound = kernel.kernel.as_ref().is_some_and(|kernel| kernel.largest_launch.is_none());
    let threads = kernel.block().map(|block| format!("{}{}", if is_bound { "≤" } else { "" }, block.threads()));
    let counts = [allocation.vgprs, allocation.agprs, allocation.sgprs, allocation.vgpr_spills, allocation.sgpr_spills];
    let mut cells = counts.map(or_dash).to_vec();
    cells.extend([
        static_and_dynamic(kernel.static_shared(), kernel.dynamic_shared()),
        stack_cell(kernel),
        or_dash(threads),
        or_dash(kernel.residency().map(|residency| residency.resident)),
        or_dash(kernel.residency().map(|residency| residency.limiter)),
    ]);
    cells
}

pub(super) fn table(analyzed: &Analyzed, shown: &[&FunctionFigures], names: &ShortNames<'_>) -> String {
    let title = match &analyzed.gpu {
        Some(gpu) => format!("on {gpu}"),
        None => "function".into(),
    };
    let mut header = vec![title.as_str()];
    header.extend(HEADER);
    header.extend(["limited by", "next step"]);

    let mut rows = Vec::new();
    for function in shown {
        let mut row = vec![names.get(&function.name)];
        row.extend(cells(function));
        row.push(or_dash(function.residency().map(|residency| residency.limiter)));
        row.push(next_step_cell(function));
        rows.push(row);
    }
    columns(header.into_iter().map(String::from).collect(), rows, 2)
}

/// Returns the legend of [`table`], and the caveats.
pub(super) fn below_table(analyzed: &Analyzed) -> String {
    let legend = if analyzed.is_final {
        format!(
            "Live: the most at once, after {}. The rest is llc's allocation with callees; LDS and scratch in bytes.",
            analyzed.stop.as_deref().unwrap_or_default()
        )
    } else {
        "Live: the most at once. The allocation needs IR, since llc cannot be resumed safely from this MIR.".into()
    };
    format!("\n{legend}\n{}", caveats_text(analyzed))
}
