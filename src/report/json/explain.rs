//! The sections that `--explain`, `--annotate` and `--by-pass` add to a function.

use serde::Serialize;

use super::arrays::{LocalArrayJson, local_array};
use super::document::LineJson;
use super::figures::{ByClass, RegisterFilesJson, by_class, register_files};
use super::machine::{MachineJson, machine};
use crate::explain::{Held, InLoop, Listing};
use crate::inspect::{AfterPass, Analyzed, Detail, FunctionFigures, Sources, Trial};
use crate::ir::Frame;
use crate::report::advice::advice;
use crate::report::by_pass::increases;
use crate::report::trial::settings_entry;
use crate::report::values::{bits, ir_name};
use crate::rewrite::{Figures, Outcome};

#[derive(Serialize)]
pub(super) struct ExplainedJson<'a> {
    explain: Option<ExplanationJson<'a>>,
    machine: Option<MachineJson<'a>>,
    trial: Option<TrialJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    local_arrays: Vec<LocalArrayJson<'a>>,
    advice: Option<Vec<String>>,
}

pub(super) fn explained<'a>(analyzed: &'a Analyzed, function: &'a FunctionFigures) -> ExplainedJson<'a> {
    let sources = &analyzed.sources;
    ExplainedJson {
        explain: function.detail().map(|detail| explanation(detail, sources)),
        machine: function.machine.as_ref().map(|view| machine(view, sources)),
        local_arrays: function.array_trial().iter().flat_map(|trial| &trial.outcome.arrays).map(local_array).collect(),
        trial: function.trial().map(|tried| trial(analyzed, function, tried)),
        advice: (function.detail().is_some() || function.machine.is_some()).then(|| advice(analyzed, function)),
    }
}

#[derive(Serialize)]
struct ExplanationJson<'a> {
    groups: Vec<GroupJson<'a>>,
    at: StepJson<'a>,
    loop_depth: u32,
    hot_loop: Option<StepJson<'a>>,
    wide_indices: Vec<&'a str>,
    to_demote: Vec<&'a str>,
}

#[derive(Serialize)]
struct GroupJson<'a> {
    #[serde(flatten)]
    place: PlaceJson<'a>,
    units: u32,
    values: Vec<HeldJson<'a>>,
}

fn explanation<'a>(Detail { listing, explanation }: &'a Detail, sources: &'a Sources) -> ExplanationJson<'a> {
    let registers = |values: &[Held]| values.iter().map(|held| listing.values[held.value].name.as_str()).collect();
    let groups = explanation.groups.iter().map(|group| GroupJson {
        place: place(&group.frames, group.frames.first().and_then(|frame| sources.quote(frame))),
        units: group.units,
        values: group.held.iter().map(|&value| held(value, listing)).collect(),
    });
    ExplanationJson {
        groups: groups.collect(),
        at: step(listing, explanation.step),
        loop_depth: listing.step(explanation.step).loop_depth,
        hot_loop: explanation.hot_loop.map(|index| step(listing, index)),
        wide_indices: registers(&explanation.advice.wide_indices),
        to_demote: registers(&explanation.advice.to_demote),
    }
}

#[derive(Serialize)]
pub(super) struct PlaceJson<'a> {
    #[serde(flatten)]
    innermost: FrameJson<'a>,
    inlined_at: Vec<FrameJson<'a>>,
    source: Option<&'a str>,
}

#[derive(Serialize)]
struct FrameJson<'a> {
    #[serde(flatten)]
    line: LineJson<'a>,
    function: Option<&'a str>,
}

/// Without frames, every value of the place is `null` or empty.
pub(super) fn place<'a>(frames: &'a [Frame], source: Option<&'a str>) -> PlaceJson<'a> {
    let frame = |frame| FrameJson { line: LineJson::of(frame), function: frame.map(|frame| frame.function.as_str()) };
    let inlined_at = frames.iter().skip(1).map(Some).map(frame).collect();
    PlaceJson { innermost: frame(frames.first()), inlined_at, source }
}

#[derive(Serialize)]
struct HeldJson<'a> {
    register: &'a str,
    bits: u32,
    units: u32,
    variable: Option<&'a str>,
    ir_name: Option<&'a str>,
    definition: Option<StepJson<'a>>,
    next_use: Option<NextUseJson<'a>>,
    passes_through: bool,
}

#[derive(Serialize)]
struct NextUseJson<'a> {
    #[serde(flatten)]
    step: StepJson<'a>,
    distance: u32,
}

fn held(held: Held, listing: &Listing) -> HeldJson<'_> {
    let value = &listing.values[held.value];
    HeldJson {
        register: &value.name,
        bits: bits(value.class),
        units: value.class.units(),
        variable: value.variable.as_deref(),
        ir_name: ir_name(held, listing),
        definition: held.definition.map(|index| step(listing, index)),
        next_use: held.next_use.map(|(index, distance)| NextUseJson { step: step(listing, index), distance }),
        passes_through: held.in_loop == Some(InLoop::PassesThrough),
    }
}

#[derive(Serialize)]
struct StepJson<'a> {
    index: u32,
    instruction: &'a str,
    ir: Option<&'a str>,
    #[serde(flatten)]
    line: LineJson<'a>,
}

fn step(listing: &Listing, index: u32) -> StepJson<'_> {
    let step = listing.step(index);
    let line = LineJson::of(step.origin.location.as_ref().and_then(|location| location.frames.first()));
    StepJson { index, instruction: &step.printed.text, ir: step.origin.ir.as_deref(), line }
}

#[derive(Serialize)]
pub(super) struct ListedStepJson<'a> {
    #[serde(flatten)]
    step: StepJson<'a>,
    label: Option<&'a str>,
    live: u32,
    loop_depth: u32,
}

pub(super) fn listed_steps(listing: &Listing) -> Vec<ListedStepJson<'_>> {
    let steps = (0..).zip(&listing.steps).map(|(index, listed)| ListedStepJson {
        step: step(listing, index),
        label: listed.printed.label.as_deref(),
        live: listed.units,
        loop_depth: listed.loop_depth,
    });
    steps.collect()
}

#[derive(Serialize)]
struct TrialJson {
    settings: Option<String>,
    refused: Option<String>,
    result: Option<TrialResultJson>,
}

#[derive(Serialize)]
struct TrialResultJson {
    registers: u32,
    spill_stores: u32,
    spill_loads: u32,
    static_shared: u64,
    dynamic_shared: Option<u32>,
    blocks_per_sm: Option<u32>,
}

fn trial(analyzed: &Analyzed, kernel: &FunctionFigures, trial: &Trial) -> TrialJson {
    let (refused, figures) = (trial.result.refusal(), trial.result.built().and_then(Outcome::final_figures));
    let result = figures.map(|Figures { measured, dynamic_shared, blocks, .. }| TrialResultJson {
        registers: measured.resources.registers,
        spill_stores: measured.resources.spill_stores,
        spill_loads: measured.resources.spill_loads,
        static_shared: measured.resources.static_shared,
        dynamic_shared: *dynamic_shared,
        blocks_per_sm: *blocks,
    });
    TrialJson { settings: settings_entry(analyzed, kernel, trial), refused, result }
}

#[derive(Serialize)]
pub(super) struct PassJson<'a> {
    pass: &'a str,
    registers: ByClass,
    peak: PassPeakJson,
    raises: Vec<&'static str>,
}

#[derive(Serialize)]
struct PassPeakJson {
    units: u32,
    /// AMDGPU has no virtual registers to count, and gets the peak of each register file instead.
    #[serde(flatten)]
    files: Option<RegisterFilesJson>,
}

pub(super) fn passes(passes: &[AfterPass]) -> Vec<PassJson<'_>> {
    let objects = passes.iter().enumerate().map(|(index, pass)| PassJson {
        pass: &pass.pass,
        registers: by_class(&pass.registers),
        peak: PassPeakJson {
            units: pass.highest.units(),
            files: pass.registers.is_empty().then(|| register_files(pass.highest)),
        },
        raises: increases(passes, index).iter().map(|increase| increase.figure).collect(),
    });
    objects.collect()
}
