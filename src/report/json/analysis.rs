//! The documents of `regroom analyze` and `regroom diff`, which both list functions with their figures.

use rayon::prelude::*;
use serde::Serialize;

use super::document::{SCHEMA, pretty};
use super::explain::{ExplainedJson, ListedStepJson, PassJson, PlaceJson, explained, listed_steps, passes, place};
use super::figures::{ArraysJson, FiguresJson, arrays, figures};
use super::machine::{PeakChangeJson, peak_change};
use super::profiled::{CoverageJson, HeatJson, coverage, heat};
use super::verdict::{VerdictJson, point};
use crate::front::PassedOver;
use crate::inspect::{Analyzed, FunctionFigures, Saving};
use crate::judge::{Builds, Cause, Pair, Unapplied};
use crate::report::analysis::Sections;
use crate::report::changes::Status;
use crate::report::decisions::{decision_text, status_name};
use crate::report::diff::quote;
use crate::report::violations::{Violations, unapplied_text};
use crate::rewrite::{Asked, Change};

#[derive(Serialize)]
struct AnalysisJson<'a> {
    schema: u32,
    gpu: Option<&'a str>,
    stop_after: Option<&'a str>,
    r#final: bool,
    debug_build: bool,
    functions: Vec<FunctionJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed_over: Option<PassedOver>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    specialized: Vec<SavingJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    over_budget: Option<Vec<BreachJson<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    worse: Option<Vec<RegressionJson<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_applied: Option<Vec<UnappliedJson<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<CoverageJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    forbidden_launches: Option<Vec<ForbiddenJson<'a>>>,
}

/// Returns the whole document. It has the keys for budgets and for a baseline only if those were given.
pub(crate) fn analysis_json(analyzed: &Analyzed, sections: Sections, violations: &Violations) -> String {
    let has_several_inputs = analyzed.has_several_inputs();
    let has_baseline = violations.comparison.is_some();
    let breaches = violations.breaches().iter().map(|breach| BreachJson {
        violation: violation(analyzed, breach.index, breach.budget.key(), breach.found),
        limit: breach.budget.limit,
        in_baseline: has_baseline.then_some(breach.is_in_baseline),
    });
    let regressions = violations.regressions().iter().map(|regression| RegressionJson {
        violation: violation(analyzed, regression.function, regression.key, regression.found),
        before: regression.before,
    });
    let forbidden = violations.forbidden().iter().map(|launch| ForbiddenJson {
        violation: violation(analyzed, launch.index, launch.promise.key(), launch.found.into()),
        limit: launch.limit,
        entry: &launch.place,
    });
    let hot = analyzed.hot();
    pretty(&AnalysisJson {
        schema: SCHEMA,
        gpu: analyzed.gpu.as_deref(),
        stop_after: analyzed.stop.as_deref(),
        r#final: analyzed.is_final,
        debug_build: analyzed.is_debug_build,
        functions: analyzed
            .functions
            .par_iter()
            .enumerate()
            .map(|(index, one)| function(analyzed, one, sections, has_several_inputs, hot.contains(&index)))
            .collect(),
        passed_over: analyzed.passed_over,
        specialized: analyzed.savings.iter().map(saving).collect(),
        over_budget: violations.breaches.is_some().then(|| breaches.collect()),
        worse: has_baseline.then(|| regressions.collect()),
        profile: analyzed.coverage.as_ref().map(coverage),
        forbidden_launches: violations.forbidden.is_some().then(|| forbidden.collect()),
        not_applied: violations.unapplied.as_ref().map(|all| all.iter().map(|one| unapplied(analyzed, one)).collect()),
    })
}

/// A section is left out if it was not asked for, and is `null` if this function was not looked at in detail.
#[derive(Serialize)]
struct FunctionJson<'a> {
    #[serde(flatten)]
    figures: FiguresJson<'a>,
    #[serde(flatten)]
    arrays: Option<ArraysJson<'a>>,
    #[serde(flatten)]
    explained: Option<ExplainedJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    listing: Option<Option<Vec<ListedStepJson<'a>>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_pass: Option<Option<Vec<PassJson<'a>>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<DecisionJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<HeatJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    verdict: Vec<VerdictJson<'a>>,
}

fn function<'a>(
    analyzed: &'a Analyzed,
    function: &'a FunctionFigures,
    sections: Sections,
    has_several_inputs: bool,
    is_hot: bool,
) -> FunctionJson<'a> {
    FunctionJson {
        figures: figures(function, analyzed.target),
        arrays: arrays(function),
        explained: sections.explain.then(|| explained(analyzed, function)),
        listing: sections.annotate.then(|| function.detail().map(|detail| listed_steps(&detail.listing))),
        by_pass: sections.by_pass.then(|| function.virtual_figures.as_ref()?.passes.as_deref().map(passes)),
        input: (has_several_inputs || function.is_from_binary()).then_some(&function.module.input),
        decision: (function.is_rewritten() || (sections.decisions && function.is_kernel())).then(|| decision(function)),
        profile: heat(analyzed, function, is_hot),
        verdict: function.verdict().iter().map(|one| point(analyzed, function, one)).collect(),
    }
}

#[derive(Serialize)]
struct DecisionJson<'a> {
    status: &'static str,
    message: String,
    entry: Option<&'a str>,
    asked: Option<&'a Asked>,
    applied: Option<bool>,
    built_for: Option<&'a Asked>,
    change: Option<&'a Change>,
    reason: Option<&'a str>,
}

fn decision(kernel: &FunctionFigures) -> DecisionJson<'_> {
    let decision = kernel.decision();
    let asked = decision.and_then(|decision| decision.asked.as_ref());
    let record = decision.and_then(|decision| decision.record.as_ref());
    DecisionJson {
        status: status_name(decision),
        message: decision_text(kernel),
        entry: decision.and_then(|decision| decision.entry.as_deref()),
        asked,
        applied: asked.and(decision).map(|decision| decision.is_applied()),
        built_for: record.map(|record| &record.asked),
        change: record.and_then(|record| record.change.as_ref()),
        reason: record.and_then(|record| record.reason.as_deref()),
    }
}

#[derive(Serialize)]
struct UnappliedJson<'a> {
    entry: &'a str,
    r#match: Option<&'a str>,
    cause: &'static str,
    function: Option<&'a str>,
    gpu: Option<String>,
    message: String,
}

fn unapplied<'a>(analyzed: &'a Analyzed, unapplied: &'a Unapplied) -> UnappliedJson<'a> {
    let (cause, function, gpu) = match unapplied.cause {
        Cause::Kernel(index) => {
            let kernel = &analyzed.functions[index];
            let cause = match kernel.decision() {
                Some(decision) if decision.is_for_other_settings() => "other-settings",
                Some(decision) if decision.record.is_some() => "failed",
                _ if kernel.is_ptx_alone() => "ptx-alone",
                _ => "unseen",
            };
            (cause, Some(kernel.name.as_str()), analyzed.gpu_of(kernel).map(str::to_owned))
        }
        Cause::Stale(index) => {
            let kernel = &analyzed.functions[index];
            ("other-settings", Some(kernel.name.as_str()), analyzed.gpu_of(kernel).map(str::to_owned))
        }
        Cause::Hidden => ("hidden", None, None),
        Cause::NoMatch { .. } => ("no-match", None, None),
        Cause::PtxAlone(gpu) => ("ptx-alone", None, Some(gpu.to_string())),
        Cause::NoCode(gpu) => ("no-code", None, Some(gpu.to_string())),
        Cause::NeverRan => ("unseen", None, None),
    };
    let message = unapplied_text(analyzed, unapplied);
    UnappliedJson { entry: &unapplied.place, r#match: unapplied.pattern.as_deref(), cause, function, gpu, message }
}

#[derive(Serialize)]
pub(super) struct SavingJson<'a> {
    name: &'a str,
    block: Option<[u32; 3]>,
    peak: BeforeAndAfterJson,
    virtual_registers: BeforeAndAfterJson,
    physical_registers: Option<BeforeAndAfterJson>,
}

#[derive(Serialize)]
struct BeforeAndAfterJson {
    before: u32,
    after: u32,
}

pub(super) fn saving(saving: &Saving) -> SavingJson<'_> {
    let sides = |[before, after]: [u32; 2]| BeforeAndAfterJson { before, after };
    SavingJson {
        name: &saving.kernel,
        block: saving.block.map(|block| block.dimensions()),
        peak: sides(saving.peak),
        virtual_registers: sides(saving.virtual_registers),
        physical_registers: saving.physical_registers.map(sides),
    }
}

#[derive(Serialize)]
struct BreachJson<'a> {
    #[serde(flatten)]
    violation: ViolationJson<'a>,
    limit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_baseline: Option<bool>,
}

#[derive(Serialize)]
struct ForbiddenJson<'a> {
    #[serde(flatten)]
    violation: ViolationJson<'a>,
    limit: u32,
    entry: &'a str,
}

#[derive(Serialize)]
struct RegressionJson<'a> {
    #[serde(flatten)]
    violation: ViolationJson<'a>,
    before: u64,
}

#[derive(Serialize)]
struct ViolationJson<'a> {
    function: &'a str,
    key: &'a str,
    found: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<&'a str>,
}

fn violation<'a>(analyzed: &'a Analyzed, index: usize, key: &'a str, found: u64) -> ViolationJson<'a> {
    let function = &analyzed.functions[index];
    let gpu = function.module.gpu.as_deref().filter(|_| analyzed.gpu.is_none());
    ViolationJson { function: &function.name, key, found, gpu }
}

#[derive(Serialize)]
struct DiffJson<'a> {
    schema: u32,
    old: &'a str,
    new: &'a str,
    functions: Vec<PairJson<'a>>,
}

#[derive(Serialize)]
struct PairJson<'a> {
    name: &'a str,
    status: &'static str,
    old: Option<FiguresJson<'a>>,
    new: Option<FiguresJson<'a>>,
    lines: Vec<LineChangeJson<'a>>,
    machine_peak: Option<PeakChangeJson<'a>>,
}

#[derive(Serialize)]
struct LineChangeJson<'a> {
    #[serde(flatten)]
    place: PlaceJson<'a>,
    operation: &'a str,
    old_units: u32,
    new_units: u32,
}

pub(crate) fn diff_json(builds: &Builds) -> String {
    let pairs = builds.pairs();
    let functions = pairs.iter().map(|one| pair(builds, one)).collect();
    pretty(&DiffJson { schema: SCHEMA, old: &builds.old.input, new: &builds.new.input, functions })
}

fn pair<'a>(builds: &'a Builds, pair: &'a Pair<'_>) -> PairJson<'a> {
    let lines = pair.lines.iter().map(|line| LineChangeJson {
        place: place(&line.frames, quote(builds, line)),
        operation: &line.operation,
        old_units: line.old_units,
        new_units: line.new_units,
    });
    PairJson {
        name: pair.name,
        status: Status::of(pair).name(),
        old: pair.old.map(|function| figures(function, builds.new.target)),
        new: pair.new.map(|function| figures(function, builds.new.target)),
        lines: lines.collect(),
        machine_peak: pair.peak.as_ref().map(|change| peak_change(change, builds)),
    }
}
