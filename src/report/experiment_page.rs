//! An experiment's results as one page that needs nothing else. maud escapes every value.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::experiment::{means_table, overview, time_unit};
use crate::experiment::{Results, Row, RunnerKind, Variant};

const STYLE: &str = include_str!("experiment_page.css");

pub(crate) fn results_page(results: &Results) -> String {
    let timed = results.rows.iter().any(|row| row.speedup.is_some());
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
                @if !results.means.is_empty() { h2 { "Geometric means" } (table(means_table(results), &[])) }
                h2 { @if timed { "Speed-up over the untouched kernel" } @else { "Resident warps, as a multiple of the untouched kernel's" } }
                (legend(results))
                (bars(results, timed))
                @if timed {
                    h2 { "Time against occupancy" }
                    div.plots { @for (title, rows) in by_launch(results) { (scatter(&title, &rows, time_unit(results))) } }
                }
                h2 { "Runs" }
                (table(overview(results), &results.rows))
                h2 { "Versions and settings" }
                table { @for (key, value) in &results.settings { tr { th.word { (key) } td.word { (value) } } } }
                details { summary { "The manifest" } pre { (results.manifest) } }
            }
        }
    };
    page.into_string()
}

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

/// `runs`, if given, has each row's notes.
fn table((header, rows, words): (Vec<String>, Vec<Vec<String>>, usize), runs: &[Row]) -> Markup {
    html! {
        table {
            tr { @for (index, name) in header.iter().enumerate() { th.word[index < words] { (name) } } @if !runs.is_empty() { th.word { "notes" } } }
            @for (number, cells) in rows.iter().enumerate() {
                tr.failed[runs.get(number).is_some_and(Row::is_failure)] {
                    @for (index, cell) in cells.iter().enumerate() { td.word[index < words] { (cell) } }
                    @if let Some(row) = runs.get(number) { td.notes { (row.run.notes.join("; ")) } }
                }
            }
        }
    }
}

fn legend(results: &Results) -> Markup {
    let present = Variant::ALL.into_iter().filter(|&variant| results.rows.iter().any(|row| row.run.variant == variant));
    html! { p { @for variant in present { span.(variant.name()).key { "■ " } (variant.name()) " " } } }
}

/// The runs that share an untouched one, which comes first, in the manifest's order.
fn by_launch(results: &Results) -> Vec<(String, Vec<&Row>)> {
    let mut launches: BTreeMap<&str, usize> = BTreeMap::new();
    let groups: Vec<&[Row]> = results.rows.chunk_by(|_, next| next.run.variant != Variant::Untouched).collect();
    groups.iter().for_each(|group| *launches.entry(&group[0].run.kernel).or_default() += 1);
    let title = |row: &Row| match launches[row.run.kernel.as_str()] {
        1 => row.run.kernel.clone(),
        _ => format!("{}, block {} {}", row.run.kernel, row.run.block, row.run.config),
    };
    groups.iter().map(|group| (title(&group[0]), group.iter().collect())).collect()
}

fn warps(row: &Row) -> Option<f64> {
    let figures = row.run.figures.filter(|figures| figures.blocks_per_sm > 0)?;
    let blocks = row.metrics.get("blocks_per_sm").copied().unwrap_or(figures.blocks_per_sm.into());
    Some(blocks * f64::from(figures.warps_per_sm / figures.blocks_per_sm))
}

fn bars(results: &Results, timed: bool) -> Markup {
    const LEFT: f64 = 330.0;
    const WIDTH: f64 = 440.0;
    let mut bars = Vec::new();
    let mut y = 4.0;
    for (title, rows) in by_launch(results) {
        for (index, row) in rows[1..].iter().enumerate() {
            let value =
                if timed { row.speedup } else { warps(row).zip(warps(rows[0])).map(|(after, before)| after / before) };
            bars.push((y, (index == 0).then(|| title.clone()), *row, value));
            y += 16.0;
        }
        y += 8.0;
    }
    let scale = WIDTH / bars.iter().filter_map(|bar| bar.3).fold(1.25, f64::max);
    html! {
        svg role="img" viewBox=(format!("0 0 840 {}", y + 14.0)) width="840" {
            @for (y, title, row, value) in &bars {
                @if let Some(title) = title { text.strong x="0" y=(y + 11.0) { (title) } }
                text x=(LEFT - 6.0) y=(y + 11.0) text-anchor="end" { (row.run.goal) ", " (row.run.variant.name()) }
                @if let Some(value) = value { rect.(row.run.variant.name()) x=(LEFT) y=(y) width=(format!("{:.1}", value * scale)) height="13" {} }
                text x=(format!("{:.1}", LEFT + value.map_or(0.0, |value| value.max(1.0)) * scale + 5.0)) y=(y + 11.0) {
                    @match value { Some(value) => (format!("{value:.2}×")), None => (row.status.name()) }
                }
            }
            line x1=(LEFT + scale) x2=(LEFT + scale) y1="0" y2=(y) {}
            text x=(LEFT + scale) y=(y + 11.0) text-anchor="middle" { "1×" }
        }
    }
}

/// Both axes start at 0.
fn scatter(title: &str, rows: &[&Row], unit: &str) -> Markup {
    let points: Vec<_> = rows
        .iter()
        .filter(|row| row.speedup.is_some())
        .filter_map(|row| Some((warps(row)?, row.time()?, *row)))
        .collect();
    let most_warps = (points.iter().map(|point| point.0).fold(8.0, f64::max) / 8.0).ceil() * 8.0;
    let longest = points.iter().map(|point| point.1).fold(0.0, f64::max);
    let (x, y) = (
        |warps: f64| format!("{:.1}", 62.0 + 190.0 * warps / most_warps),
        |time: f64| format!("{:.1}", 150.0 - 112.0 * time / longest.max(1e-9)),
    );
    html! {
        svg role="img" viewBox="0 0 270 186" width="270" {
            text.strong x="62" y="14" { (title) }
            text x="56" y="26" text-anchor="end" { (unit) }
            line x1="62" x2="62" y1="28" y2="150" {}
            line x1="62" x2="258" y1="150" y2="150" {}
            @for time in [0.0, longest / 2.0, longest] { text x="56" y=(y(time)) dy="4" text-anchor="end" { (format!("{time:.0}")) } }
            @for warps in [0.0, most_warps / 2.0, most_warps] { text x=(x(warps)) y="164" text-anchor="middle" { (warps) } }
            text x="157" y="180" text-anchor="middle" { "warps per SM" }
            @for &(warps, time, row) in points.iter().rev() {
                circle.(row.run.variant.name()) cx=(x(warps)) cy=(y(time)) r="4" { title { (row.run.variant.name()) " " (row.run.goal) ": " (time) } }
            }
        }
    }
}
