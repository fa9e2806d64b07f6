//! Tables for a terminal.

use comfy_table::{CellAlignment, Table, presets};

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
