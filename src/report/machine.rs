//! The part of `--explain` that is about machine code: live registers, spills, and the values behind both.

use super::figures::stack_cell;
use super::names::{full_name, line_of, own_place};
use super::text::{FAINT, PLACE, STRONG, counted, paint, printable, shortened};
use crate::explain::{MachineLoop, MachineView, Made, Registers, SpillSite, SpillsKnown, own_frame};
use crate::inspect::{FunctionFigures, Sources};
use crate::ir::Location;
use crate::sass::Spills;

const MOST_LINES: usize = 5;
const MOST_VALUES: usize = 6;
const MOST_SITES: usize = 8;
const MOST_VALUES_OF_SITE: usize = 2;
const MOST_LOOPS: usize = 6;
const MOST_OPCODES: usize = 4;
const WIDEST_QUOTE: usize = 100;

pub(super) fn machine_text(
    name: &str,
    gpu: &str,
    function: &FunctionFigures,
    view: &MachineView,
    sources: &Sources,
) -> String {
    let mut text = format!("{}\n", paint(STRONG, headline(name, gpu, function, view)));
    if !view.spills.is_empty() {
        text += &spills_text(view, sources);
    }
    if let Some(registers) = &view.registers {
        // Without lines, loops are the only places that a reader can find again.
        if view.entry.is_none() || registers.loops.iter().any(|found| found.spills.total() > 0) {
            text += &loops_text(&registers.loops);
        }
        text += &live_text(registers, sources);
    }
    text += &other_local_text(function, view);
    if view.omits_callees {
        text += "  Its scratch includes its callees', whose accesses are not listed.\n";
    }
    text
}

fn headline(name: &str, gpu: &str, function: &FunctionFigures, view: &MachineView) -> String {
    let mut text = format!("{name} on {gpu}: {}", counted(function.physical_registers().unwrap_or(0), "register"));
    if let Some(registers) = &view.registers {
        text += &format!(", {} live at the peak", registers.steps[registers.peak].live);
    }
    if let Some(allocation) = function.allocation() {
        let spilled = allocation
            .vgpr_spills
            .filter(|&spills| spills > 0)
            .map(|spills| format!(", {} spilled", counted(spills, "VGPR")));
        return format!("{text}{}, {} bytes of scratch", spilled.unwrap_or_default(), stack_cell(function));
    }
    match (function.spill_bytes(), function.ptxas()) {
        (Some(0), _) => text + ", no spills",
        (Some(_), Some(ptxas)) => {
            text + &format!(", spills store {} bytes and load {}", ptxas.spill_stores, ptxas.spill_loads)
        }
        _ => text,
    }
}

fn spills_text(view: &MachineView, sources: &Sources) -> String {
    let subject = match view.spills_known {
        SpillsKnown::ByAddress => "Spills, as far as their addresses tell them from arrays",
        _ => "Spills",
    };
    let mut text = format!("  {subject}, the deepest in loops first:\n  {}\n", paint(FAINT, "stored loaded"));
    for site in view.spills.iter().take(MOST_SITES) {
        text += &format!("  {:6} {:6}  {}\n", site.bytes.stores, site.bytes.loads, paint(PLACE, site_place(site)));
        text += &quote(site.location.as_deref(), sources, 17);
        for value in site.values.iter().take(MOST_VALUES_OF_SITE) {
            text += &format!("{:17}{} bytes are of {}\n", "", value.amount, values_phrase(value));
        }
    }
    if let Some(hidden) = view.spills.get(MOST_SITES..).filter(|hidden| !hidden.is_empty()) {
        let Spills { stores, loads } = total(hidden);
        let places = counted(hidden.len() as u32, "more place");
        text += &format!("  {stores:6} {loads:6}  in {places}; --format json lists them all\n");
    }

    let values = view.spilled_values();
    if !values.is_empty() {
        text += "  What is spilled, in bytes stored and loaded:\n";
        text += &values_text(&values, sources);
    }
    text
}

fn total(sites: &[SpillSite]) -> Spills {
    Spills {
        stores: sites.iter().map(|site| site.bytes.stores).sum(),
        loads: sites.iter().map(|site| site.bytes.loads).sum(),
    }
}

pub(super) fn site_place(site: &SpillSite) -> String {
    let mut parts = Vec::new();
    match (&site.location, site.loop_start) {
        (Some(location), _) => parts.push(own_place(&location.frames)),
        (None, Some(start)) => parts.push(format!("the loop at {start:#x}")),
        (None, None) if site.loop_depth.is_none() => parts.push("no source line".to_owned()),
        (None, None) => {}
    }
    parts.extend(site.loop_depth.map(depth_phrase));
    parts.extend(site.callee.as_deref().map(|callee| format!("in the callee {}", shortened(&full_name(callee), 60))));
    parts.join(", ")
}

fn depth_phrase(depth: u32) -> String {
    if depth == 0 { "outside loops".into() } else { format!("loop depth {depth}") }
}

fn values_text(values: &[Made], sources: &Sources) -> String {
    let mut text = String::new();
    for value in values.iter().take(MOST_VALUES) {
        text += &format!("  {:6}  {}\n", value.amount, values_phrase(value));
        text += &quote(value.location.as_deref(), sources, 10);
    }
    if let Some(hidden) = values.get(MOST_VALUES..).filter(|hidden| !hidden.is_empty()) {
        let amount: u32 = hidden.iter().map(|value| value.amount).sum();
        text += &format!("  {amount:6}  from {}\n", counted(hidden.len() as u32, "more place"));
    }
    text
}

/// Says what kind of values these are, and where they are made.
pub(super) fn values_phrase(values: &Made) -> String {
    let kind = values_kind(values);
    match (&values.location, values.loop_start) {
        _ if values.opcode.is_empty() => kind,
        (Some(location), _) => format!("{kind} at {}", own_place(&location.frames)),
        (None, Some(start)) => format!("{kind} in the loop at {start:#x}"),
        (None, None) => format!("{kind} outside loops"),
    }
}

pub(super) fn values_kind(values: &Made) -> String {
    let opcode = printable(&values.opcode);
    match opcode.as_str() {
        "" => "constants, or values that the function is entered with".into(),
        "LDG" | "LD" | "TEX" | "TLD" => "values loaded from global memory".into(),
        "LDS" | "LDSM" => "values loaded from shared memory".into(),
        "LDL" => "values loaded from a local array".into(),
        "LDC" => "parameters or constants".into(),
        "S2R" => "thread or block indices".into(),
        "SHFL" => "values shuffled between threads".into(),
        _ if opcode.ends_with("MMA") => "tensor-core sums".into(),
        _ if values.location.is_some() => "values computed".into(),
        _ => format!("results of {opcode}"),
    }
}

fn loops_text(loops: &[MachineLoop]) -> String {
    if loops.is_empty() {
        return String::new();
    }
    let mut text = format!("  Loops, each without its inner ones:\n  {}\n", paint(FAINT, "stored loaded   live"));
    for found in loops.iter().take(MOST_LOOPS) {
        let mut place = format!("the loop at {:#x}", found.start);
        if let Some(frame) = found.location.as_ref().and_then(|location| own_frame(&location.frames)) {
            place += &format!(" ({})", line_of(frame));
        }
        let commonest = found.opcodes.iter().take(MOST_OPCODES);
        let opcodes: Vec<String> = commonest.map(|(opcode, count)| format!("{count} {}", printable(opcode))).collect();
        text += &format!(
            "  {:6} {:6} {:6}  {}, depth {}, {}: {}\n",
            found.spills.stores,
            found.spills.loads,
            found.most_live,
            paint(PLACE, place),
            found.depth,
            counted(found.instructions, "instruction"),
            opcodes.join(", ")
        );
    }
    if loops.len() > MOST_LOOPS {
        text += &format!("{:24}… and {} more\n", "", loops.len() - MOST_LOOPS);
    }
    text
}

fn live_text(registers: &Registers, sources: &Sources) -> String {
    let mut text = String::new();
    let peak = &registers.steps[registers.peak];
    if peak.location.is_none() {
        let instruction = shortened(&registers.peak_instruction, WIDEST_QUOTE);
        text += &format!("  The peak is at {:#x}, {}: {instruction}\n", peak.offset, depth_phrase(peak.loop_depth));
    }
    if !registers.lines.is_empty() {
        text += "  Live registers by line:\n";
    }
    for step in registers.lines.iter().take(MOST_LINES).map(|&index| &registers.steps[index]) {
        let line = step.location.as_ref().map(|location| own_place(&location.frames)).unwrap_or_default();
        text += &format!("  {:6}  {}\n", step.live, paint(PLACE, format!("{line}, {}", depth_phrase(step.loop_depth))));
        text += &quote(step.location.as_deref(), sources, 10);
    }
    text + "  What the registers hold at the peak:\n" + &values_text(&registers.held_at_peak, sources)
}

fn other_local_text(function: &FunctionFigures, view: &MachineView) -> String {
    if view.other_local.is_empty() {
        return String::new();
    }
    let mut text = String::from(match function.spill_bytes() {
        _ if function.allocation().is_some() => "  Arrays and arguments in scratch:\n",
        Some(_) => "  Local arrays and calls, which are no spills:\n",
        None => "  Local memory, in which this cubin does not tell spills from arrays:\n",
    });
    text += &format!("  {}\n", paint(FAINT, "stored loaded"));
    for site in view.other_local.iter().take(MOST_LINES) {
        text += &format!("  {:6} {:6}  {}\n", site.bytes.stores, site.bytes.loads, paint(PLACE, site_place(site)));
    }
    if view.other_local.len() > MOST_LINES {
        let Spills { stores, loads } = total(&view.other_local[MOST_LINES..]);
        text += &format!("  {stores:6} {loads:6}  elsewhere\n");
    }
    text
}

fn quote(location: Option<&Location>, sources: &Sources, indent: usize) -> String {
    let frame = location.and_then(|location| own_frame(&location.frames));
    match frame.and_then(|frame| sources.quote(frame)) {
        None | Some("") => String::new(),
        Some(line) => format!("{:indent$}{} {}\n", "", paint(FAINT, "|"), shortened(line, WIDEST_QUOTE)),
    }
}
