//! The report of `regroom diff`, as text and as Markdown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::changes::{Status, changes};
use super::machine::values_kind;
use super::names::{line_of, own_place, place};
use super::short_names::ShortNames;
use super::text::{BETTER, FAINT, STRONG, WORSE, counted, or_dash, paint, printable, shortened};
use crate::explain::{LineChange, PeakChange, Registers, SpillsKnown, ValueChange, own_frame};
use crate::inspect::contrast;
use crate::judge::{Builds, Pair};
use crate::toolchain::INSTALL_TOOLS;

/// Text and Markdown name at most this many source lines for a function.
const MOST_LINES: usize = 6;
/// Markdown stops after this many functions, since a comment on a pull request holds 65,536 characters.
const MOST_FUNCTIONS_IN_MARKDOWN: usize = 40;
const WIDEST_QUOTE: usize = 100;
const WIDEST_CODE_SPAN: usize = 160;

pub(crate) fn diff_text(builds: &Builds) -> String {
    let pairs = builds.pairs();
    let names = ShortNames::of(pairs.iter().map(|pair| pair.name));
    let mut text = String::new();
    for pair in differing(&pairs) {
        text += &function_text(builds, pair, &pairs, &names);
        text.push('\n');
    }
    text += &(summary(&pairs) + "\n");
    if builds.new.lacks_disassembler {
        text += &format!("To tell why the physical registers differ takes nvdisasm: {INSTALL_TOOLS}.\n");
    }
    text
}

fn function_text(builds: &Builds, pair: &Pair<'_>, all: &[Pair<'_>], names: &ShortNames<'_>) -> String {
    let mut text = format!("{} ({})\n", paint(STRONG, title(pair, names)), status_text(builds, pair));
    for (lead, description) in specializations(pair, all) {
        text += &format!("  {}\n", paint(FAINT, format!("{lead} {}", printable(&description))));
    }
    for change in changes(pair) {
        text += &format!("  {:26}{:>7} → {:>7}", change.figure, or_dash(change.old), or_dash(change.new));
        if let Some(growth) = change.growth() {
            let style = if change.is_worse() { WORSE } else { BETTER };
            text += &paint(style, format!("  {growth:+}"));
        }
        text.push('\n');
    }

    for (line, [old, new]) in spill_changes(pair).into_iter().take(MOST_LINES) {
        text += &format!("  {:26}{old:>7} → {new:>7}  {line}\n", "spill bytes at");
    }

    if let Some(peak) = &pair.peak {
        text += &format!("  {}\n", peak_sentence(peak));
        text += &shares_text("live physical registers, by what they hold:", &value_shares(builds, peak));
    }
    text + &shares_text("units at the peak, by the line that defines them:", &line_shares(builds, pair))
}

/// A line, or a kind of values, that takes more or less of a peak.
struct Share<'a> {
    name: String,
    old: u32,
    new: u32,
    quote: Option<&'a str>,
}

impl Share<'_> {
    fn growth(&self) -> i64 {
        i64::from(self.new) - i64::from(self.old)
    }
}

fn line_shares<'a>(builds: &'a Builds, pair: &Pair<'_>) -> Vec<Share<'a>> {
    let share = |line: &LineChange| Share {
        name: line_name(line),
        old: line.old_units,
        new: line.new_units,
        quote: quote(builds, line),
    };
    pair.lines.iter().take(MOST_LINES).map(share).collect()
}

/// The shares add up to the change of the peak, so the last may stand for several.
fn value_shares<'a>(builds: &'a Builds, peak: &PeakChange<'_>) -> Vec<Share<'a>> {
    let mut shares = Vec::new();
    for ValueChange { made, old_registers, new_registers } in peak.values.iter().take(MOST_LINES) {
        let mut share = Share { name: values_kind(made), old: *old_registers, new: *new_registers, quote: None };
        if let Some(location) = &made.location {
            share.name += &format!(" at {}", own_place(&location.frames));
            if share.new == 0 {
                share.name += " (old)";
            } else {
                share.quote = own_frame(&location.frames).and_then(|frame| builds.new.sources.quote(frame));
            }
        }
        shares.push(share);
    }
    if let Some(hidden) = peak.values.get(MOST_LINES..).filter(|hidden| !hidden.is_empty()) {
        shares.push(Share {
            name: format!("from {}", counted(hidden.len() as u32, "more place")),
            old: hidden.iter().map(|value| value.old_registers).sum(),
            new: hidden.iter().map(|value| value.new_registers).sum(),
            quote: None,
        });
    }
    shares
}

/// Says where the machine code has its peaks, and whether those explain nothing.
fn peak_sentence(peak: &PeakChange<'_>) -> String {
    let [old, new] = [peak.old, peak.new].map(|registers: &Registers| &registers.steps[registers.peak]);
    let [before, now] = [old, new].map(|step| match &step.location {
        Some(location) => own_place(&location.frames),
        None => format!("{:#x}", step.offset),
    });
    let mut text = format!("the machine code has its peak at {now}");
    if !peak.is_on_same_line {
        text += &format!(", and had it at {before}");
    }
    if old.live == new.live {
        text += &format!(
            "; {} registers are live there in both builds, and ptxas has only placed them otherwise",
            new.live
        );
    }
    text
}

fn shares_text(heading: &str, shares: &[Share<'_>]) -> String {
    let mut text = if shares.is_empty() { String::new() } else { format!("  {heading}\n") };
    for share in shares {
        let growth = paint(if share.growth() > 0 { WORSE } else { BETTER }, format!("{:+6}", share.growth()));
        text += &format!("  {growth}  {}: {} → {}\n", share.name, share.old, share.new);
        if let Some(quote) = share.quote {
            text += &format!("          {}\n", paint(FAINT, shortened(quote, WIDEST_QUOTE)));
        }
    }
    text
}

/// Says what became of a function, and on which GPU if there are several.
fn status_text(builds: &Builds, pair: &Pair<'_>) -> String {
    let status = Status::of(pair).name();
    match pair.new.or(pair.old).and_then(|function| function.module.gpu.as_ref()) {
        Some(gpu) if builds.has_several_gpus => format!("{status} on {gpu}"),
        _ => status.to_owned(),
    }
}

fn title(pair: &Pair<'_>, names: &ShortNames<'_>) -> String {
    pair.new.or(pair.old).map_or_else(|| names.get(pair.name), |function| names.labelled(function))
}

/// Returns what the title leaves unsaid of one of Triton's kernels, each with the word that leads up to it.
fn specializations(pair: &Pair<'_>, all: &[Pair<'_>]) -> Vec<(&'static str, String)> {
    match (pair.old, pair.new) {
        (Some(old), Some(new)) => {
            let sides = old.triton().zip(new.triton()).and_then(|(old, new)| contrast(old, new));
            ["old:", "new:"].into_iter().zip(sides.into_iter().flatten()).collect()
        }
        (Some(only), None) | (None, Some(only)) if only.triton().is_some() => {
            // One build that was removed and one that was added can still be compared, by naming their files.
            let is_opposite =
                |other: &Pair<'_>| if pair.old.is_some() { other.old.is_none() } else { other.new.is_none() };
            let has_opposite = all.iter().any(|other| other.name == pair.name && is_opposite(other));
            has_opposite.then(|| ("in", only.module.input.clone())).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the source lines whose spill bytes differ, with the bytes in each build, the largest difference first.
fn spill_changes(pair: &Pair<'_>) -> Vec<(String, [u32; 2])> {
    let mut by_line: BTreeMap<String, [u32; 2]> = BTreeMap::new();
    for (side, function) in [pair.old, pair.new].into_iter().enumerate() {
        // Without lines on both sides, every spill would seem to have come or gone.
        let Some(view) = function
            .and_then(|function| function.machine.as_ref())
            .filter(|view| view.entry.is_some() && view.spills_known != SpillsKnown::No)
        else {
            return Vec::new();
        };
        for site in &view.spills {
            if let Some(frame) = site.location.as_ref().and_then(|location| own_frame(&location.frames)) {
                by_line.entry(line_of(frame)).or_default()[side] += site.bytes.total();
            }
        }
    }
    let mut changes: Vec<_> = by_line.into_iter().filter(|(_, [old, new])| old != new).collect();
    changes.sort_by_key(|&(_, [old, new])| Reverse(old.abs_diff(new)));
    changes
}

pub(crate) fn diff_markdown(builds: &Builds) -> String {
    let pairs = builds.pairs();
    let names = ShortNames::of(pairs.iter().map(|pair| pair.name));
    let mut text = format!("### Registers: {} → {}\n", code_span(&builds.old.input), code_span(&builds.new.input));
    text += &format!("\n{}\n", summary(&pairs));

    let differing = differing(&pairs);
    for pair in differing.iter().take(MOST_FUNCTIONS_IN_MARKDOWN) {
        text += &function_markdown(builds, pair, &pairs, &names);
    }
    if differing.len() > MOST_FUNCTIONS_IN_MARKDOWN {
        text += &format!("\n… and {} more.\n", differing.len() - MOST_FUNCTIONS_IN_MARKDOWN);
    }
    text
}

fn function_markdown(builds: &Builds, pair: &Pair<'_>, all: &[Pair<'_>], names: &ShortNames<'_>) -> String {
    let mut text = format!("\n#### {} ({})\n", code_span(&title(pair, names)), status_text(builds, pair));
    for (lead, description) in specializations(pair, all) {
        text += &format!("\n{lead} {}\n", code_span(&printable(&description)));
    }
    text += "\n| | old | new | change |\n|---|--:|--:|--:|\n";
    for change in changes(pair) {
        let growth = match change.growth() {
            Some(growth) if change.is_worse() => format!("**{growth:+}**"),
            Some(growth) => format!("{growth:+}"),
            None => String::new(),
        };
        text += &format!("| {} | {} | {} | {growth} |\n", change.figure, or_dash(change.old), or_dash(change.new));
    }

    if let Some(peak) = &pair.peak {
        text += &shares_markdown("live physical registers | what they hold", &value_shares(builds, peak));
    }
    text + &shares_markdown("units at the peak | defined at", &line_shares(builds, pair))
}

fn shares_markdown(headings: &str, shares: &[Share<'_>]) -> String {
    let mut text =
        if shares.is_empty() { String::new() } else { format!("\n| {headings} | source |\n|--:|---|---|\n") };
    for share in shares {
        let source = share.quote.filter(|quote| !quote.is_empty()).map(code_span).unwrap_or_default();
        text += &format!("| {:+} | {} | {source} |\n", share.growth(), code_span(&share.name));
    }
    text
}

/// Wraps text so that Markdown leaves it as it is, even in a table.
fn code_span(text: &str) -> String {
    let text = shortened(text, WIDEST_CODE_SPAN).replace('|', "\\|");

    // The fence must be longer than any run of backticks inside, and must not touch one.
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn differing<'p, 'b>(pairs: &'p [Pair<'b>]) -> Vec<&'p Pair<'b>> {
    pairs.iter().filter(|pair| Status::of(pair) != Status::Unchanged).collect()
}

/// Returns a sentence such as `3 functions: 1 changed, 2 unchanged.`
fn summary(pairs: &[Pair<'_>]) -> String {
    let mut parts = Vec::new();
    for status in Status::ALL {
        let count = pairs.iter().filter(|pair| Status::of(pair) == status).count();
        if count > 0 {
            parts.push(format!("{count} {}", status.name()));
        }
    }
    format!("{}: {}.", counted(pairs.len() as u32, "function"), parts.join(", "))
}

fn is_only_in_old_build(line: &LineChange) -> bool {
    line.new_units == 0
}

/// Returns the text of a line. The old build's lines are not quoted: the file at hand is most likely the new one.
pub(super) fn quote<'a>(builds: &'a Builds, line: &LineChange) -> Option<&'a str> {
    if is_only_in_old_build(line) {
        return None;
    }
    builds.new.sources.quote(line.frames.first()?)
}

fn line_name(line: &LineChange) -> String {
    match &line.frames[..] {
        [] => format!("{} (no source line)", printable(&line.operation)),
        frames if is_only_in_old_build(line) => format!("{} (old)", place(frames)),
        frames => place(frames),
    }
}
