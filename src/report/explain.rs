//! The text of `regroom analyze --explain`: the machine code, the virtual registers as its reason, and advice.
//!
//! The listing of `--annotate` is here too. It shows the same counts, beside each instruction.

use super::advice::advice;
use super::machine::machine_text;
use super::names::{line_of, own_place_with_callers, place};
use super::short_names::ShortNames;
use super::text::{FAINT, PLACE, STRONG, WORSE, counted, paint, printable, shortened};
use super::trial::settings_entry;
use super::values::{bits, first_use, value_names};
use crate::explain::{Group, Held, InLoop, ListedInstr, Listing, own_frame};
use crate::inspect::{Analyzed, Detail, FunctionFigures, Sources};
use crate::ir::Frame;
use crate::target::{RegClass, Target};
use crate::toolchain::{INSTALL_OBJDUMP, INSTALL_TOOLS};

const MOST_GROUPS: usize = 12;
const MOST_ROWS_IN_GROUP: usize = 5;
const WIDEST_QUOTE: usize = 110;
/// The blank that stands in for the counts on a line that has none.
const MARGIN: &str = "                ";

pub(super) fn explanation_text(analyzed: &Analyzed, function: &FunctionFigures, names: &ShortNames<'_>) -> String {
    let name = names.labelled(function);
    let mut text = String::new();
    if let Some(view) = &function.machine {
        text += &machine_text(&name, analyzed.gpu_of(function).unwrap_or_default(), function, view, &analyzed.sources);
    }
    if let Some(detail) = function.detail() {
        let subject = if function.machine.is_some() { "  Before ptxas, in virtual registers" } else { &name };
        text += &headline(subject, detail.listing.step(detail.explanation.step));
        text += &groups_text(detail, &analyzed.sources);
        text += &peak_place_text(detail, &analyzed.sources);
    }

    // The verdict has said all that matters of a kernel that cannot run.
    if !function.faults().is_empty() {
        return text;
    }
    text += &format!("  {}\n", paint(STRONG, "What would help:"));
    for sentence in advice(analyzed, function) {
        text += &format!("    - {sentence}\n");
    }
    if let Some(entry) = function.trial().and_then(|trial| settings_entry(analyzed, function, trial)) {
        text += "  This entry of regroom.toml builds what was tried:\n";
        for line in entry.lines() {
            text += &format!("      {line}\n");
        }
    }
    text
}

/// Says once what the explanations lack, and how to get it.
pub(super) fn missing_text(analyzed: &Analyzed) -> String {
    let explained = || analyzed.functions.iter().filter_map(|function| Some((function, function.machine.as_ref()?)));
    let mut text = String::new();
    let is_for_amd = analyzed.target == Target::Amdgpu;
    if analyzed.lacks_disassembler && is_for_amd {
        text += &format!("The accesses to scratch need llvm-objdump: {INSTALL_OBJDUMP}.\n");
    } else if analyzed.lacks_disassembler {
        text += &format!("Live physical registers, loops and the spilled values need nvdisasm: {INSTALL_TOOLS}.\n");
    }
    if explained().any(|(_, view)| view.entry.is_none()) {
        let flags = if is_for_amd { "-gline-tables-only" } else { "-lineinfo (clang: -gline-tables-only)" };
        text += &format!("Machine code has source lines if it is built with {flags}.\n");
    }
    if explained().any(|(function, _)| function.shipped().is_some() && function.source.is_none()) {
        text += "Advice can be tried where the PTX is at hand too: in the fat binary, or as the input.\n";
    }
    if text.is_empty() { text } else { format!("\n{text}") }
}

fn headline(name: &str, peak: &ListedInstr) -> String {
    let title = format!("{name}: the peak is {}", counted(peak.units, "unit"));
    let within = match peak.loop_depth {
        0 => String::new(),
        1 => ", in a loop".into(),
        depth => format!(", {depth} loops deep"),
    };
    format!("{}{within}\n", paint(STRONG, title))
}

fn groups_text(detail: &Detail, sources: &Sources) -> String {
    let groups = &detail.explanation.groups;
    let (shown, hidden) = groups.split_at(groups.len().min(MOST_GROUPS));

    let mut text = String::new();
    for group in shown {
        text += &group_text(group, &detail.listing, sources);
    }
    if !hidden.is_empty() {
        let units = counted(hidden.iter().map(|group| group.units).sum(), "unit");
        text += &format!("      … and {units} from {} more places; --format json lists them all\n", hidden.len());
    }
    text
}

/// Says where the peak is reached and, if that is in no loop, which loop comes closest to it.
fn peak_place_text(detail: &Detail, sources: &Sources) -> String {
    let Detail { listing, explanation } = detail;
    let peak = listing.step(explanation.step);

    let mut text = format!("  It is reached at {}:\n", step_place(listing, explanation.step));
    if let Some(location) = &peak.origin.location {
        text += &quotes(&location.frames, sources);
    }
    text += &format!("      {}\n", shortened(&peak.printed.text.replace('\n', " "), WIDEST_QUOTE));

    if peak.loop_depth == 0
        && let Some(start) = explanation.hot_loop
    {
        text += &format!("  The loop with the most pressure starts at {}.\n", step_place(listing, start));
    }
    text
}

fn step_place(listing: &Listing, step: u32) -> String {
    match &listing.step(step).origin.location {
        Some(location) => own_place_with_callers(&location.frames),
        None => format!("instruction {}", step + 1),
    }
}

/// Quotes the user's own line and, if it was inlined, the function's line that it came in through.
fn quotes(frames: &[Frame], sources: &Sources) -> String {
    match (own_frame(frames), frames.last()) {
        (Some(own), Some(outermost)) if own != outermost => quote(own, sources) + &quote(outermost, sources),
        (Some(own), _) => quote(own, sources),
        (None, _) => String::new(),
    }
}

fn quote(frame: &Frame, sources: &Sources) -> String {
    let Some(line) = sources.quote(frame) else { return String::new() };
    let gutter = paint(FAINT, format!("{} |", frame.line));
    format!("      {gutter} {}\n", shortened(line, WIDEST_QUOTE))
}

/// Values of which the same can be said. An unrolled loop makes dozens that differ in name alone.
struct Row {
    facts: String,
    values: Vec<Held>,
}

fn group_text(group: &Group, listing: &Listing, sources: &Sources) -> String {
    let source = match &group.frames[..] {
        [] => match group.held.iter().find_map(|&held| first_use(held, listing)) {
            Some(frame) => format!("{}, for {}", printable(&group.operation), line_of(frame)),
            None => format!("{} (no source line)", printable(&group.operation)),
        },
        frames => own_place_with_callers(frames),
    };
    let mut text = format!("{:4}  {}\n", group.units, paint(PLACE, source));
    text += &quotes(&group.frames, sources);

    let rows = rows(group, listing);
    for row in rows.iter().take(MOST_ROWS_IN_GROUP) {
        let times = if row.values.len() > 1 { format!("{} × ", row.values.len()) } else { String::new() };
        let names = value_names(&row.values, listing);
        if !names.is_empty() {
            text += &format!("      {names}\n");
        }
        text += &format!("        {times}{}{}\n", row.facts, distance_to_use(&row.values));

        // Without a source line to quote, the defining instruction stands in for one.
        if group.frames.is_empty()
            && let Some(definition) = row.values[0].definition
        {
            let step = listing.step(definition);
            let instruction = step.origin.ir.clone().unwrap_or_else(|| step.printed.text.replace('\n', " "));
            text += &format!("        {}\n", paint(FAINT, shortened(&instruction, WIDEST_QUOTE)));
        }
    }

    let hidden: usize = rows.iter().skip(MOST_ROWS_IN_GROUP).map(|row| row.values.len()).sum();
    if hidden > 0 {
        text += &format!("      … and {hidden} more\n");
    }
    text
}

fn rows(group: &Group, listing: &Listing) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for &held in &group.held {
        let facts = facts(held, listing);
        match rows.iter_mut().find(|row| row.facts == facts) {
            Some(row) => row.values.push(held),
            None => rows.push(Row { facts, values: vec![held] }),
        }
    }
    rows
}

/// Says how wide a value is, what the loop does with it, and where it is used next.
fn facts(held: Held, listing: &Listing) -> String {
    let in_loop = match held.in_loop {
        Some(InLoop::PassesThrough) => "; only passes through the loop",
        Some(InLoop::Read) => "; read in the loop",
        Some(InLoop::Written) => "; written in the loop",
        None => "",
    };
    let next_use = match held.next_use {
        None => "never used".into(),
        Some((_, 0)) => "used at the peak".into(),
        Some((step, _)) => match listing.step(step).origin.location.as_ref().and_then(|found| own_frame(&found.frames))
        {
            Some(frame) => format!("next used at {},", line_of(frame)),
            None => "next used".into(),
        },
    };
    format!("{} bits{in_loop}; {next_use}", bits(listing.values[held.value].class))
}

/// Returns how far away the values' next uses are, as the ending of [`facts`].
fn distance_to_use(values: &[Held]) -> String {
    let distances: Vec<u32> = values.iter().filter_map(|held| held.next_use).map(|(_, distance)| distance).collect();
    let nearest = distances.iter().copied().min().unwrap_or(0);
    let farthest = distances.iter().copied().max().unwrap_or(0);
    if farthest == 0 {
        String::new()
    } else if nearest == farthest {
        format!(" in {}", counted(nearest, "instruction"))
    } else {
        format!(" in {nearest} to {farthest} instructions")
    }
}

pub(super) fn listing_text(function: &FunctionFigures, detail: &Detail, names: &ShortNames<'_>) -> String {
    let second_count = if function.virtual_figures.as_ref().is_some_and(|own| own.highest.count(RegClass::Sgpr) > 0) {
        "sgpr"
    } else {
        "pred"
    };
    let mut text = paint(STRONG, format!("{}, with the units live at each instruction", names.labelled(function)));
    text += &format!("\nlive {second_count} loop\n");

    let peak = detail.listing.step(detail.explanation.step).units;
    let mut last_frames = None;
    for step in &detail.listing.steps {
        if let Some(label) = &step.printed.label {
            text += &format!("{MARGIN}{}:\n", printable(label));
        }

        // The source line is named only where it changes.
        if let Some(location) = &step.origin.location
            && last_frames != Some(&location.frames)
        {
            text += &format!("{MARGIN}  {}\n", paint(FAINT, format!("// {}", place(&location.frames))));
            last_frames = Some(&location.frames);
        }

        for (index, line) in step.printed.text.lines().enumerate() {
            let margin = if index == 0 { counts(step, peak) } else { MARGIN.to_owned() };
            text += &format!("{margin}  {}\n", printable(line));
        }
    }
    text
}

/// Returns the figures beside an instruction, which stand out if it is at the peak.
fn counts(step: &ListedInstr, peak: u32) -> String {
    let depth = if step.loop_depth > 0 { step.loop_depth.to_string() } else { String::new() };
    let counts = format!("{:4} {:4} {depth:>4}", step.units, step.apart);
    if step.units == peak { paint(WORSE, format!("{counts} ▲")) } else { format!("{counts}  ") }
}
