//! An experiment's results as text, and the two tables that the text shares with the page.

use super::text::{columns, or_dash, printable};
use crate::experiment::{Results, Row, RunnerKind, Status, Variant};

/// A table that is yet to be laid out.
pub(super) struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns, from the left, hold words. The rest hold numbers.
    pub word_columns: usize,
}

pub(crate) fn results_text(results: &Results) -> String {
    let mut text = String::new();
    for table in [runs_table(results), means_table(results)] {
        if !table.rows.is_empty() {
            text += &columns(table.header, table.rows, table.word_columns);
            text.push('\n');
        }
    }

    for row in &results.rows {
        // The table says all that there is to say of a job that has not run.
        let has_failed = row.is_failure() && row.status != Status::NotRun;
        // Only here do the notes of a run that is `ok` bear on what it proves, or say where its data went.
        let has_caveat = matches!(row.run.variant, Variant::Untouched | Variant::Own) && !row.run.notes.is_empty();
        if has_failed || has_caveat {
            text += &line_of_notes(row);
            text.push('\n');
        }
    }

    if let Some(states) = results.settings.get("L2") {
        text += &format!("L2 at the first launch: {states}.\n");
    }
    let source_of_counts = results.settings.get("register counts").map_or("", String::as_str);
    text + &format!("Register counts: {source_of_counts}.\n")
}

fn line_of_notes(row: &Row) -> String {
    let run = &row.run;
    let notes = run.notes.join("; ");
    let which = format!("{} {}", run.variant_name(), run.goal);
    printable(&format!("{} ({}): {} {notes}", run.kernel, which.trim_end(), row.status.name()))
}

pub(super) fn time_unit(results: &Results) -> &'static str {
    if results.runner == RunnerKind::Cuda { "median µs" } else { "cycles" }
}

/// A column of the table of runs.
struct Column {
    title: &'static str,
    cell: fn(&Row) -> String,
}

/// Returns a row for each run. The block and the config are shown only if they vary, and times only if there are any.
pub(super) fn runs_table(results: &Results) -> Table {
    let rows = &results.rows;

    let mut shown = vec![Column { title: "kernel", cell: |row| printable(&row.run.kernel) }];
    if rows.iter().any(|row| row.run.block != rows[0].run.block) {
        shown.push(Column { title: "block", cell: |row| row.run.block.clone() });
    }
    if rows.iter().any(|row| row.run.config != rows[0].run.config) {
        shown.push(Column { title: "config", cell: |row| printable(&row.run.config) });
    }
    shown.extend([
        Column { title: "goal", cell: |row| row.run.goal.clone() },
        Column { title: "variant", cell: |row| printable(row.run.variant_name()) },
        Column { title: "status", cell: |row| row.status.name().into() },
    ]);
    let word_columns = shown.len();

    shown.extend([
        Column { title: "registers", cell: |row| or_dash(row.run.figures.map(|figures| figures.registers)) },
        Column { title: "shared", cell: |row| or_dash(row.run.figures.map(|figures| figures.static_shared)) },
        Column { title: "spills", cell: |row| or_dash(row.run.figures.and_then(|figures| figures.spill_bytes)) },
        Column { title: "local", cell: |row| or_dash(row.run.figures.and_then(|figures| figures.local_bytes)) },
        Column { title: "blocks/SM", cell: blocks_cell },
    ]);
    if rows.iter().any(|row| row.time().is_some()) {
        shown.push(Column { title: time_unit(results), cell: time_cell });
        shown.push(Column { title: "speed-up", cell: |row| or_dash(row.speedup.map(speedup_cell)) });
    }

    let cells = |row: &Row| shown.iter().map(|column| (column.cell)(row)).collect();
    Table {
        header: shown.iter().map(|column| column.title.into()).collect(),
        rows: rows.iter().map(cells).collect(),
        word_columns,
    }
}

/// Returns the blocks per SM that the runner saw, or else those that were worked out.
fn blocks_cell(row: &Row) -> String {
    match row.metrics.get("blocks_per_sm") {
        Some(&blocks) => (blocks as u64).to_string(),
        None => or_dash(row.run.figures.map(|figures| figures.blocks_per_sm)),
    }
}

/// Returns a GPU's median with its spread, or the simulator's cycles.
fn time_cell(row: &Row) -> String {
    match (row.time(), row.metrics.get("interquartile_us")) {
        (Some(median), Some(spread)) => format!("{median:.1} ±{:.1}", spread / 2.0),
        (Some(cycles), None) => (cycles as u64).to_string(),
        (None, _) => "-".into(),
    }
}

fn speedup_cell(speedup: f64) -> String {
    format!("{speedup:.3}")
}

/// Returns a row for each variant at each goal, with its mean speed-up over the kernels.
pub(super) fn means_table(results: &Results) -> Table {
    let mut rows = Vec::new();
    for mean in &results.means {
        rows.push(vec![
            printable(&mean.config),
            mean.goal.clone(),
            printable(&mean.variant),
            speedup_cell(mean.geometric_mean),
            speedup_cell(mean.worst),
            format!("{} of {}", mean.counted, mean.of),
        ]);
    }
    let header = ["config", "goal", "variant", "geometric mean", "worst", "runs"];
    Table { header: header.map(String::from).into(), rows, word_columns: 3 }
}
