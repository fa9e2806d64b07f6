//! Text for a terminal: making it fit to print, colouring it, and laying it out in columns.
//!
//! A report always carries its colours, and the command strips them where they are not wanted.

/// Replaces every character that a terminal would act on. Names and source lines come from the user's files.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Returns printable text of at most `widest` characters, followed by an ellipsis if any were cut.
pub(super) fn shortened(text: &str, widest: usize) -> String {
    let shown: String = printable(&text.replace('\t', " ")).chars().take(widest).collect();
    if text.chars().count() > widest { shown + "…" } else { shown }
}

/// Returns a count with its noun, such as `1 unit` or `2 units`.
pub(super) fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const PLACE: Style = AnsiColor::Cyan.on_default().bold();
pub(super) const WORSE: Style = AnsiColor::Red.on_default().bold();
pub(super) const BETTER: Style = AnsiColor::Green.on_default();

/// Wraps text in the escape codes that turn a style on and off.
pub(super) fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Lays out columns without borders. The first `word_columns` are aligned left, and the rest, the numbers, right.
pub(super) fn columns(header: Vec<String>, rows: Vec<Vec<String>>, word_columns: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < word_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}

/// Returns the cell for a figure, which is a dash if the figure is not known.
pub(super) fn or_dash(figure: Option<impl ToString>) -> String {
    match figure {
        Some(figure) => figure.to_string(),
        None => "-".into(),
    }
}
