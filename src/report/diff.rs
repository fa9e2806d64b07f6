//! `regroom diff`, as text, Markdown and JSON.

use serde_json::{Value, json};

use super::analysis_json::figures_json;
use super::explain_json::place_json;
use super::style::{BETTER, FAINT, STRONG, WORSE, paint};
use super::{SCHEMA, counted, full_name, place, pretty, printable, shortened};
use crate::explain::LineChange;
use crate::pipeline::{Builds, FunctionFigures, Pair};
use crate::target::RegClass;

const MOST_LINES: usize = 6;
/// A comment on a pull request holds 65,536 characters.
const MOST_IN_MARKDOWN: usize = 40;
const BLOCKS: &str = "blocks per SM";
const WAVES: &str = "waves per SIMD";

struct Change {
    figure: String,
    old: Option<u64>,
    new: Option<u64>,
}

impl Change {
    fn by(&self) -> Option<i128> {
        Some(i128::from(self.new?) - i128::from(self.old?))
    }

    fn is_worse(&self) -> bool {
        self.by().is_some_and(|by| (by < 0) == (self.figure.starts_with(BLOCKS) || self.figure == WAVES))
    }

    fn cells(&self) -> [String; 3] {
        let [old, new] = [self.old, self.new].map(|side| side.map_or("-".into(), |figure| figure.to_string()));
        [old, new, self.by().map(|by| format!("{by:+}")).unwrap_or_default()]
    }
}

/// The same names in the same order for every function.
fn figures(function: &FunctionFigures) -> Vec<(String, Option<u64>)> {
    let residency = function.residency.as_ref();
    let (allocation, resident) = (function.allocation.unwrap_or_default(), residency.map(|found| found.resident));
    let blocks = |estimated| {
        resident
            .filter(|_| function.allocation.is_none() && residency.is_some_and(|found| found.is_estimate == estimated))
    };
    let with_callees = (function.depth.units > function.peak.units()).then_some(function.depth.units);
    let counts = [
        ("peak", Some(function.peak.units())),
        ("peak with callees", with_callees),
        ("live SGPRs", Some(function.highest.count(RegClass::Sgpr))),
        ("VGPRs", allocation.vgprs),
        ("AGPRs", allocation.agprs),
        ("SGPRs", allocation.sgprs),
        ("scratch bytes", allocation.scratch),
        (WAVES, resident.filter(|_| function.allocation.is_some())),
        ("physical registers", function.ptxas.map(|ptxas| ptxas.registers)),
        ("spill bytes", function.ptxas.map(|ptxas| ptxas.spill_stores + ptxas.spill_loads)),
        ("stack bytes", function.ptxas.map(|ptxas| ptxas.stack_frame)),
        (BLOCKS, blocks(false)),
        (&format!("{BLOCKS} (estimated)"), blocks(true)),
    ];
    let mut figures: Vec<_> = counts.map(|(name, count)| (name.to_owned(), count.map(u64::from))).into();
    figures.push(("shared bytes".into(), function.static_shared));
    let emitted = |class| function.counts.emitted.get(&class).copied().unwrap_or(0).into();
    figures.extend(RegClass::ALL.map(|class| (format!("virtual {}", class.name()), Some(emitted(class)))));
    figures
}

fn changes(pair: &Pair<'_>) -> Vec<Change> {
    let [old, new] = [pair.old, pair.new].map(|side| side.map(figures));
    let names = old.iter().chain(&new).next().into_iter().flatten().map(|(name, _)| name.clone());
    let side = |side: &Option<Vec<(String, Option<u64>)>>, index: usize| side.as_ref()?[index].1;
    let all =
        names.enumerate().map(|(index, figure)| Change { figure, old: side(&old, index), new: side(&new, index) });
    all.filter(|change| change.old.unwrap_or(0) != change.new.unwrap_or(0)).collect()
}

fn status(pair: &Pair<'_>) -> &'static str {
    match (pair.old, pair.new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ if changes(pair).is_empty() => "unchanged",
        _ => "changed",
    }
}

fn summary(pairs: &[Pair<'_>]) -> String {
    let count = |wanted| pairs.iter().filter(|pair| status(pair) == wanted).count();
    let parts = ["changed", "added", "removed", "unchanged"].map(|status| (count(status), status));
    let parts: Vec<String> =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, status)| format!("{count} {status}")).collect();
    format!("{}: {}.", counted(pairs.len() as u32, "function"), parts.join(", "))
}

/// The old build's lines are not quoted: the file at hand is most likely the new one.
fn quote<'a>(builds: &'a Builds, line: &LineChange) -> Option<&'a str> {
    builds.new.sources.quote(line.frames.first().filter(|_| line.new_units > 0)?)
}

fn line_name(line: &LineChange) -> String {
    match &line.frames[..] {
        [] => format!("{} (no source line)", printable(&line.operation)),
        frames if line.new_units == 0 => format!("{} (old)", place(frames)),
        frames => place(frames),
    }
}

fn growth(line: &LineChange) -> i64 {
    i64::from(line.new_units) - i64::from(line.old_units)
}

pub(crate) fn diff_text(builds: &Builds) -> String {
    let (pairs, mut text) = (builds.pairs(), String::new());
    for pair in pairs.iter().filter(|pair| status(pair) != "unchanged") {
        text += &format!("{} ({})\n", paint(STRONG, full_name(pair.name)), status(pair));
        for change in changes(pair) {
            let [old, new, by] = change.cells();
            let by = if by.is_empty() {
                by
            } else {
                paint(if change.is_worse() { WORSE } else { BETTER }, format!("  {by}"))
            };
            text += &format!("  {:26}{old:>7} → {new:>7}{by}\n", change.figure);
        }
        text += if pair.lines.is_empty() { "" } else { "  units at the peak, by the line that defines them:\n" };
        for line in pair.lines.iter().take(MOST_LINES) {
            let by = paint(if growth(line) > 0 { WORSE } else { BETTER }, format!("{:+6}", growth(line)));
            text += &format!("  {by}  {}: {} → {}\n", line_name(line), line.old_units, line.new_units);
            text.extend(
                quote(builds, line).map(|quote| format!("          {}\n", paint(FAINT, shortened(quote, 100)))),
            );
        }
        text.push('\n');
    }
    text + &summary(&pairs) + "\n"
}

/// Text that Markdown leaves as it is, also in a table.
fn code(text: &str) -> String {
    let text = shortened(text, 160).replace('|', "\\|");
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

pub(crate) fn diff_markdown(builds: &Builds) -> String {
    let pairs = builds.pairs();
    let mut text =
        format!("### Registers: {} → {}\n\n{}\n", code(&builds.old.input), code(&builds.new.input), summary(&pairs));
    let differing: Vec<_> = pairs.iter().filter(|pair| status(pair) != "unchanged").collect();
    for pair in differing.iter().take(MOST_IN_MARKDOWN) {
        text += &format!(
            "\n#### {} ({})\n\n| | old | new | change |\n|---|--:|--:|--:|\n",
            code(&full_name(pair.name)),
            status(pair)
        );
        for change in changes(pair) {
            let [old, new, by] = change.cells();
            let by = if change.is_worse() { format!("**{by}**") } else { by };
            text += &format!("| {} | {old} | {new} | {by} |\n", change.figure);
        }
        text +=
            if pair.lines.is_empty() { "" } else { "\n| units at the peak | defined at | source |\n|--:|---|---|\n" };
        for line in pair.lines.iter().take(MOST_LINES) {
            let quote = quote(builds, line).filter(|quote| !quote.is_empty()).map(code).unwrap_or_default();
            text += &format!("| {:+} | {} | {quote} |\n", growth(line), code(&line_name(line)));
        }
    }
    match differing.len().saturating_sub(MOST_IN_MARKDOWN) {
        0 => text,
        more => text + &format!("\n… and {more} more.\n"),
    }
}

pub(crate) fn diff_json(builds: &Builds) -> String {
    let line = |line: &LineChange| {
        let mut json = place_json(&line.frames, (line.new_units > 0).then_some(&builds.new.sources));
        json["operation"] = line.operation.clone().into();
        json["old_units"] = line.old_units.into();
        json["new_units"] = line.new_units.into();
        json
    };
    let function = |pair: &Pair<'_>| {
        let lines: Value = pair.lines.iter().map(line).collect();
        let [old, new] =
            [pair.old, pair.new].map(|side| side.map(|function| figures_json(function, builds.new.target)));
        json!({"name": pair.name, "status": status(pair), "old": old, "new": new, "lines": lines})
    };
    let functions: Value = builds.pairs().iter().map(function).collect();
    pretty(&json!({"schema": SCHEMA, "old": builds.old.input, "new": builds.new.input, "functions": functions}))
}
