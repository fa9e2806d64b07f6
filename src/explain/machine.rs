//! This file explains machine code: where its registers are live, where it spills, and which values those are.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::causes::Causes;
use super::own_line::own_frame;
use crate::ir::{Frame, Location};
use crate::sass::{Flow, Function, LineTable, LocalAccess, LoopNest, Spills};

/// What one function's machine code shows. Each list has the worst first.
#[derive(Default)]
pub(crate) struct MachineView {
    /// The line at which the function starts.
    pub entry: Option<Arc<Location>>,
    pub spills: Vec<SpillSite>,
    /// These accesses to local memory are no spills, or are not marked as such by an old ptxas.
    pub other_local: Vec<SpillSite>,
    /// This takes nvdisasm, as do the sites' values.
    pub registers: Option<Registers>,
    /// Only the spills were wanted, so nvdisasm was not asked.
    pub is_brief: bool,
    pub causes: Causes,
    pub spills_known: SpillsKnown,
    /// It makes calls, and the accesses in its callees are not among the sites.
    pub omits_callees: bool,
}

/// How a view tells the spills from the other accesses.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum SpillsKnown {
    #[default]
    Exactly,
    /// AMD's code objects do not mark them, so they go by their addresses, and may take in parts of arrays.
    ByAddress,
    /// The instructions could not be read, so there are no sites.
    No,
}

/// The accesses to local memory that one source line makes in one loop.
pub(crate) struct SpillSite {
    pub location: Option<Arc<Location>>,
    /// They are in this callee, which has code of its own.
    pub callee: Option<String>,
    pub first_offset: u32,
    pub loop_depth: Option<u32>,
    /// The offset at which the innermost loop starts.
    pub loop_start: Option<u32>,
    pub bytes: Spills,
    /// The amounts are bytes.
    pub values: Vec<Made>,
}

/// The values that one source line makes. Without lines, they are those that one opcode makes in one loop.
#[derive(Clone)]
pub(crate) struct Made {
    pub location: Option<Arc<Location>>,
    /// It is empty for values that no instruction of the function writes, such as its arguments.
    pub opcode: String,
    pub loop_start: Option<u32>,
    pub amount: u32,
}

pub(crate) struct Registers {
    pub steps: Vec<MachineStep>,
    /// The index of the first step with the most live registers.
    pub peak: usize,
    pub peak_instruction: String,
    /// The amounts are registers.
    pub held_at_peak: Vec<Made>,
    /// The same values, with an entry for each register.
    pub(super) each_at_peak: Vec<Made>,
    /// Each source line is represented by the index of its step with the most live registers.
    pub lines: Vec<usize>,
    pub loops: Vec<MachineLoop>,
}

pub(crate) struct MachineStep {
    pub offset: u32,
    pub(super) opcode: Box<str>,
    pub live: u32,
    pub loop_depth: u32,
    pub location: Option<Arc<Location>>,
    pub spills: Spills,
}

/// A loop's figures leave out its inner loops.
#[derive(Default)]
pub(crate) struct MachineLoop {
    pub start: u32,
    pub depth: u32,
    pub location: Option<Arc<Location>>,
    pub instructions: u32,
    pub most_live: u32,
    pub spills: Spills,
    /// The opcodes with their counts, the commonest first. They tell what a loop does where there are no lines.
    pub opcodes: Vec<(String, u32)>,
}

impl MachineView {
    pub fn new(function: &Function, lines: &LineTable, flow: Flow<'_>) -> Self {
        let tracer = Disassembled { function, lines, flow };
        let registers = Some(tracer.registers());
        Self { registers, ..Self::of_sites(function, lines, |access, site| tracer.traced(access, site)) }
    }

    /// Returns the view of a function that is not disassembled. Its sites have the loops that the encoding tells.
    pub fn of_encoding(function: &Function, lines: &LineTable, nest: Option<&LoopNest>) -> Self {
        Self::of_sites(function, lines, |access, site| {
            let (loop_depth, loop_start) = nest.and_then(|nest| nest.around(access.offset)).unzip();
            SpillSite { loop_depth, loop_start: loop_start.flatten(), ..site }
        })
    }

    fn of_sites(
        function: &Function,
        lines: &LineTable,
        complete: impl Fn(LocalAccess, SpillSite) -> SpillSite,
    ) -> Self {
        let site = |&access: &LocalAccess| complete(access, site_of(function, lines, access));
        let accesses = || function.local_accesses.iter();
        let sites = |is_spill| group_sites(accesses().filter(|access| access.is_spill == is_spill).map(site).collect());
        let entry = lines.location(function.section, 0).cloned();
        Self { entry, spills: sites(true), other_local: sites(false), ..Self::default() }
    }

    /// Groups single accesses by their line and their loop.
    pub fn set_sites(&mut self, spills: Vec<SpillSite>, others: Vec<SpillSite>) {
        (self.spills, self.other_local) = (group_sites(spills), group_sites(others));
    }

    /// A kernel's spills include those of its callees.
    pub fn add_callee(&mut self, name: &str, callee: Self) {
        for site in callee.spills {
            self.spills.push(SpillSite { callee: Some(name.to_owned()), ..site });
        }
        sort_sites(&mut self.spills);
    }

    /// Returns the values that are spilled anywhere in the function, with the bytes that they move.
    pub fn spilled_values(&self) -> Vec<Made> {
        group_values(self.spills.iter().flat_map(|site| site.values.iter().cloned()).collect())
    }

    /// Returns each frame that a report may quote.
    pub fn frames(&self) -> Vec<&Frame> {
        let mut locations = vec![&self.entry];
        locations.extend(self.causes.locations());
        for site in self.spills.iter().chain(&self.other_local) {
            locations.push(&site.location);
            locations.extend(site.values.iter().map(|value| &value.location));
        }
        if let Some(registers) = &self.registers {
            locations.extend(registers.lines.iter().map(|&step| &registers.steps[step].location));
        }
        locations.into_iter().flatten().flat_map(|location| &location.frames).collect()
    }
}

fn site_of(function: &Function, lines: &LineTable, access: LocalAccess) -> SpillSite {
    let mut site = SpillSite {
        location: lines.location(function.section, access.offset).cloned(),
        callee: None,
        first_offset: access.offset,
        loop_depth: None,
        loop_start: None,
        bytes: Spills::default(),
        values: Vec::new(),
    };
    site.bytes.add(access.is_store, access.bytes);
    site
}

/// Places are told apart by the user's own line.
fn line_key(location: Option<&Location>) -> Option<(&Path, u32)> {
    own_frame(&location?.frames).map(|frame| (frame.path.as_path(), frame.line))
}

fn group_sites(sites: Vec<SpillSite>) -> Vec<SpillSite> {
    let mut groups: BTreeMap<_, SpillSite> = BTreeMap::new();
    for site in sites {
        let line = line_key(site.location.as_deref()).map(|(path, line)| (path.to_owned(), line));
        let key = (line, site.loop_start);
        if let Some(group) = groups.get_mut(&key) {
            group.bytes.stores += site.bytes.stores;
            group.bytes.loads += site.bytes.loads;
            group.values.extend(site.values);
        } else {
            groups.insert(key, site);
        }
    }
    let mut sites: Vec<SpillSite> = groups.into_values().collect();
    for site in &mut sites {
        site.values = group_values(std::mem::take(&mut site.values));
    }
    sort_sites(&mut sites);
    sites
}

/// A spill in a loop runs many times, so depth counts before bytes.
fn sort_sites(sites: &mut [SpillSite]) {
    sites.sort_by_key(|site| Reverse((site.loop_depth, site.bytes.total())));
}

/// A line's group has the opcode that makes most of it.
pub(super) fn group_values(values: Vec<Made>) -> Vec<Made> {
    let mut groups: BTreeMap<_, (Made, BTreeMap<&str, u32>)> = BTreeMap::new();
    for value in &values {
        let line = line_key(value.location.as_deref());
        let stand_in = line.is_none().then_some((&value.opcode, value.loop_start));
        let empty = || (Made { amount: 0, ..value.clone() }, BTreeMap::new());
        let (group, by_opcode) = groups.entry((line, stand_in)).or_insert_with(empty);
        group.amount += value.amount;
        *by_opcode.entry(&value.opcode).or_default() += value.amount;
    }

    let mut grouped = Vec::new();
    for (group, by_opcode) in groups.into_values() {
        let commonest = by_opcode.into_iter().max_by_key(|&(_, amount)| amount);
        grouped.push(Made { opcode: commonest.map(|(opcode, _)| opcode.to_owned()).unwrap_or_default(), ..group });
    }
    grouped.sort_by_key(|group| Reverse(group.amount));
    grouped
}

/// A function with its disassembly.
struct Disassembled<'a> {
    function: &'a Function,
    lines: &'a LineTable,
    flow: Flow<'a>,
}

impl Disassembled<'_> {
    fn location(&self, index: usize) -> Option<Arc<Location>> {
        self.lines.location(self.function.section, self.flow.code[self.flow.in_source(index)].offset).cloned()
    }

    fn loop_start(&self, index: usize) -> Option<u32> {
        Some(self.flow.code[self.flow.loop_header(index)?].offset)
    }

    /// Gives the `site` of one access its loop and its values.
    fn traced(&self, access: LocalAccess, mut site: SpillSite) -> SpillSite {
        if let Ok(index) = self.flow.code.binary_search_by_key(&access.offset, |instruction| instruction.offset) {
            site.location = self.location(index);
            site.loop_depth = Some(self.flow.loop_depth(index));
            site.loop_start = self.loop_start(index);
            if access.is_spill {
                let makers = self.flow.makers_of_spilled(index, access);
                site.values = makers.into_iter().map(|maker| self.made(maker, access.bytes.min(4))).collect();
            }
        }
        site
    }

    fn made(&self, maker: Option<usize>, amount: u32) -> Made {
        let Some(maker) = maker else {
            return Made { location: None, opcode: String::new(), loop_start: None, amount };
        };
        let opcode = self.flow.code[maker].opcode().to_owned();
        Made { location: self.location(maker), opcode, loop_start: self.loop_start(self.flow.in_source(maker)), amount }
    }

    fn registers(&self) -> Registers {
        let mut steps = Vec::with_capacity(self.flow.code.len());
        for (index, instruction) in self.flow.code.iter().enumerate() {
            steps.push(MachineStep {
                offset: instruction.offset,
                opcode: instruction.opcode().into(),
                live: self.flow.in_use(index).count_ones() as u32,
                loop_depth: self.flow.loop_depth(self.flow.in_source(index)),
                location: self.location(index),
                spills: Spills::default(),
            });
        }
        for access in self.function.local_accesses.iter().filter(|access| access.is_spill) {
            if let Ok(index) = steps.binary_search_by_key(&access.offset, |step| step.offset) {
                steps[index].spills.add(access.is_store, access.bytes);
            }
        }

        let peak = (0..steps.len()).min_by_key(|&index| Reverse(steps[index].live)).unwrap_or(0);
        let each_at_peak = self.held_at(peak);
        Registers {
            peak,
            peak_instruction: self.flow.code[peak].text.clone(),
            held_at_peak: group_values(each_at_peak.clone()),
            each_at_peak,
            lines: highest_of_each_line(&steps),
            loops: self.loops(&steps),
            steps,
        }
    }

    fn held_at(&self, index: usize) -> Vec<Made> {
        let maker = |register: usize| {
            if self.flow.held(index)[register] {
                self.flow.maker_of_register(index, register as u8)
            } else {
                Some(index)
            }
        };
        self.flow.in_use(index).iter_ones().map(|register| self.made(maker(register), 1)).collect()
    }

    fn loops(&self, steps: &[MachineStep]) -> Vec<MachineLoop> {
        let mut by_header: BTreeMap<usize, (MachineLoop, BTreeMap<&str, u32>)> = BTreeMap::new();
        for (index, step) in steps.iter().enumerate() {
            let Some(header) = self.flow.loop_header(index) else { continue };
            let (found, opcodes) = by_header.entry(header).or_default();
            found.instructions += 1;
            found.most_live = found.most_live.max(step.live);
            found.spills.stores += step.spills.stores;
            found.spills.loads += step.spills.loads;
            // A loop ends with the branch that its `for` or `while` makes.
            found.location.clone_from(&step.location);
            *opcodes.entry(self.flow.code[index].opcode()).or_default() += 1;
        }

        let mut loops = Vec::new();
        for (header, (mut found, opcodes)) in by_header {
            found.opcodes = opcodes.into_iter().map(|(opcode, count)| (opcode.to_owned(), count)).collect();
            found.opcodes.sort_by_key(|&(_, count)| Reverse(count));
            loops.push(MachineLoop { start: steps[header].offset, depth: self.flow.loop_depth(header), ..found });
        }
        loops.sort_by_key(|found| {
            Reverse((found.spills.total() > 0, found.depth, found.spills.total(), found.most_live))
        });
        loops
    }
}

fn highest_of_each_line(steps: &[MachineStep]) -> Vec<usize> {
    let mut by_line = FxHashMap::default();
    // Steps in a row mostly share their location, whose own line is then worked out once.
    let mut last: Option<(&Arc<Location>, _)> = None;
    for (index, step) in steps.iter().enumerate() {
        let Some(location) = &step.location else { continue };
        let line = match last {
            Some((earlier, line)) if Arc::ptr_eq(earlier, location) => line,
            _ => line_key(Some(location)),
        };
        last = Some((location, line));
        let highest = by_line.entry(line).or_insert(index);
        if step.live > steps[*highest].live {
            *highest = index;
        }
    }
    let mut lines: Vec<usize> = by_line.into_values().collect();
    lines.sort_by_key(|&index| (Reverse(steps[index].live), index));
    lines
}
