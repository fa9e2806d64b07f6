//! An experiment's results as one page that needs nothing else. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::experiment::{Table, means_table, runs_table};
use super::experiment_charts::{Painter, Plot, Plots, first_of_each_variant, is_timed, run_groups};
use crate::experiment::{Results, Row, RunnerKind, Variant};

const STYLE: &str = include_str!("experiment_page.css");

pub(crate) fn results_page(results: &Results) -> String {
    let plots = Plots::of(results);
    let fastest: Vec<&Row> = run_groups(results).iter().filter_map(|group| group.fastest()).collect();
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
                p {
                    (method(results.runner))
                    @if let Some(states) = results.settings.get("L2") { " L2 at the first launch: " (states) "." }
                }
                (failures(results))
                (glossary(results))

                @if !results.means.is_empty() {
                    h2 { "Geometric means" }
                    (table(&means_table(results), &[], &[]))
                }

                @if is_timed(results) {
                    h2 { "Speed-up over the untouched kernel" }
                } @else {
                    h2 { "Resident warps, as a multiple of the untouched kernel's" }
                }
                (figure(&plots.bars))

                @for (title, plots) in [("Time against occupancy", &plots.occupancy), ("Time on each config", &plots.configs)] {
                    @if !plots.is_empty() {
                        h2 { (title) }
                        div.plots { @for plot in plots { (figure(plot)) } }
                    }
                }

                h2 { "Runs" }
                (table(&runs_table(results), &results.rows, &fastest))

                h2 { "Versions and settings" }
                table {
                    @for (key, value) in &results.settings {
                        tr { th.word { (key) } td.notes { (value) } }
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
             the shared one's. ptxas's own spills are added to the PTX, at the places that its line table gives."
        }
        RunnerKind::Cuda => {
            "Timed on a GPU with events: the median of the launches after the warm-up, ± half the interquartile range."
        }
    }
}

fn failures(results: &Results) -> Markup {
    let count = results.rows.iter().filter(|row| row.is_failure()).count();
    html! {
        @if count > 0 {
            p.failed #failures { (count) " of " (results.rows.len()) " runs failed. The table of runs says why." }
        }
    }
}

/// Explains the names of the variants that the results have, each beside its colour.
fn glossary(results: &Results) -> Markup {
    let painter = Painter::new(results);
    html! {
        dl {
            @for run in first_of_each_variant(&results.rows) {
                dt { span style=(format!("color: {}", painter.colour(run))) { "■ " } (run.variant_name()) }
                dd { (meaning(run.variant)) }
            }
        }
    }
}

fn meaning(variant: Variant) -> &'static str {
    match variant {
        Variant::Untouched => "The kernel as its compiler leaves it. All others are compared with it.",
        Variant::Shared => "regroom has moved values from registers to shared memory.",
        Variant::Local => "The same values, moved to local memory instead.",
        Variant::Cap => "A register cap alone, under which ptxas spills to local memory.",
        Variant::Pragma => "The cap with NVIDIA's pragma, under which ptxas spills to shared memory.",
        Variant::Best => {
            "What regroom would ship: its pick among its plans, the cap and the pragma, made without a run."
        }
        Variant::Own => "A variant that the manifest defines.",
    }
}

fn figure(plot: &Plot) -> Markup {
    html! {
        figure { (plot.svg) figcaption { (plot.file) } }
    }
}

/// Lays out a table. If its rows are runs, `runs` has them: each then gets its notes, and stands out if it failed or is
/// among the `fastest`.
fn table(table: &Table, runs: &[Row], fastest: &[&Row]) -> Markup {
    html! {
        div.wide { table {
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
                @let is_fastest = row.is_some_and(|row| fastest.iter().any(|&other| std::ptr::eq(other, row)));
                tr.failed[row.is_some_and(Row::is_failure)].fastest[is_fastest] {
                    @for (column, cell) in cells.iter().enumerate() {
                        td.word[column < table.word_columns] { (cell) }
                    }
                    @if let Some(row) = row {
                        td.notes { @if is_fastest { "★ fastest " } (row.run.notes.join("; ")) }
                    }
                }
            }
        } }
    }
}
