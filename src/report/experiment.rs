//! An experiment's results as text, CSV and JSON.

use serde_json::{Map, Value, json};

use super::{SCHEMA, columns, pretty, printable};
use crate::experiment::{Results, Row, RunnerKind, Status};

/// Every run has every column, so that results of different runners can be stacked.
const METRICS: [&str; 12] = [
    "cycles",
    "instructions",
    "ipc",
    "achieved_occupancy_percent",
    "l1_accesses",
    "l1_misses",
    "shared_instructions",
    "bank_conflict_stalls",
    "median_us",
    "interquartile_us",
    "min_us",
    "max_us",
];

/// Whole numbers without a fraction.
fn number(value: Option<&f64>) -> Value {
    value.map_or(Value::Null, |&value| if value.fract() == 0.0 { json!(value as i64) } else { json!(value) })
}

fn fields(row: &Row) -> Map<String, Value> {
    let (run, figures) = (&row.run, row.run.figures);
    let known = [
        ("kernel", json!(run.kernel)),
        ("variant", json!(run.variant.name())),
        ("goal", json!(run.goal)),
        ("block", json!(run.block)),
        ("config", json!(run.config)),
        ("status", json!(row.status.name())),
        ("speedup", json!(row.speedup)),
        ("registers", json!(figures.map(|figures| figures.registers))),
        ("static_shared", json!(figures.map(|figures| figures.static_shared))),
        ("spill_bytes", json!(figures.and_then(|figures| figures.spill_bytes))),
        ("blocks_per_sm", json!(figures.map(|figures| figures.blocks_per_sm))),
        ("warps_per_sm", json!(figures.map(|figures| figures.warps_per_sm))),
        ("device_blocks_per_sm", number(row.metrics.get("blocks_per_sm"))),
        ("device_registers", number(row.metrics.get("registers"))),
    ];
    let metrics = METRICS.map(|name| (name, number(row.metrics.get(name))));
    let last = [("job", json!(run.job)), ("notes", json!(run.notes.join("; ")))];
    known.into_iter().chain(metrics).chain(last).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(crate) fn results_json(results: &Results) -> String {
    let means = results.means.iter().map(|mean| {
        json!({
            "variant": mean.variant.name(),
            "goal": mean.goal,
            "config": mean.config,
            "geometric_mean": mean.geometric_mean,
            "worst": mean.worst,
            "counted": mean.counted,
            "of": mean.of,
        })
    });
    let runs: Vec<_> = results.rows.iter().map(fields).collect();
    pretty(
        &json!({"schema": SCHEMA, "runner": results.runner, "settings": results.settings, "means": means.collect::<Vec<_>>(), "runs": runs}),
    )
}

pub(crate) fn results_csv(results: &Results) -> Result<String, csv::Error> {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        // A spreadsheet would take such a cell for a formula.
        Value::String(text) if text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    for (index, fields) in results.rows.iter().map(fields).enumerate() {
        if index == 0 {
            writer.write_record(fields.keys().map(String::as_str).chain(["schema"]))?;
        }
        writer.write_record(fields.values().map(cell).chain([SCHEMA.to_string()]))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn time_unit(results: &Results) -> &'static str {
    if results.runner == RunnerKind::Cuda { "median µs" } else { "cycles" }
}

/// The table that the terminal and the page both show: its header, its rows, and how many columns are words.
pub(super) fn overview(results: &Results) -> (Vec<String>, Vec<Vec<String>>, usize) {
    let varies = |key: fn(&Row) -> &String| results.rows.iter().any(|row| key(row) != key(&results.rows[0]));
    let timed = results.rows.iter().any(|row| row.time().is_some());
    let shown = [
        true,
        varies(|row| &row.run.block),
        varies(|row| &row.run.config),
        true,
        true,
        true,
        true,
        true,
        true,
        true,
        timed,
        timed,
    ];
    let keep =
        |cells: [String; 12]| cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell)).collect();
    let cells = |row: &Row| {
        let figure = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
        let (run, figures) = (&row.run, row.run.figures);
        let time = match (row.time(), row.metrics.get("interquartile_us")) {
            (Some(median), Some(spread)) => format!("{median:.1} ±{:.1}", spread / 2.0),
            (time, _) => figure(time.map(|cycles| cycles as u64)),
        };
        keep([
            printable(&run.kernel),
            run.block.clone(),
            printable(&run.config),
            run.goal.clone(),
            run.variant.name().into(),
            row.status.name().into(),
            figure(figures.map(|figures| figures.registers.into())),
            figure(figures.map(|figures| figures.static_shared)),
            figure(figures.and_then(|figures| figures.spill_bytes).map(u64::from)),
            figure(
                row.metrics
                    .get("blocks_per_sm")
                    .map(|&blocks| blocks as u64)
                    .or(figures.map(|figures| figures.blocks_per_sm.into())),
            ),
            time,
            row.speedup.map_or("-".into(), |speedup| format!("{speedup:.3}")),
        ])
    };
    let header = [
        "kernel",
        "block",
        "config",
        "goal",
        "variant",
        "status",
        "registers",
        "shared",
        "spills",
        "blocks/SM",
        time_unit(results),
        "speed-up",
    ];
    (
        keep(header.map(String::from)),
        results.rows.iter().map(cells).collect(),
        shown[..6].iter().filter(|&&shown| shown).count(),
    )
}

pub(super) fn means_table(results: &Results) -> (Vec<String>, Vec<Vec<String>>, usize) {
    let rows = results.means.iter().map(|mean| {
        let [geometric, worst] = [mean.geometric_mean, mean.worst].map(|speedup| format!("{speedup:.3}"));
        vec![
            printable(&mean.config),
            mean.goal.clone(),
            mean.variant.name().into(),
            geometric,
            worst,
            format!("{} of {}", mean.counted, mean.of),
        ]
    });
    (["config", "goal", "variant", "geometric mean", "worst", "runs"].map(String::from).into(), rows.collect(), 3)
}

pub(crate) fn results_text(results: &Results) -> String {
    let tables = [overview(results), means_table(results)].into_iter().filter(|(_, rows, _)| !rows.is_empty());
    let mut text: String = tables.map(|(header, rows, words)| columns(header, rows, words) + "\n").collect();
    // The table says all that there is to say of one that has not run.
    for row in results.rows.iter().filter(|row| row.is_failure() && row.status != Status::NotRun) {
        let line = format!(
            "{} ({} {}): {} {}",
            row.run.kernel,
            row.run.variant.name(),
            row.run.goal,
            row.status.name(),
            row.run.notes.join("; ")
        );
        text += &(printable(&line) + "\n");
    }
    text + &format!("Register counts: {}.\n", results.settings.get("register counts").map_or("", String::as_str))
}
