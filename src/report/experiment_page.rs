//! An experiment's results as one page that needs nothing else. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::experiment::{Table, means_table, runs_table};
use super::experiment_charts::{Painter, Plot, Plots, RunGroup, first_of_each_variant, is_timed, label_of, run_groups};
use super::text::counted;
use crate::experiment::{Results, Row, RunnerKind, Variant};

const STYLE: &str = include_str!("experiment_page.css");

pub(crate) fn results_page(results: &Results) -> String {
    let plots = Plots::of(results);
    let groups = run_groups(results);
    let best: Vec<&Row> = groups.iter().filter_map(RunGroup::best).collect();
    let mark = if results.runner == RunnerKind::Static { "★ best figures" } else { "★ fastest" };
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
                (winners(results.runner, &groups))
                (glossary(results))

                @if !results.means.is_empty() {
                    h2 { "Geometric means" }
                    (table(&means_table(results), &[], &[], mark))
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
                (table(&runs_table(results), &results.rows, &best, mark))

                h2 { "Versions and settings" }
                dl.settings { @for (key, value) in &results.settings { dt { (key) } dd { (sentence(value)) } } }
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
            p.failed #failures { (count) " of " (counted(results.rows.len() as u32, "run")) " failed. The table of runs says why." }
        }
    }
}

/// Names the best run of each kernel, with what it gains.
fn winners(runner: RunnerKind, groups: &[RunGroup<'_>]) -> Markup {
    let winners: Vec<_> = groups.iter().filter_map(|group| Some((group, group.best()?))).collect();
    html! {
        @if !winners.is_empty() {
            @if runner == RunnerKind::Static {
                h2 { "Best figures" }
                p { "These have the most resident warps, and then the least local memory. Only a run can tell which is fastest." }
            } @else {
                h2 { "Fastest" }
            }
            ul #best {
                @for (group, best) in winners {
                    li { (group.title) ": " b { (label_of(&best.run)) } (gain(best, &group.rows[0])) }
                }
            }
        }
    }
}

fn gain(best: &Row, untouched: &Row) -> String {
    if best.run.variant == Variant::Untouched {
        return ", which no variant beats".to_owned();
    }
    if let Some(speedup) = best.speedup {
        return format!(", at {speedup:.3} times the untouched kernel's speed");
    }
    let Some((new, old)) = best.run.figures.zip(untouched.run.figures) else { return String::new() };
    let mut changes = Vec::new();
    if new.warps_per_sm != old.warps_per_sm {
        changes.push(format!("{} per SM instead of {}", counted(new.warps_per_sm, "warp"), old.warps_per_sm));
    }
    if let Some((new, old)) = new.local_bytes.zip(old.local_bytes).filter(|(new, old)| new != old) {
        changes.push(format!("{} of local memory instead of {old}", counted(new, "byte")));
    }
    if changes.is_empty() { String::new() } else { format!(", with {}", changes.join(" and ")) }
}

/// Notes set what a user would type between backticks.
fn sentence(text: &str) -> Markup {
    let parts: Vec<&str> = text.split('`').collect();
    html! {
        @for (index, part) in parts.iter().enumerate() {
            @if index % 2 == 0 { (part) } @else if index + 1 < parts.len() { code { (part) } } @else { "`" (part) }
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
/// among the `best`. A cell has its title too, which it shows in a narrow window.
fn table(table: &Table, runs: &[Row], best: &[&Row], mark: &str) -> Markup {
    html! {
        table {
            tr.titles {
                @for (column, title) in table.header.iter().enumerate() {
                    th.word[column < table.word_columns] { (title) }
                }
                @if !runs.is_empty() {
                    th.word { "notes" }
                }
            }
            @for (index, cells) in table.rows.iter().enumerate() {
                @let row = runs.get(index);
                @let is_best = row.is_some_and(|row| best.iter().any(|&other| std::ptr::eq(other, row)));
                tr.failed[row.is_some_and(Row::is_failure)].best[is_best] {
                    @for (column, (title, cell)) in table.header.iter().zip(cells).enumerate() {
                        td.word[column < table.word_columns] data-title=(title) { (cell) }
                    }
                    @if let Some(row) = row {
                        td.notes { @if is_best { (mark) " " } (sentence(&row.run.notes.join("; "))) }
                    }
                }
            }
        }
    }
}
