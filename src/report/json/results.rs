//! An experiment's results as JSON and as CSV, which have the same fields for each run.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::document::{SCHEMA, pretty};
use crate::experiment::{Mean, Results, Row, RunnerKind};

#[derive(Serialize)]
struct ResultsJson<'a> {
    schema: u32,
    runner: RunnerKind,
    settings: &'a BTreeMap<String, String>,
    means: &'a [Mean],
    runs: Vec<RunRecord<'a>>,
}

pub(crate) fn results_json(results: &Results) -> String {
    pretty(&ResultsJson {
        schema: SCHEMA,
        runner: results.runner,
        settings: &results.settings,
        means: &results.means,
        runs: results.rows.iter().map(|row| record(row, |text| text)).collect(),
    })
}

pub(crate) fn results_csv(results: &Results) -> Result<String, csv::Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in &results.rows {
        writer.serialize(RunRecord { schema: Some(SCHEMA), ..record(row, without_formula) })?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

/// Puts a `'` in front of text that a spreadsheet would evaluate.
fn without_formula(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    if is_formula { format!("'{text}").into() } else { text }
}

/// Every run has the metrics of all runners, so that results of different runners can be stacked.
///
/// A script may know the columns by their places, so a new one goes at the end.
#[derive(Serialize)]
struct RunRecord<'a> {
    kernel: Cow<'a, str>,
    variant: Cow<'a, str>,
    goal: Cow<'a, str>,
    block: Cow<'a, str>,
    config: Cow<'a, str>,
    status: &'static str,
    speedup: Option<f64>,
    registers: Option<u32>,
    static_shared: Option<u64>,
    spill_bytes: Option<u32>,
    blocks_per_sm: Option<u32>,
    warps_per_sm: Option<u32>,
    device_blocks_per_sm: Option<Metric>,
    device_registers: Option<Metric>,
    cycles: Option<Metric>,
    instructions: Option<Metric>,
    ipc: Option<Metric>,
    achieved_occupancy_percent: Option<Metric>,
    l1_accesses: Option<Metric>,
    l1_misses: Option<Metric>,
    shared_instructions: Option<Metric>,
    bank_conflict_stalls: Option<Metric>,
    median_us: Option<Metric>,
    interquartile_us: Option<Metric>,
    min_us: Option<Metric>,
    max_us: Option<Metric>,
    job: Option<Cow<'a, str>>,
    notes: Cow<'a, str>,
    /// Only the CSV has this column, since it has no other place for its version.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<u32>,
    local_bytes: Option<u32>,
    l2: Option<&'static str>,
    untouched_us: Option<Metric>,
    noise: Option<Metric>,
    local_reads: Option<Metric>,
    local_writes: Option<Metric>,
}

/// A whole number is written without a fraction.
#[derive(Serialize)]
#[serde(untagged)]
enum Metric {
    Whole(i64),
    Fractional(f64),
}

/// All text that comes from the user goes through `escape`.
fn record<'a>(row: &'a Row, escape: fn(Cow<'a, str>) -> Cow<'a, str>) -> RunRecord<'a> {
    let run = &row.run;
    let text = |text: &'a str| escape(text.into());
    let metric = |name: &str| {
        let value = *row.metrics.get(name)?;
        Some(if value.fract() == 0.0 { Metric::Whole(value as i64) } else { Metric::Fractional(value) })
    };
    RunRecord {
        kernel: text(&run.kernel),
        variant: text(run.variant_name()),
        goal: text(&run.goal),
        block: text(&run.block),
        config: text(&run.config),
        status: row.status.name(),
        speedup: row.speedup.filter(|speedup| speedup.is_finite()),
        registers: run.figures.map(|figures| figures.registers),
        static_shared: run.figures.map(|figures| figures.static_shared),
        spill_bytes: run.figures.and_then(|figures| figures.spill_bytes),
        blocks_per_sm: run.figures.map(|figures| figures.blocks_per_sm),
        warps_per_sm: run.figures.map(|figures| figures.warps_per_sm),
        device_blocks_per_sm: metric("blocks_per_sm"),
        device_registers: metric("registers"),
        cycles: metric("cycles"),
        instructions: metric("instructions"),
        ipc: metric("ipc"),
        achieved_occupancy_percent: metric("achieved_occupancy_percent"),
        l1_accesses: metric("l1_accesses"),
        l1_misses: metric("l1_misses"),
        shared_instructions: metric("shared_instructions"),
        bank_conflict_stalls: metric("bank_conflict_stalls"),
        median_us: metric("median_us"),
        interquartile_us: metric("interquartile_us"),
        min_us: metric("min_us"),
        max_us: metric("max_us"),
        job: run.job.as_deref().map(text),
        notes: escape(run.notes.join("; ").into()),
        schema: None,
        local_bytes: run.figures.and_then(|figures| figures.local_bytes),
        l2: run.l2.map(|state| state.name()),
        untouched_us: metric("untouched_us"),
        noise: metric("noise"),
        local_reads: metric("local_reads"),
        local_writes: metric("local_writes"),
    }
}
