//! Text and JSON from finished results.

mod analysis;
mod demotion;
mod experiment;
mod experiment_page;
mod table;

use comfy_table::{CellAlignment, Table, presets};

pub(crate) use analysis::{analysis_json, analysis_text};
pub(crate) use demotion::demotion_text;
pub(crate) use experiment::{results_csv, results_json, results_text};
pub(crate) use experiment_page::results_page;
pub(crate) use table::table_json;

/// The version of every JSON document. Keys may be added under it, never changed.
const SCHEMA: u32 = 1;

fn pretty(document: &serde_json::Value) -> String {
    format!("{document:#}\n")
}

/// Columns without borders. The first `words` of them are aligned left, and the rest, which are numbers, right.
fn columns(header: Vec<String>, rows: Vec<Vec<String>>, words: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < words { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}

/// A symbol as its source spells it, cut to fit a table.
fn display_name(symbol: &str) -> String {
    const WIDEST: usize = 60;
    let name = crate::symbols::demangle(symbol).unwrap_or_else(|| symbol.to_owned());
    let shown: String = printable(&name).chars().take(WIDEST).collect();
    if name.chars().count() > WIDEST { shown + "…" } else { shown }
}

/// Without anything that a terminal would act on.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
