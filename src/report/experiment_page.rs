//! An experiment's results as one page that needs nothing else. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::experiment::{Table, means_table, runs_table};
use super::experiment_charts::{bar_chart, legend, scatter_plots};
use crate::experiment::{Results, Row, RunnerKind};

const STYLE: &str = include_str!("experiment_page.css");

pub(crate) fn results_page(results: &Results) -> String {
    let is_timed = results.rows.iter().any(|row| row.speedup.is_some());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "regroom experiment" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "regroom experiment" }
                p { (method(results.runner)) }

                @if !results.means.is_empty() {
                    h2 { "Geometric means" }
                    (table(&means_table(results), &[]))
                }

                @if is_timed {
                    h2 { "Speed-up over the untouched kernel" }
                } @else {
                    h2 { "Resident warps, as a multiple of the untouched kernel's" }
                }
                (legend(results))
                (bar_chart(results, is_timed))

                @if is_timed {
                    h2 { "Time against occupancy" }
                    (scatter_plots(results))
                }

                h2 { "Runs" }
                (table(&runs_table(results), &results.rows))

                h2 { "Versions and settings" }
                table {
                    @for (key, value) in &results.settings {
                        tr { th.word { (key) } td.word { (value) } }
                    }
                }
                details { summary { "The manifest" } pre { (results.manifest) } }
            }
        }
    };
    page.into_string()
}

/// Says how the figures were obtained.
fn method(runner: RunnerKind) -> &'static str {
    match runner {
        RunnerKind::Static => "Static figures only: no kernel was run.",
        RunnerKind::GpgpuSim => {
            "Simulated in GPGPU-Sim, which runs PTX. It is told each build's register count, and the local variant gets \
             the shared one's. A build in which ptxas spills has no speed-up, since those spills would cost nothing."
        }
        RunnerKind::Cuda => {
            "Timed on a GPU with events: the median of the launches after the warm-up, ± half the interquartile range."
        }
    }
}

/// Lays out a table. If its rows are runs, `runs` has them: each then gets its notes, and stands out if it failed.
fn table(table: &Table, runs: &[Row]) -> Markup {
    html! {
        table {
            tr {
                @for (column, title) in table.header.iter().enumerate() {
                    th.word[column < table.word_columns] { (title) }
                }
                @if !runs.is_empty() {
                    th.word { "notes" }
                }
            }
            @for (index, cells) in table.rows.iter().enumerate() {
                @let row = runs.get(index);
                tr.failed[row.is_some_and(Row::is_failure)] {
                    @for (column, cell) in cells.iter().enumerate() {
                        td.word[column < table.word_columns] { (cell) }
                    }
                    @if let Some(row) = row {
                        td.notes { (row.run.notes.join("; ")) }
                    }
                }
            }
        }
    }
}
