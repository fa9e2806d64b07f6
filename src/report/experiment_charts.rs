//! An experiment's plots, as SVG. Lengths are in pixels, and `y` grows downwards.
//!
//! Each plot has its own key and the titles of its axes, and needs no style sheet, so it can go into a paper as it is.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use maud::{Markup, html};

use super::experiment::time_unit;
use super::text::printable;
use crate::experiment::{Results, Row, Run, RunnerKind, Status, Variant};

pub(crate) struct Plot {
    /// Where it is written, under the experiment's folder.
    pub file: String,
    pub(super) svg: Markup,
}

impl Plot {
    /// Returns the plot as a document of its own.
    pub fn document(&self) -> String {
        self.svg.0.replacen("<svg", r#"<svg xmlns="http://www.w3.org/2000/svg""#, 1) + "\n"
    }
}

pub(super) struct Plots {
    pub bars: Plot,
    pub occupancy: Vec<Plot>,
    pub configs: Vec<Plot>,
}

impl Plots {
    pub fn of(results: &Results) -> Self {
        let groups = run_groups(results);
        let painter = Painter::new(results);
        let is_timed = is_timed(results);
        let bars = plot(if is_timed { "speed-up" } else { "warps" }, painter.bar_chart(&groups, is_timed));

        let mut occupancy = Vec::new();
        for (number, group) in groups.iter().filter(|group| group.fastest().is_some()).enumerate() {
            let name = format!("occupancy-{}-{}", number + 1, group.title);
            occupancy.push(plot(&name, painter.against_occupancy(group)));
        }

        let mut configs = Vec::new();
        let differ_only_in_config = |one: &RunGroup<'_>, other: &RunGroup<'_>| {
            (&one.run().kernel, &one.run().block) == (&other.run().kernel, &other.run().block)
        };
        for on_configs in groups.chunk_by(differ_only_in_config) {
            let timed: Vec<&RunGroup<'_>> = on_configs.iter().filter(|group| group.fastest().is_some()).collect();
            if timed.len() > 1 {
                let name = format!("configs-{}-{}", configs.len() + 1, on_configs[0].run().kernel);
                configs.push(plot(&name, painter.against_configs(&timed)));
            }
        }
        Self { bars, occupancy, configs }
    }
}

pub(crate) fn results_plots(results: &Results) -> Vec<Plot> {
    let Plots { bars, occupancy, configs } = Plots::of(results);
    [bars].into_iter().chain(occupancy).chain(configs).collect()
}

fn plot(name: &str, svg: Markup) -> Plot {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").chars().take(80).collect();
    Plot { file: format!("plots/{stem}.svg"), svg }
}

pub(super) fn is_timed(results: &Results) -> bool {
    results.rows.iter().any(|row| row.speedup.is_some())
}

/// The runs of one kernel with one block and one config.
pub(super) struct RunGroup<'a> {
    pub title: String,
    is_static: bool,
    /// The untouched kernel's run, and then those that are compared with it.
    pub rows: &'a [Row],
}

impl<'a> RunGroup<'a> {
    fn run(&self) -> &'a Run {
        &self.rows[0].run
    }

    /// Returns the run to mark: the fastest, or under the static runner the one with the best figures.
    pub fn best(&self) -> Option<&'a Row> {
        if !self.is_static {
            return self.fastest();
        }
        let merit = |row: &Row| {
            let figures = row.run.figures.filter(|_| row.status == Status::Ok)?;
            // Of runs that are otherwise alike, no change is the best, and then the one that regroom would ship.
            let preference = [Variant::Untouched, Variant::Best].map(|variant| row.run.variant == variant);
            let local = figures.local_bytes.or(figures.spill_bytes);
            Some((figures.warps_per_sm, Reverse(local), preference, Reverse(figures.static_shared)))
        };
        self.rows.iter().filter(|row| merit(row).is_some()).min_by_key(|row| Reverse(merit(row)))
    }

    /// Returns the first run with the highest speed-up, which is the untouched kernel if nothing beats it.
    fn fastest(&self) -> Option<&'a Row> {
        let timed = self.rows.iter().filter(|row| row.speedup.is_some());
        timed.reduce(|best, row| if row.speedup > best.speedup { row } else { best })
    }
}

/// Splits the runs into groups, in the manifest's order. Each starts at an untouched run.
pub(super) fn run_groups(results: &Results) -> Vec<RunGroup<'_>> {
    let chunks: Vec<&[Row]> = results.rows.chunk_by(|_, next| next.run.variant != Variant::Untouched).collect();

    let mut groups = Vec::new();
    for &rows in &chunks {
        let run = &rows[0].run;
        let of_kernel = || chunks.iter().map(|other| &other[0].run).filter(|other| other.kernel == run.kernel);
        let mut title = run.kernel.clone();
        if of_kernel().any(|other| other.block != run.block) {
            title += &format!(", block {}", run.block);
        }
        if of_kernel().any(|other| other.config != run.config) {
            title += &format!(", {}", run.config);
        }
        groups.push(RunGroup { title: printable(&title), is_static: results.runner == RunnerKind::Static, rows });
    }
    groups
}

pub(super) fn first_of_each_variant<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Run> {
    let mut seen = BTreeSet::new();
    rows.into_iter().map(|row| &row.run).filter(|run| seen.insert(run.variant_name())).collect()
}

/// Returns a run's warps per SM, from the blocks that the runner saw if it says.
fn resident_warps(row: &Row) -> Option<f64> {
    let figures = row.run.figures?;
    let warps_per_block = figures.warps_per_sm.checked_div(figures.blocks_per_sm)?;
    let blocks = row.metrics.get("blocks_per_sm").copied().unwrap_or(figures.blocks_per_sm.into());
    Some(blocks * f64::from(warps_per_block))
}

pub(super) fn label_of(run: &Run) -> String {
    let separator = if run.goal.is_empty() { "" } else { ", " };
    printable(&format!("{}{separator}{}", run.goal, run.variant_name()))
}

/// Okabe and Ito's colours and then Tol's, which stay apart under colour blindness. The first six are those of
/// [`Variant::ALL`].
const COLOURS: [&str; 10] =
    ["#888888", "#0072b2", "#e69f00", "#cc79a7", "#009e73", "#d55e00", "#56b4e9", "#882255", "#999933", "#44aa99"];
/// Few letters of the plots' font are wider than this, on average.
const LETTER: f64 = 6.6;
const LINE: f64 = 16.0;

fn width_of<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> f64 {
    LETTER * texts.into_iter().map(|text| text.as_ref().chars().count()).max().unwrap_or(0) as f64
}

fn canvas(width: f64, height: f64, description: &str, contents: &Markup) -> Markup {
    let (width, height) = (width.ceil(), height.ceil());
    html! {
        svg role="img" aria-label=(description) viewBox=(format!("0 0 {width} {height}")) width=(width) height=(height)
            font-family="Helvetica, Arial, sans-serif" font-size="11" fill="currentColor" { (contents) }
    }
}

/// An axis from 0, with ticks at round numbers.
struct Axis {
    step: f64,
    steps: u32,
    length: f64,
}

impl Axis {
    fn up_to(highest: f64, length: f64) -> Self {
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let power = 10_f64.powf((highest / 5.0).log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power * 5.0 >= highest).unwrap_or(10.0);
        Self { step, steps: (highest / step).ceil() as u32, length }
    }

    fn place(&self, value: f64) -> f64 {
        (10.0 * self.length * value / (self.step * f64::from(self.steps))).round() / 10.0
    }

    /// Returns the place and the label of each tick.
    fn ticks(&self) -> Vec<(f64, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let values = (0..=self.steps).map(|index| self.step * f64::from(index));
        values.map(|value| (self.place(value), format!("{value:.decimals$}"))).collect()
    }
}

const PLOT_LEFT: f64 = 76.0;
const PLOT_BOTTOM: f64 = 170.0;
const PLOT_WIDTH: f64 = 220.0;
const PLOT_HEIGHT: f64 = 140.0;

pub(super) struct Painter<'a> {
    time_unit: &'static str,
    own_variants: Vec<&'a str>,
}

impl<'a> Painter<'a> {
    pub fn new(results: &'a Results) -> Self {
        let runs = first_of_each_variant(&results.rows);
        let own_variants = runs.iter().filter_map(|run| run.own_name.as_deref()).collect();
        Self { time_unit: time_unit(results), own_variants }
    }

    pub fn colour(&self, run: &Run) -> &'static str {
        let (ours, others) = COLOURS.split_at(Variant::ALL.len());
        match self.own_variants.iter().position(|&name| name == run.variant_name()) {
            Some(index) => others[index % others.len()],
            None => ours[Variant::ALL.iter().position(|&variant| variant == run.variant).unwrap_or(0)],
        }
    }

    /// Draws a bar for each variant: its speed-up if the runs were timed, and else its gain in resident warps.
    fn bar_chart(&self, groups: &[RunGroup<'_>], is_timed: bool) -> Markup {
        let ratio_of = |group: &RunGroup<'_>, row: &Row| match is_timed {
            true => row.speedup,
            false => Some(resident_warps(row)? / resident_warps(&group.rows[0])?),
        };
        let all_rows = || groups.iter().flat_map(|group| group.rows.iter().map(move |row| (group, row)));
        // The title is centred on the axis, and wider than it.
        let left = width_of(all_rows().map(|(_, row)| label_of(&row.run))).max(40.0) + 16.0;
        // The axis goes beyond 1, so that the line there is never at its end.
        let axis =
            Axis::up_to(all_rows().filter_map(|(group, row)| ratio_of(group, row)).fold(1.2, f64::max), PLOT_WIDTH);
        let one = left + axis.place(1.0);

        let mut y = 0.0;
        let mut parts = Vec::new();
        for group in groups {
            y += LINE + 4.0;
            parts.push(html! { text x="0" y=(y - 4.0) font-weight="bold" { (group.title) } });
            let top = y;
            // The untouched kernel is the line at 1, unless there is something to say of it.
            for row in group.rows.iter().filter(|row| row.run.variant != Variant::Untouched || row.status != Status::Ok)
            {
                let ratio = ratio_of(group, row);
                let star = if group.best().is_some_and(|best| std::ptr::eq(best, row)) { " *" } else { "" };
                parts.push(html! {
                    text x=(left - 6.0) y=(y + 11.0) text-anchor="end" { (label_of(&row.run)) }
                    @if let Some(ratio) = ratio {
                        rect x=(left) y=(y + 1.0) width=(axis.place(ratio)) height="13" fill=(self.colour(&row.run)) {}
                        // A short bar's figure stands beyond the line at 1, which would cross it otherwise.
                        text x=(left + axis.place(ratio.max(1.0)) + 5.0) y=(y + 11.0) { (format!("{ratio:.2}×{star}")) }
                    } @else {
                        text x=(left + 4.0) y=(y + 11.0) fill=[row.is_failure().then_some("#d33")] { (row.status.name()) }
                    }
                });
                y += LINE;
            }
            parts
                .push(html! { line x1=(one) x2=(one) y1=(top) y2=(y) stroke="currentColor" stroke-dasharray="3 2" {} });
        }

        let title = if is_timed {
            "Speed-up over the untouched kernel (* fastest)"
        } else {
            "Resident warps over the untouched kernel's (* best)"
        };
        let contents = html! {
            @for part in &parts { (part) }
            (x_axis(left, y + 6.0, axis.length, &axis.ticks(), title))
        };
        let width = (left + axis.length + 56.0).max(width_of(groups.iter().map(|group| &group.title)));
        canvas(width, y + 44.0, title, &contents)
    }

    /// Draws the runs of one group that have a speed-up, as their time against their resident warps.
    fn against_occupancy(&self, group: &RunGroup<'_>) -> Markup {
        let timed = group.rows.iter().filter(|row| row.speedup.is_some());
        let points: Vec<(f64, &Row)> = timed.filter_map(|row| Some((resident_warps(row)?, row))).collect();
        let warps = Axis::up_to(points.iter().map(|point| point.0).fold(0.0, f64::max), PLOT_WIDTH);
        let points: Vec<(f64, &Row)> = points.into_iter().map(|(value, row)| (warps.place(value), row)).collect();
        self.times(&group.title, &points, &warps.ticks(), "warps per SM", &[])
    }

    /// Draws one kernel's times on each config. The configs' names are long, so they are numbered and listed below.
    fn against_configs(&self, groups: &[&RunGroup<'_>]) -> Markup {
        let mut points = Vec::new();
        let mut ticks = Vec::new();
        let mut names = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let x = (PLOT_WIDTH * (index as f64 + 0.5) / groups.len() as f64).round();
            points.extend(group.rows.iter().filter(|row| row.speedup.is_some()).map(|row| (x, row)));
            ticks.push((x, (index + 1).to_string()));
            names.push(printable(&format!("{}: {}", index + 1, group.run().config)));
        }
        let run = groups[0].run();
        self.times(&printable(&format!("{}, block {}", run.kernel, run.block)), &points, &ticks, "config", &names)
    }

    /// Draws each run's time at its place along the x axis. A line joins the runs of one variant at one goal.
    fn times(
        &self,
        title: &str,
        points: &[(f64, &Row)],
        ticks: &[(f64, String)],
        x_title: &str,
        remarks: &[String],
    ) -> Markup {
        let time = |row: &Row| row.time().unwrap_or(0.0);
        let axis = Axis::up_to(points.iter().map(|(_, row)| time(row)).fold(0.0, f64::max), PLOT_HEIGHT);
        let at =
            |&(x, row): &(f64, &Row)| (PLOT_LEFT + x, ((PLOT_BOTTOM - axis.place(time(row))) * 10.0).round() / 10.0);

        let mut series: Vec<(&Run, Vec<String>)> = Vec::new();
        for point @ (_, Row { run, .. }) in points {
            let (x, y) = at(point);
            match series.iter_mut().find(|(first, _)| label_of(first) == label_of(run)) {
                Some((_, corners)) => corners.push(format!("{x},{y}")),
                None => series.push((run, vec![format!("{x},{y}")])),
            }
        }

        let key = first_of_each_variant(points.iter().map(|&(_, row)| row));
        let below = |line: usize| PLOT_BOTTOM + 52.0 + LINE * line as f64;
        let contents = html! {
            text x="0" y="14" font-weight="bold" { (title) }
            line x1=(PLOT_LEFT) x2=(PLOT_LEFT) y1=(PLOT_BOTTOM - PLOT_HEIGHT) y2=(PLOT_BOTTOM) stroke="currentColor" {}
            @for (place, label) in axis.ticks() {
                @let y = PLOT_BOTTOM - place;
                line x1=(PLOT_LEFT - 4.0) x2=(PLOT_LEFT) y1=(y) y2=(y) stroke="currentColor" {}
                text x=(PLOT_LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (label) }
            }
            text transform=(format!("translate(11 {}) rotate(-90)", PLOT_BOTTOM - PLOT_HEIGHT / 2.0)) text-anchor="middle" { (self.time_unit) }
            (x_axis(PLOT_LEFT, PLOT_BOTTOM, PLOT_WIDTH, ticks, x_title))

            @for (run, corners) in series.iter().filter(|(_, corners)| corners.len() > 1) {
                polyline points=(corners.join(" ")) fill="none" stroke=(self.colour(run)) {}
            }
            // The untouched kernel is drawn last, so that no other point hides it.
            @for point @ (_, row) in points.iter().rev() {
                circle cx=(at(point).0) cy=(at(point).1) r="4" fill=(self.colour(&row.run)) {
                    title { (label_of(&row.run)) ": " (time(row)) }
                }
            }
            @for (line, run) in key.iter().enumerate() {
                rect x="0" y=(below(line) - 9.0) width="10" height="10" fill=(self.colour(run)) {}
                text x="15" y=(below(line)) { (printable(run.variant_name())) }
            }
            @for (line, remark) in remarks.iter().enumerate() {
                text x="0" y=(below(key.len() + line)) { (remark) }
            }
        };
        let texts = remarks.iter().map(String::as_str).chain([title]).chain(key.iter().map(|run| run.variant_name()));
        let width = (PLOT_LEFT + PLOT_WIDTH).max(width_of(texts)) + 16.0;
        canvas(
            width,
            below(key.len() + remarks.len()) - 8.0,
            &format!("{title}: {} against {x_title}", self.time_unit),
            &contents,
        )
    }
}

fn x_axis(left: f64, y: f64, length: f64, ticks: &[(f64, String)], title: &str) -> Markup {
    html! {
        line x1=(left) x2=(left + length) y1=(y) y2=(y) stroke="currentColor" {}
        @for (place, label) in ticks {
            line x1=(left + place) x2=(left + place) y1=(y) y2=(y + 4.0) stroke="currentColor" {}
            text x=(left + place) y=(y + 15.0) text-anchor="middle" { (label) }
        }
        text x=(left + length / 2.0) y=(y + 31.0) text-anchor="middle" { (title) }
    }
}
