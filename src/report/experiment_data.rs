//! An experiment's results as CSV and JSON, which have the same fields for each run.

use serde_json::{Map, Value, json};

use super::json::{SCHEMA, pretty};
use crate::experiment::{Results, Row};

/// The metrics of all runners. Every run has every column, so that results of different runners can be stacked.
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

pub(crate) fn results_json(results: &Results) -> String {
    let mut means = Vec::new();
    for mean in &results.means {
        means.push(json!({
            "variant": mean.variant,
            "goal": mean.goal,
            "config": mean.config,
            "geometric_mean": mean.geometric_mean,
            "worst": mean.worst,
            "counted": mean.counted,
            "of": mean.of,
        }));
    }

    let runs: Vec<Map<String, Value>> =
        results.rows.iter().map(|row| fields(row).into_iter().chain(later_fields(row)).collect()).collect();
    pretty(&json!({
        "schema": SCHEMA,
        "runner": results.runner,
        "settings": results.settings,
        "means": means,
        "runs": runs,
    }))
}

pub(crate) fn results_csv(results: &Results) -> Result<String, csv::Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (index, row) in results.rows.iter().enumerate() {
        let mut fields = fields(row);
        fields.insert("schema".into(), SCHEMA.into());
        // A script may know the columns by their places, so the later ones come after all of the first release's.
        fields.extend(later_fields(row));
        if index == 0 {
            writer.write_record(fields.keys())?;
        }
        writer.write_record(fields.values().map(csv_cell))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if looks_like_formula(text) => format!("'{text}"),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}

/// Whether a spreadsheet would evaluate a cell with this text.
fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
}

/// Returns the fields of one run, in the order of the columns.
fn fields(row: &Row) -> Map<String, Value> {
    let run = &row.run;
    let figures = run.figures;

    let mut fields = vec![
        ("kernel", json!(run.kernel)),
        ("variant", json!(run.variant_name())),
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
        ("device_blocks_per_sm", metric(row, "blocks_per_sm")),
        ("device_registers", metric(row, "registers")),
    ];
    fields.extend(METRICS.map(|name| (name, metric(row, name))));
    fields.push(("job", json!(run.job)));
    fields.push(("notes", json!(run.notes.join("; "))));

    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn later_fields(row: &Row) -> [(String, Value); 2] {
    let local_bytes = row.run.figures.and_then(|figures| figures.local_bytes);
    [("local_bytes".into(), json!(local_bytes)), ("l2".into(), json!(row.run.l2))]
}

/// Returns one of a run's metrics, without a fraction if it is a whole number.
fn metric(row: &Row, name: &str) -> Value {
    match row.metrics.get(name) {
        None => Value::Null,
        Some(&value) if value.fract() == 0.0 => json!(value as i64),
        Some(&value) => json!(value),
    }
}
