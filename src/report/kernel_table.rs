//! The table of what kernels take of a GPU. For binaries and for several inputs, each GPU gets one of its own.

use std::collections::BTreeMap;

use super::amd;
use super::figures::{caveats_text, marked_name, next_step_cell, stack_cell, static_and_dynamic};
use super::hot::percent;
use super::short_names::ShortNames;
use super::text::{columns, counted, or_dash, printable};
use crate::inspect::{Analyzed, FunctionFigures};
use crate::target::{Processor, Target};

const WIDEST_INPUT: usize = 32;

/// The columns that not every table has.
#[derive(Clone, Copy)]
pub(super) struct Extras {
    pub input: bool,
    pub shared: bool,
}

pub(super) fn kernel_tables(analyzed: &Analyzed, names: &ShortNames<'_>) -> String {
    let is_shown =
        |function: &FunctionFigures| function.is_kernel() || (analyzed.is_selection && function.shipped().is_some());
    let mut by_gpu: BTreeMap<_, Vec<&FunctionFigures>> = BTreeMap::new();
    for function in analyzed.ranked().filter(|function| is_shown(function)) {
        let gpu = analyzed.gpu_of(function);
        by_gpu.entry((gpu.map(number_of), gpu)).or_default().push(function);
    }

    let extras = Extras { input: analyzed.has_several_origins(), shared: true };
    let mut text = String::new();
    for ((_, gpu), functions) in by_gpu {
        text += &(kernel_table(gpu, &functions, extras, names) + "\n");
    }

    let hidden =
        analyzed.functions.iter().filter(|function| !is_shown(function) && function.shipped().is_some()).count();
    if hidden > 0 {
        text += &format!("… and {}; --function '*' lists them too.\n", counted(hidden as u32, "device function"));
    }
    text += match analyzed.target {
        Target::Nvptx => {
            "Spills are the bytes stored and loaded. A stack without spills holds local arrays, or serves calls."
        }
        Target::Amdgpu => amd::SHIPPED_LEGEND,
    };
    text + "\n" + &caveats_text(analyzed)
}

/// `sm_100` sorts after `sm_90`, and `gfx90a` after `gfx908`.
fn number_of(gpu: &str) -> u32 {
    let by_digits = || gpu.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
    Processor::of_code(gpu).map_or_else(by_digits, Processor::generation)
}

pub(super) fn kernel_table(
    gpu: Option<&str>,
    functions: &[&FunctionFigures],
    extras: Extras,
    names: &ShortNames<'_>,
) -> String {
    let title = gpu.map_or("no GPU".to_owned(), |gpu| format!("on {gpu}"));
    let mut header = vec![title.as_str()];
    header.extend(extras.input.then_some("in"));
    let word_columns = header.len();
    let has_time = functions.iter().any(|function| function.heat().is_some());
    header.extend(has_time.then_some("time"));
    if functions.iter().any(|function| function.allocation().is_some()) {
        header.extend(amd::SHIPPED_HEADER);
    } else {
        header.extend(["registers", "spills", "stack"]);
        header.extend(extras.shared.then_some("shared"));
        header.extend(["threads", "blocks/SM", "limited by"]);
    }
    header.push("next step");

    let rows = functions.iter().map(|function| cells(function, extras, has_time, names)).collect();
    columns(header.into_iter().map(String::from).collect(), rows, word_columns)
}

fn cells(function: &FunctionFigures, extras: Extras, has_time: bool, names: &ShortNames<'_>) -> Vec<String> {
    let mut cells = vec![marked_name(function, names)];
    cells.extend(extras.input.then(|| ending(function.origin())));
    cells.extend(has_time.then(|| or_dash(function.heat().map(|heat| percent(heat.share)))));
    cells.extend(if function.allocation().is_some() {
        amd::shipped_cells(function)
    } else {
        nvidia_cells(function, extras)
    });
    cells.push(next_step_cell(function));
    cells
}

fn nvidia_cells(function: &FunctionFigures, extras: Extras) -> Vec<String> {
    let estimate = function.estimated_registers().map(|estimate| format!("~{estimate}"));
    let registers = function.physical_registers().map(|registers| registers.to_string()).or(estimate);
    let residency = function.residency();

    let mut cells = vec![or_dash(registers), spills_cell(function), stack_cell(function)];
    cells.extend(extras.shared.then(|| shared_cell(function)));
    cells.extend([
        or_dash(function.block().map(|block| block.threads())),
        or_dash(residency.map(|residency| residency.resident)),
        or_dash(residency.map(|residency| residency.limiter)),
    ]);
    cells
}

pub(super) fn spills_cell(function: &FunctionFigures) -> String {
    match function.spill_bytes() {
        None if function.shipped().is_some() => "?".to_owned(),
        bytes => or_dash(bytes),
    }
}

/// Returns the static bytes as the cubin counts them, and then any dynamic ones.
pub(super) fn shared_cell(function: &FunctionFigures) -> String {
    let fixed = function.ptxas().map(|ptxas| ptxas.static_shared).or(function.static_shared());
    static_and_dynamic(fixed, function.dynamic_shared())
}

/// Paths are told apart by their ends.
fn ending(input: &str) -> String {
    let input = printable(input);
    if input.chars().count() <= WIDEST_INPUT {
        return input;
    }
    let skipped = input.chars().count() - WIDEST_INPUT + 1;
    "…".chars().chain(input.chars().skip(skipped)).collect()
}
