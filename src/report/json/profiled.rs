//! What `regroom analyze --profile` adds to the document, and to each kernel that ran.

use serde::Serialize;

use crate::inspect::{Analyzed, Coverage, FunctionFigures, Unmatched};
use crate::report::hot::plan;

#[derive(Serialize)]
pub(super) struct CoverageJson<'a> {
    total_us: f64,
    gpu: Option<String>,
    multiprocessors: Option<u32>,
    missing: Vec<UnmatchedJson<'a>>,
    ambiguous: Vec<UnmatchedJson<'a>>,
}

#[derive(Serialize)]
struct UnmatchedJson<'a> {
    name: &'a str,
    launches: u64,
    total_us: f64,
    share: f64,
    symbols: &'a [String],
}

pub(super) fn coverage(coverage: &Coverage) -> CoverageJson<'_> {
    CoverageJson {
        total_us: coverage.total_us,
        gpu: coverage.gpu.map(|gpu| gpu.to_string()),
        multiprocessors: coverage.multiprocessors,
        missing: coverage.missing.iter().map(|kernel| unmatched(kernel, coverage)).collect(),
        ambiguous: coverage.ambiguous.iter().map(|kernel| unmatched(kernel, coverage)).collect(),
    }
}

fn unmatched<'a>(kernel: &'a Unmatched, coverage: &Coverage) -> UnmatchedJson<'a> {
    let Unmatched { ref name, launches, total_us, ref symbols } = *kernel;
    UnmatchedJson { name, launches, total_us, share: coverage.share_of(total_us), symbols }
}

#[derive(Serialize)]
pub(super) struct HeatJson {
    launches: u64,
    total_us: f64,
    share: f64,
    block: Option<[u32; 3]>,
    grid_blocks: Option<u64>,
    most_dynamic_shared: Option<u32>,
    registers: Option<u32>,
    can_use_more_blocks: Option<bool>,
    action: &'static str,
    advice: String,
    entry: Option<String>,
}

/// Only a kernel that `is_hot` gets an entry.
pub(super) fn heat(analyzed: &Analyzed, kernel: &FunctionFigures, is_hot: bool) -> Option<HeatJson> {
    let (heat, plan) = kernel.heat().zip(plan(analyzed, kernel))?;
    Some(HeatJson {
        launches: heat.profiled.launches,
        total_us: heat.profiled.total_us,
        share: heat.share,
        block: heat.profiled.usual_block().map(|block| block.dimensions()),
        grid_blocks: heat.grid_blocks,
        most_dynamic_shared: heat.most_dynamic_shared,
        registers: heat.profiled.most_registers(),
        can_use_more_blocks: kernel.has_blocks_to_spare(),
        entry: if is_hot { plan.entry(analyzed, kernel) } else { None },
        action: plan.action,
        advice: plan.sentence,
    })
}
