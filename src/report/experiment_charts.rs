//! The charts of an experiment's page, as SVG. Lengths are in pixels, and `y` grows downwards.

use maud::{Markup, html};

use super::experiment::time_unit;
use crate::experiment::{Results, Row, Variant};

/// The runs of one kernel with one block and one config.
struct Launch<'a> {
    title: String,
    /// The untouched kernel's run, and then those that are compared with it.
    rows: &'a [Row],
}

/// Splits the runs into launches, in the manifest's order. Each starts at an untouched run.
fn launches(results: &Results) -> Vec<Launch<'_>> {
    let groups: Vec<&[Row]> = results.rows.chunk_by(|_, next| next.run.variant != Variant::Untouched).collect();

    let mut launches = Vec::new();
    for &rows in &groups {
        let run = &rows[0].run;
        let launches_of_kernel = groups.iter().filter(|other| other[0].run.kernel == run.kernel).count();
        let title = match launches_of_kernel {
            1 => run.kernel.clone(),
            _ => format!("{}, block {} {}", run.kernel, run.block, run.config),
        };
        launches.push(Launch { title, rows });
    }
    launches
}

/// Returns a run's warps per SM, from the blocks that the runner saw if it says.
fn resident_warps(row: &Row) -> Option<f64> {
    let figures = row.run.figures?;
    let warps_per_block = figures.warps_per_sm.checked_div(figures.blocks_per_sm)?;
    let blocks = row.metrics.get("blocks_per_sm").copied().unwrap_or(figures.blocks_per_sm.into());
    Some(blocks * f64::from(warps_per_block))
}

/// Returns the key to the variants' colours.
pub(super) fn legend(results: &Results) -> Markup {
    html! {
        p {
            @for variant in Variant::ALL {
                @if results.rows.iter().any(|row| row.run.variant == variant) {
                    span.(variant.name()).key { "■ " } (variant.name()) " "
                }
            }
        }
    }
}

/// The bars start here, and their labels end just before.
const BARS_LEFT: f64 = 330.0;
const LONGEST_BAR: f64 = 440.0;
/// The axis reaches at least this ratio, so that the line at 1× is never at its end.
const SHORTEST_AXIS: f64 = 1.25;
const BAR_PITCH: f64 = 16.0;
const GAP_BETWEEN_LAUNCHES: f64 = 8.0;
/// Text sits this far below the top of its bar.
const BASELINE: f64 = 11.0;

struct Bar<'a> {
    top: f64,
    /// The launch's title, which only its first bar has.
    title: Option<&'a str>,
    row: &'a Row,
    /// The run's figure as a multiple of the untouched kernel's, if it has one.
    ratio: Option<f64>,
}

/// Draws a bar for each variant: its speed-up if the runs were timed, and else its gain in resident warps.
pub(super) fn bar_chart(results: &Results, is_timed: bool) -> Markup {
    let launches = launches(results);
    let mut bars = Vec::new();
    let mut y = 4.0;
    for launch in &launches {
        let untouched = &launch.rows[0];
        let mut title = Some(launch.title.as_str());
        for row in &launch.rows[1..] {
            let ratio = if is_timed { row.speedup } else { warps_ratio(row, untouched) };
            bars.push(Bar { top: y, title: title.take(), row, ratio });
            y += BAR_PITCH;
        }
        y += GAP_BETWEEN_LAUNCHES;
    }

    let highest_ratio = bars.iter().filter_map(|bar| bar.ratio).fold(SHORTEST_AXIS, f64::max);
    let scale = LONGEST_BAR / highest_ratio;
    let x_of_one = BARS_LEFT + scale;
    html! {
        svg role="img" viewBox=(format!("0 0 840 {}", y + 14.0)) width="840" {
            @for bar in &bars { (draw_bar(bar, scale)) }
            line x1=(x_of_one) x2=(x_of_one) y1="0" y2=(y) {}
            text x=(x_of_one) y=(y + BASELINE) text-anchor="middle" { "1×" }
        }
    }
}

fn warps_ratio(row: &Row, untouched: &Row) -> Option<f64> {
    Some(resident_warps(row)? / resident_warps(untouched)?)
}

/// Draws one bar with its labels. `scale` is the length of a ratio of 1.
fn draw_bar(bar: &Bar<'_>, scale: f64) -> Markup {
    let run = &bar.row.run;
    let baseline = bar.top + BASELINE;

    // A short bar's figure stands beyond the line at 1×, which would cross it otherwise.
    let (label, label_offset) = match bar.ratio {
        Some(ratio) => (format!("{ratio:.2}×"), ratio.max(1.0) * scale),
        None => (bar.row.status.name().to_owned(), 0.0),
    };
    html! {
        @if let Some(title) = bar.title {
            text.strong x="0" y=(baseline) { (title) }
        }
        text x=(BARS_LEFT - 6.0) y=(baseline) text-anchor="end" { (run.goal) ", " (run.variant.name()) }
        @if let Some(ratio) = bar.ratio {
            rect.(run.variant.name()) x=(BARS_LEFT) y=(bar.top) width=(format!("{:.1}", ratio * scale)) height="13" {}
        }
        text x=(format!("{:.1}", BARS_LEFT + label_offset + 5.0)) y=(baseline) { (label) }
    }
}

const PLOT_LEFT: f64 = 62.0;
const PLOT_BOTTOM: f64 = 150.0;
const PLOT_WIDTH: f64 = 190.0;
const PLOT_HEIGHT: f64 = 112.0;
/// The axis of warps ends at a multiple of this.
const WARPS_STEP: f64 = 8.0;

struct Point<'a> {
    warps: f64,
    time: f64,
    row: &'a Row,
}

/// Draws a plot of time against resident warps for each launch.
pub(super) fn scatter_plots(results: &Results) -> Markup {
    html! {
        div.plots {
            @for launch in launches(results) { (scatter_plot(&launch, time_unit(results))) }
        }
    }
}

/// Draws the runs of one launch that have a speed-up. Both axes start at 0.
fn scatter_plot(launch: &Launch<'_>, time_unit: &str) -> Markup {
    let mut points = Vec::new();
    for row in launch.rows {
        if row.speedup.is_some()
            && let Some(warps) = resident_warps(row)
            && let Some(time) = row.time()
        {
            points.push(Point { warps, time, row });
        }
    }

    let most_warps = points.iter().map(|point| point.warps).fold(WARPS_STEP, f64::max);
    let most_warps = (most_warps / WARPS_STEP).ceil() * WARPS_STEP;
    let longest = points.iter().map(|point| point.time).fold(0.0, f64::max);
    let x = |warps: f64| format!("{:.1}", PLOT_LEFT + PLOT_WIDTH * warps / most_warps);
    let y = |time: f64| format!("{:.1}", PLOT_BOTTOM - PLOT_HEIGHT * time / longest.max(1e-9));

    html! {
        svg role="img" viewBox="0 0 270 186" width="270" {
            text.strong x=(PLOT_LEFT) y="14" { (launch.title) }
            text x="56" y="26" text-anchor="end" { (time_unit) }
            line x1=(PLOT_LEFT) x2=(PLOT_LEFT) y1="28" y2=(PLOT_BOTTOM) {}
            line x1=(PLOT_LEFT) x2="258" y1=(PLOT_BOTTOM) y2=(PLOT_BOTTOM) {}
            @for time in [0.0, longest / 2.0, longest] {
                text x="56" y=(y(time)) dy="4" text-anchor="end" { (format!("{time:.0}")) }
            }
            @for warps in [0.0, most_warps / 2.0, most_warps] {
                text x=(x(warps)) y="164" text-anchor="middle" { (warps) }
            }
            text x="157" y="180" text-anchor="middle" { "warps per SM" }

            // The untouched kernel is drawn last, so that no other point hides it.
            @for point in points.iter().rev() {
                @let run = &point.row.run;
                circle.(run.variant.name()) cx=(x(point.warps)) cy=(y(point.time)) r="4" {
                    title { (run.variant.name()) " " (run.goal) ": " (point.time) }
                }
            }
        }
    }
}
