//! The text of `regroom analyze --explain`.

use super::amd::limiter_unit;
use super::analysis::occupancy_unit;
use super::style::{FAINT, PLACE, STRONG, paint};
use super::{counted, full_name, line_of, place, printable, shortened};
use crate::explain::{Group, Held, InLoop, Listing};
use crate::ir::Frame;
use crate::pipeline::{Analyzed, Detail, FunctionFigures, Sources};
use crate::target::{RegClass, Target};

const MOST_GROUPS: usize = 12;
const MOST_NAMES: usize = 6;
const MOST_ROWS: usize = 5;
const WIDEST_QUOTE: usize = 110;

pub(super) fn explanation_text(analyzed: &Analyzed, function: &FunctionFigures, detail: &Detail) -> String {
    let (listing, explanation, sources) = (&detail.listing, &detail.explanation, &analyzed.sources);
    let peak = listing.step(explanation.step);
    let title = format!("{}: the peak is {}", full_name(&function.name), counted(peak.units, "unit"));
    let within = match peak.loop_depth {
        0 => String::new(),
        1 => ", in a loop".into(),
        depth => format!(", {depth} loops deep"),
    };
    let mut text = format!("{}{within}\n", paint(STRONG, title));

    for group in explanation.groups.iter().take(MOST_GROUPS) {
        text += &group_text(group, listing, sources);
    }
    if let Some(rest) = explanation.groups.get(MOST_GROUPS..).filter(|rest| !rest.is_empty()) {
        let units = counted(rest.iter().map(|group| group.units).sum(), "unit");
        text += &format!("      … and {units} from {} more places; --format json lists them all\n", rest.len());
    }

    text += &format!("  It is reached at {}:\n", step_place(listing, explanation.step));
    text += &peak.origin.location.as_ref().map(|location| quotes(&location.frames, sources)).unwrap_or_default();
    text += &format!("      {}\n", shortened(&peak.printed.text.replace('\n', " "), WIDEST_QUOTE));
    if let Some(top) = explanation.hot_loop.filter(|_| peak.loop_depth == 0) {
        text += &format!("  The loop with the most pressure starts at {}.\n", step_place(listing, top));
    }
    text += &format!("  {}\n", paint(STRONG, "What would help:"));
    advice(analyzed, function, detail).iter().for_each(|line| text += &format!("    - {line}\n"));
    text
}

fn step_place(listing: &Listing, step: u32) -> String {
    let location = listing.step(step).origin.location.as_ref();
    location.map_or_else(|| format!("instruction {}", step + 1), |location| place(&location.frames))
}

/// The line itself and, if it was inlined, the function's own line that it came in through.
fn quotes(frames: &[Frame], sources: &Sources) -> String {
    let ends = frames.first().into_iter().chain(frames.last().filter(|_| frames.len() > 1));
    let quote = |frame: &Frame| {
        let gutter = paint(FAINT, format!("{} |", frame.line));
        Some(format!("      {gutter} {}\n", shortened(sources.quote(frame)?, WIDEST_QUOTE)))
    };
    ends.filter_map(quote).collect()
}

fn group_text(group: &Group, listing: &Listing, sources: &Sources) -> String {
    let source = match &group.frames[..] {
        [] => format!("{} (no source line)", printable(&group.operation)),
        frames => place(frames),
    };
    let mut text = format!("{:4}  {}\n{}", group.units, paint(PLACE, source), quotes(&group.frames, sources));

    // An unrolled loop makes dozens of values that differ in name alone.
    let mut rows: Vec<(String, Vec<Held>)> = Vec::new();
    for &held in &group.held {
        let facts = facts(held, listing);
        match rows.iter_mut().find(|(known, _)| *known == facts) {
            Some((_, alike)) => alike.push(held),
            None => rows.push((facts, vec![held])),
        }
    }
    for (facts, alike) in rows.iter().take(MOST_ROWS) {
        let distances = || alike.iter().filter_map(|held| Some(held.next_use?.1));
        let distance = match (distances().min(), distances().max()) {
            (Some(0), Some(0)) | (None, _) | (_, None) => String::new(),
            (Some(near), Some(far)) if near == far => format!(" in {}", counted(near, "instruction")),
            (Some(near), Some(far)) => format!(" in {near} to {far} instructions"),
        };
        let times = if alike.len() > 1 { format!("{} × ", alike.len()) } else { String::new() };
        text += &format!("      {}\n        {times}{facts}{distance}\n", names(alike, listing));
        if let Some(step) = alike[0].definition.filter(|_| group.frames.is_empty()).map(|step| listing.step(step)) {
            let definition = step.origin.ir.clone().unwrap_or_else(|| step.printed.text.replace('\n', " "));
            text += &format!("        {}\n", paint(FAINT, shortened(&definition, WIDEST_QUOTE)));
        }
    }
    let hidden: usize = rows.iter().skip(MOST_ROWS).map(|(_, alike)| alike.len()).sum();
    if hidden > 0 { text + &format!("      … and {hidden} more\n") } else { text }
}

pub(super) fn bits(class: RegClass) -> u32 {
    match class {
        RegClass::Pred => 1,
        RegClass::B16 => 16,
        other => 32 * other.units().max(1),
    }
}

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
        Some((step, _)) => match &listing.step(step).origin.location {
            Some(location) => format!("next used at {},", line_of(&location.frames[location.frames.len() - 1])),
            None => "next used".into(),
        },
    };
    format!("{} bits{in_loop}; {next_use}", bits(listing.values[held.value].class))
}

/// The `%sum` of `%sum = fadd ...`.
pub(super) fn ir_name(held: Held, listing: &Listing) -> Option<&str> {
    let ir = listing.step(held.definition?).origin.ir.as_deref()?;
    ir.split_once(" = ").map(|(name, _)| name).filter(|name| name.starts_with('%'))
}

fn names(held: &[Held], listing: &Listing) -> String {
    let name = |&held: &Held| {
        let value = &listing.values[held.value];
        match (&value.variable, ir_name(held, listing)) {
            (Some(variable), _) => format!("{} ({})", printable(variable), value.name),
            (None, Some(ir)) => format!("{} (IR {})", value.name, printable(ir)),
            (None, None) => value.name.clone(),
        }
    };
    let names: Vec<String> = held.iter().map(name).collect();
    let most = if names.iter().any(|name| name.contains(' ')) { MOST_NAMES / 2 } else { MOST_NAMES };
    match &names[..] {
        [.., last] if names.len() > most => format!("{} … {last}", names[..most - 1].join(", ")),
        _ => names.join(", "),
    }
}

/// With the lines that define them.
fn names_and_line(held: &[Held], listing: &Listing) -> String {
    let line = |held: &Held| listing.step(held.definition?).origin.location.as_ref()?.frames.last().map(line_of);
    let mut lines: Vec<String> = held.iter().filter_map(line).collect();
    lines.sort();
    lines.dedup();
    let more = if lines.len() > 3 { " and others" } else { "" };
    lines.truncate(3);
    let from = if lines.is_empty() { String::new() } else { format!(", from {}{more}", lines.join(", ")) };
    names(held, listing) + &from
}

pub(super) fn advice(
    analyzed: &Analyzed,
    function: &FunctionFigures,
    Detail { listing, explanation }: &Detail,
) -> Vec<String> {
    let mut lines = Vec::from_iter(occupancy_advice(analyzed, function));
    if let Some(((_, across), callee)) = function.depth.through.zip(function.deepest_callee.as_ref()) {
        let (units, callee) = (function.depth.units, full_name(callee));
        lines.push(format!(
            "The peak with callees is {units}: {across} stay live across a call to {callee}, which needs the rest."
        ));
    }
    let units = |held: &Held| listing.values[held.value].class.units();
    let indices = &explanation.advice.wide_indices;
    if !indices.is_empty() {
        let saving = counted(indices.iter().map(units).sum::<u32>().div_ceil(2), "unit");
        lines.push(format!("32-bit indices could save {saving}: {}.", names_and_line(indices, listing)));
    }
    let step = function.residency.as_ref().and_then(|found| found.next_step);
    let mut needed = step.map_or(MOST_NAMES as u32, |step| step.used - step.most);
    let is_needed = |held: &&Held| {
        let wanted = needed > 0;
        needed = needed.saturating_sub(units(held));
        wanted
    };
    let best: Vec<Held> = explanation.advice.to_demote.iter().take_while(is_needed).copied().collect();
    if !best.is_empty() {
        lines.push(format!("The cheapest to demote: {}.", names_and_line(&best, listing)));
    }
    if lines.is_empty() {
        lines.push("Nothing stands out.".into());
    }
    lines
}

fn occupancy_advice(analyzed: &Analyzed, function: &FunctionFigures) -> Option<String> {
    let Some(found) = &function.residency else {
        let needs = if analyzed.gpu.is_none() { "--mcpu" } else { "--block" };
        let can_be_given =
            analyzed.target == Target::Nvptx && function.kernel && (analyzed.gpu.is_none() || function.block.is_none());
        return can_be_given.then(|| format!("Give {needs} to see how far the next occupancy step is."));
    };
    let (resident, unit) = (found.resident, occupancy_unit(analyzed.target));
    let Some(step) = found.next_step else {
        return Some(format!("Fewer registers would not raise the {resident} {unit}; the limit is {}.", found.limiter));
    };
    let (whose, how) = match analyzed.target {
        Target::Amdgpu => ("llc's", String::new()),
        Target::Nvptx => (
            if found.is_estimate { "an estimated" } else { "ptxas's" },
            format!(": `compile --max-regs {}`", step.most),
        ),
    };
    let (fewer, resource) = (step.used - step.most, limiter_unit(found.limiter));
    Some(format!(
        "{fewer} fewer than {whose} {} {resource} would raise the {unit} from {resident} to {}{how}.",
        step.used, step.resident
    ))
}
