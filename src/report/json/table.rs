//! The side table as the host reads it: the document that `--table` writes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::analysis::{SavingJson, saving};
use super::arrays::{LocalArrayJson, local_array};
use super::document::{SCHEMA, pretty};
use crate::front::Checked;
use crate::pipeline::Compilation;
use crate::report::demotion::reason_for_winner;
use crate::rewrite::{Figures, KernelRecord, Outcome, Overlay, SecondBody, SpillsInLds, Tried};
use crate::shared::{Array, State};
use crate::target::nvptx::gpu::needs_opt_in;

#[derive(Serialize)]
struct TableJson<'a> {
    schema: u32,
    globals: Vec<GlobalJson<'a>>,
    kernels: Vec<KernelJson<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    decisions: Vec<KernelDecisionJson<'a>>,
    renamed: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    specialized: Option<Vec<SavingJson<'a>>>,
}

#[derive(Serialize)]
struct KernelJson<'a> {
    name: &'a str,
    static_shared: u64,
    block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usual_threads: Option<u32>,
    max_threads: Option<u32>,
    max_registers: Option<u32>,
    dynamic_shared: Option<u32>,
    dynamic_slab: Option<DynamicSlabJson>,
    needs_opt_in: Option<bool>,
    demotion: Option<DemotionJson<'a>>,
    overlay: Option<LayoutJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spills_in_lds: Option<SpillsInLdsJson>,
}

#[derive(Serialize)]
struct SpillsInLdsJson {
    slab_bytes: u32,
    moved_words: u32,
    before: ScratchJson,
    after: ScratchJson,
}

#[derive(Serialize)]
struct ScratchJson {
    scratch: u32,
    spilled_words: u32,
    traffic: u64,
    waves: u32,
}

fn spills_in_lds(outcome: &SpillsInLds) -> SpillsInLdsJson {
    let [before, after] = [0, 1].map(|side| ScratchJson {
        scratch: outcome.scratch[side],
        spilled_words: outcome.spilled_words[side],
        traffic: outcome.traffic[side],
        waves: outcome.waves[side],
    });
    SpillsInLdsJson { slab_bytes: outcome.slab_bytes, moved_words: outcome.rows, before, after }
}

#[derive(Serialize)]
struct DynamicSlabJson {
    offset: u32,
    bytes: usize,
}

pub(crate) fn table_json(compilation: &Compilation) -> String {
    pretty(&table(compilation))
}

/// The table of a module that a drop-in leaves as it is lists no kernel, and only says why.
pub(crate) fn drop_ins_table_json(compilation: &Compilation, is_rewritten: bool) -> String {
    let mut table = table(compilation);
    if !is_rewritten {
        (table.globals, table.kernels) = Default::default();
    }
    pretty(&table)
}

fn table(Compilation { compiled, savings, record, .. }: &Compilation) -> TableJson<'_> {
    let kernels = compiled.kernels.iter().map(|kernel| {
        let slab = kernel.demotion.as_ref().and_then(Outcome::dynamic_slab);
        KernelJson {
            name: &kernel.name,
            static_shared: kernel.static_shared,
            block: kernel.block.map(|block| block.dimensions()),
            usual_threads: kernel.demotion.as_ref().and_then(|outcome| outcome.usual_threads),
            max_threads: kernel.max_threads,
            max_registers: kernel.max_registers,
            dynamic_shared: kernel.dynamic_shared,
            dynamic_slab: slab.map(|slab| DynamicSlabJson { offset: slab.start, bytes: slab.len() }),
            needs_opt_in: kernel.dynamic_shared.map(|dynamic| needs_opt_in(kernel.static_shared, dynamic)),
            demotion: kernel.demotion.as_ref().map(demotion),
            overlay: kernel.overlay.as_ref().map(layout),
            spills_in_lds: kernel.spills_in_lds.as_ref().map(spills_in_lds),
        }
    });
    let outcomes: BTreeMap<&str, &Outcome> =
        compiled.kernels.iter().filter_map(|kernel| Some((&*kernel.name, kernel.demotion.as_ref()?))).collect();
    let decisions = record.0.iter().map(|(name, record)| decision(name, record, outcomes.get(&**name).copied()));
    TableJson {
        schema: SCHEMA,
        globals: compiled.arrays.iter().filter_map(global).collect(),
        kernels: kernels.collect(),
        decisions: decisions.collect(),
        renamed: &compiled.renamed,
        specialized: Some(savings.iter().map(saving).collect()),
    }
}

#[derive(Serialize)]
struct KernelDecisionJson<'a> {
    name: &'a str,
    rewritten: bool,
    build: Option<&'a str>,
    reason: String,
    before: Option<BuildFiguresJson>,
    after: Option<BuildFiguresJson>,
}

#[derive(Serialize)]
struct BuildFiguresJson {
    registers: u32,
    spill_stores: u32,
    spill_loads: u32,
    stack_frame: u32,
    static_shared: u64,
    dynamic_shared: Option<u32>,
    blocks_per_sm: Option<u32>,
    cost: f64,
}

fn decision<'a>(name: &'a str, record: &'a KernelRecord, outcome: Option<&Outcome>) -> KernelDecisionJson<'a> {
    let untouched = outcome.and_then(|outcome| outcome.untouched.as_ref());
    let figures = |figures: &Figures| {
        let resources = figures.measured.resources;
        BuildFiguresJson {
            registers: resources.registers,
            spill_stores: resources.spill_stores,
            spill_loads: resources.spill_loads,
            stack_frame: resources.stack_frame,
            static_shared: resources.static_shared,
            dynamic_shared: figures.dynamic_shared,
            blocks_per_sm: figures.blocks,
            cost: figures.cost(untouched.unwrap_or(figures)),
        }
    };
    let mut before = untouched.map(figures);
    // The search starts from the kernel as it is once it is overlaid.
    if let Some((before, change)) = before.as_mut().zip(record.change.as_ref().filter(|change| change.overlaid)) {
        before.static_shared = change.before.static_shared.unwrap_or(before.static_shared);
        before.blocks_per_sm = None;
    }
    let reason = record.reason.clone().or_else(|| outcome.map(reason_for_winner));
    let is_overlaid = record.change.as_ref().is_some_and(|change| change.overlaid);
    let other_change = if is_overlaid { "its shared arrays are overlaid" } else { "it has less traffic to scratch" };
    KernelDecisionJson {
        name,
        rewritten: record.change.is_some(),
        build: record.change.as_ref().and_then(|change| change.build.as_deref()),
        reason: reason.unwrap_or_else(|| other_change.to_owned()),
        before,
        after: outcome.and_then(Outcome::final_figures).map(figures),
    }
}

/// Returns a side table with nothing but the renames in it.
pub(crate) fn renames_json(checked: &Checked) -> String {
    let renamed = &checked.renamed;
    let (globals, kernels, decisions) = Default::default();
    pretty(&TableJson { schema: SCHEMA, globals, kernels, decisions, renamed, specialized: None })
}

#[derive(Serialize)]
struct GlobalJson<'a> {
    name: &'a str,
    bytes: u64,
    align: u64,
    state: &'static str,
}

/// Returns `None` if nothing about the array has changed for the host.
fn global(array: &Array) -> Option<GlobalJson<'_>> {
    let state = match array.state {
        State::AsDeclared => return None,
        // An array that a pass declared and did not need never existed, as far as the host can tell.
        State::Cancelled if array.added => return None,
        State::Cancelled => "cancelled",
        State::Resized(_) => "resized",
    };
    Some(GlobalJson { name: &array.declared.name, bytes: array.bytes(), align: array.declared.align, state })
}

/// A slab comes after these arrays, unless it has a pool.
#[derive(Serialize)]
struct LayoutJson<'a> {
    saved_bytes: u64,
    slab_pool: Option<&'a str>,
    arrays: Vec<PooledArrayJson<'a>>,
}

#[derive(Serialize)]
struct PooledArrayJson<'a> {
    name: &'a str,
    bytes: u64,
    offset: u64,
    pool: Option<&'a str>,
}

fn layout(overlay: &Overlay) -> LayoutJson<'_> {
    let arrays = overlay.arrays.iter().map(|array| PooledArrayJson {
        name: &array.name,
        bytes: array.bytes,
        offset: array.overlaid_offset,
        pool: array.pool.as_deref(),
    });
    LayoutJson { saved_bytes: overlay.saved_bytes(), slab_pool: overlay.host.as_deref(), arrays: arrays.collect() }
}

#[derive(Serialize)]
struct DemotionJson<'a> {
    untouched: Option<MeasuredJson<'a>>,
    estimated_registers: Option<u32>,
    tried: Vec<CandidateJson<'a>>,
    chosen: Option<CandidateJson<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    local_arrays: Vec<LocalArrayJson<'a>>,
    notes: &'a [String],
}

fn demotion(outcome: &Outcome) -> DemotionJson<'_> {
    let untouched = outcome.untouched.as_ref();
    DemotionJson {
        untouched: untouched.map(measured),
        estimated_registers: untouched.is_none().then_some(outcome.registers_before),
        tried: outcome.tried.iter().map(|tried| candidate(tried, untouched)).collect(),
        chosen: outcome.chosen().map(|tried| candidate(tried, untouched)),
        local_arrays: outcome.arrays.iter().map(local_array).collect(),
        notes: &outcome.notes,
    }
}

#[derive(Serialize)]
struct CandidateJson<'a> {
    plan: Option<PlanJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    moved_arrays: Vec<usize>,
    pragma: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    hosted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    second_body: Option<SecondBody>,
    ptxas: Option<MeasuredJson<'a>>,
    cost: Option<f64>,
    refused: Option<&'a str>,
}

#[derive(Serialize)]
struct PlanJson {
    units: u32,
    recompute_limit: u32,
    packs: bool,
    follows_trace: bool,
    slab_bytes: u64,
    values: usize,
    recomputed: usize,
    stores: usize,
    loads: usize,
    left_to_ptxas: usize,
}

fn candidate<'a>(tried: &'a Tried, untouched: Option<&Figures>) -> CandidateJson<'a> {
    CandidateJson {
        plan: tried.candidate.plan().zip(tried.summary).map(|(policy, summary)| PlanJson {
            units: policy.units,
            recompute_limit: policy.recompute,
            packs: policy.packs,
            follows_trace: policy.follows_trace,
            slab_bytes: summary.slab_bytes,
            values: summary.values,
            recomputed: summary.recomputed,
            stores: summary.stores,
            loads: summary.loads,
            left_to_ptxas: summary.overflow,
        }),
        moved_arrays: tried.candidate.arrays().iter().map(|position| position + 1).collect(),
        pragma: tried.candidate.has_pragma(),
        hosted: tried.candidate.is_hosted(),
        second_body: tried.second_body(),
        ptxas: tried.figures().map(measured),
        cost: tried.figures().zip(untouched).map(|(figures, untouched)| figures.cost(untouched)),
        refused: tried.refusal(),
    }
}

#[derive(Serialize)]
struct MeasuredJson<'a> {
    registers: u32,
    blocks_per_sm: Option<u32>,
    static_shared: u64,
    local_traffic: u32,
    shared_traffic: u32,
    other_traffic: u32,
    warnings: &'a [String],
    debug_build: bool,
}

fn measured(Figures { measured, blocks, is_debug, .. }: &Figures) -> MeasuredJson<'_> {
    MeasuredJson {
        registers: measured.resources.registers,
        blocks_per_sm: *blocks,
        static_shared: measured.resources.static_shared,
        local_traffic: measured.traffic.local,
        shared_traffic: measured.traffic.shared,
        other_traffic: measured.traffic.other,
        warnings: &measured.warnings,
        debug_build: *is_debug,
    }
}
