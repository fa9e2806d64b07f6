//! What a function's machine code shows: its spills, and the registers that are live in it.

use serde::Serialize;

use super::document::LineJson;
use crate::explain::{
    MachineLoop, MachineStep, MachineView, Made, PeakChange, Registers, SpillSite, SpillsKnown, own_index,
};
use crate::inspect::Sources;
use crate::ir::Location;
use crate::judge::Builds;

/// The last three keys take nvdisasm, and are `null` without it.
#[derive(Serialize)]
pub(super) struct MachineJson<'a> {
    spills: Vec<SiteJson<'a>>,
    other_local: Vec<SiteJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spills_known: Option<&'static str>,
    peak: Option<MachinePeakJson<'a>>,
    lines: Option<Vec<PointJson<'a>>>,
    loops: Option<Vec<LoopJson<'a>>>,
}

pub(super) fn machine<'a>(view: &'a MachineView, sources: &'a Sources) -> MachineJson<'a> {
    let sites = |sites: &'a [SpillSite]| sites.iter().map(|one| site(one, sources)).collect();
    let live = view.registers.as_ref();
    MachineJson {
        spills: sites(&view.spills),
        other_local: sites(&view.other_local),
        spills_known: match view.spills_known {
            SpillsKnown::Exactly => None,
            SpillsKnown::ByAddress => Some("by-address"),
            SpillsKnown::No => Some("no"),
        },
        peak: live.map(|live| peak(live, sources)),
        lines: live.map(|live| live.lines.iter().map(|&index| point(&live.steps[index], sources)).collect()),
        loops: live.map(|live| live.loops.iter().map(|found| machine_loop(found, sources)).collect()),
    }
}

/// The line is the user's own. `library` has the innermost line, if that is another.
#[derive(Serialize)]
struct OwnLineJson<'a> {
    #[serde(flatten)]
    line: LineJson<'a>,
    source: Option<&'a str>,
    library: Option<LineJson<'a>>,
}

fn own_line<'a>(location: Option<&'a Location>, sources: &'a Sources) -> OwnLineJson<'a> {
    let frames = location.map_or(&[][..], |location| &location.frames);
    let (library, own) = frames.split_at(own_index(frames));
    OwnLineJson {
        line: LineJson::of(own.first()),
        source: own.first().and_then(|frame| sources.quote(frame)),
        library: library.first().map(|frame| LineJson::of(Some(frame))),
    }
}

#[derive(Serialize)]
struct SiteJson<'a> {
    #[serde(flatten)]
    line: OwnLineJson<'a>,
    store_bytes: u32,
    load_bytes: u32,
    loop_depth: Option<u32>,
    r#loop: Option<u32>,
    callee: Option<&'a str>,
    values: Vec<SpilledJson<'a>>,
}

#[derive(Serialize)]
struct SpilledJson<'a> {
    #[serde(flatten)]
    made: MadeJson<'a>,
    bytes: u32,
}

fn site<'a>(site: &'a SpillSite, sources: &'a Sources) -> SiteJson<'a> {
    let values = site.values.iter().map(|value| SpilledJson { made: made(value, sources), bytes: value.amount });
    SiteJson {
        line: own_line(site.location.as_deref(), sources),
        store_bytes: site.bytes.stores,
        load_bytes: site.bytes.loads,
        loop_depth: site.loop_depth,
        r#loop: site.loop_start,
        callee: site.callee.as_deref(),
        values: values.collect(),
    }
}

#[derive(Serialize)]
struct MadeJson<'a> {
    #[serde(flatten)]
    line: OwnLineJson<'a>,
    opcode: Option<&'a str>,
    r#loop: Option<u32>,
}

fn made<'a>(value: &'a Made, sources: &'a Sources) -> MadeJson<'a> {
    let opcode = (!value.opcode.is_empty()).then_some(value.opcode.as_str());
    MadeJson { line: own_line(value.location.as_deref(), sources), opcode, r#loop: value.loop_start }
}

#[derive(Serialize)]
struct MachinePeakJson<'a> {
    #[serde(flatten)]
    point: PointJson<'a>,
    instruction: &'a str,
    values: Vec<LiveAtPeakJson<'a>>,
}

#[derive(Serialize)]
struct LiveAtPeakJson<'a> {
    #[serde(flatten)]
    made: MadeJson<'a>,
    registers: u32,
}

fn peak<'a>(live: &'a Registers, sources: &'a Sources) -> MachinePeakJson<'a> {
    let held = |value: &'a Made| LiveAtPeakJson { made: made(value, sources), registers: value.amount };
    MachinePeakJson {
        point: point(&live.steps[live.peak], sources),
        instruction: &live.peak_instruction,
        values: live.held_at_peak.iter().map(held).collect(),
    }
}

#[derive(Serialize)]
pub(super) struct PeakChangeJson<'a> {
    old: PointJson<'a>,
    new: PointJson<'a>,
    values: Vec<ValueChangeJson<'a>>,
}

#[derive(Serialize)]
struct ValueChangeJson<'a> {
    #[serde(flatten)]
    line: OwnLineJson<'a>,
    opcode: Option<&'a str>,
    old_registers: u32,
    new_registers: u32,
}

pub(super) fn peak_change<'a>(change: &'a PeakChange<'_>, builds: &'a Builds) -> PeakChangeJson<'a> {
    // The old build's lines are not quoted: the file at hand is most likely the new one.
    let unquoted = |line: OwnLineJson<'a>| OwnLineJson { source: None, ..line };
    let at_peak = |live: &'a Registers| point(&live.steps[live.peak], &builds.new.sources);
    let mut values = Vec::new();
    for value in &change.values {
        let MadeJson { line, opcode, .. } = made(&value.made, &builds.new.sources);
        let (old_registers, new_registers) = (value.old_registers, value.new_registers);
        let line = if new_registers == 0 { unquoted(line) } else { line };
        values.push(ValueChangeJson { line, opcode, old_registers, new_registers });
    }
    let old = at_peak(change.old);
    PeakChangeJson { old: PointJson { line: unquoted(old.line), ..old }, new: at_peak(change.new), values }
}

#[derive(Serialize)]
struct PointJson<'a> {
    #[serde(flatten)]
    line: OwnLineJson<'a>,
    registers: u32,
    offset: u32,
    loop_depth: u32,
}

fn point<'a>(step: &'a MachineStep, sources: &'a Sources) -> PointJson<'a> {
    let line = own_line(step.location.as_deref(), sources);
    PointJson { line, registers: step.live, offset: step.offset, loop_depth: step.loop_depth }
}

#[derive(Serialize)]
struct LoopJson<'a> {
    #[serde(flatten)]
    line: OwnLineJson<'a>,
    offset: u32,
    depth: u32,
    instructions: u32,
    registers: u32,
    store_bytes: u32,
    load_bytes: u32,
}

fn machine_loop<'a>(found: &'a MachineLoop, sources: &'a Sources) -> LoopJson<'a> {
    LoopJson {
        line: own_line(found.location.as_deref(), sources),
        offset: found.start,
        depth: found.depth,
        instructions: found.instructions,
        registers: found.most_live,
        store_bytes: found.spills.stores,
        load_bytes: found.spills.loads,
    }
}
