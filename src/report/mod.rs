//! Text, JSON and HTML from finished results.

mod amd;
mod analysis;
mod analysis_json;
mod by_pass;
mod check;
mod demotion;
mod diff;
mod experiment;
mod experiment_page;
mod explain;
mod explain_json;
mod launches;
mod listing;
mod page;
mod style;
mod table;

use comfy_table::{CellAlignment, Table, presets};

use crate::ir::Frame;
pub(crate) use analysis::{analysis_text, breach_text, saving_text};
pub(crate) use analysis_json::analysis_json;
pub(crate) use check::{check_json, check_text, renames_json};
pub(crate) use demotion::demotion_text;
pub(crate) use diff::{diff_json, diff_markdown, diff_text};
pub(crate) use experiment::{results_csv, results_json, results_text};
pub(crate) use experiment_page::results_page;
pub(crate) use launches::{launches_json, launches_text, manifest_draft};
pub(crate) use page::analysis_page;
pub(crate) use table::table_json;

/// The version of every JSON document. Keys may be added under it, never changed.
const SCHEMA: u32 = 1;

/// The optional parts of an analysis.
#[derive(Clone, Copy)]
pub(crate) struct Sections {
    pub explain: bool,
    pub annotate: bool,
    pub by_pass: bool,
}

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

/// A symbol as its source spells it.
fn full_name(symbol: &str) -> String {
    printable(&crate::symbols::demangle(symbol).unwrap_or_else(|| symbol.to_owned()))
}

/// The same, cut to fit a table.
fn display_name(symbol: &str) -> String {
    const WIDEST: usize = 60;
    let name = full_name(symbol);
    let Some(terse) = crate::symbols::terse_name(symbol).filter(|_| name.chars().count() > WIDEST) else {
        return shortened(&name, WIDEST);
    };
    // What tells long names apart is the function's own name, and then its template arguments.
    let stem = terse.find('<').unwrap_or(terse.len());
    shortened(&terse[terse[..stem].rfind("::").filter(|_| terse.len() > WIDEST).map_or(0, |scope| scope + 2)..], WIDEST)
}

fn shortened(text: &str, widest: usize) -> String {
    let shown: String = printable(&text.replace('\t', " ")).chars().take(widest).collect();
    if text.chars().count() > widest { shown + "…" } else { shown }
}

fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Headers are known by their name; their folders only take up room.
fn line_of(frame: &Frame) -> String {
    let name = std::path::Path::new(&frame.file).file_name().and_then(|name| name.to_str());
    format!("{}:{}", printable(name.filter(|_| frame.file.len() > 40).unwrap_or(&frame.file)), frame.line)
}

/// `a.h:3 in f, inlined at b.cu:9`.
fn place(frames: &[Frame]) -> String {
    let inlined = |frame: &Frame| format!("{} in {}, inlined at ", line_of(frame), shortened(&frame.function, 40));
    frames
        .split_last()
        .map(|(own, inner)| inner.iter().map(inlined).collect::<String>() + &line_of(own))
        .unwrap_or_default()
}

/// Without anything that a terminal would act on.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
