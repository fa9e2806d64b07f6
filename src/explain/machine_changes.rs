//! Finds the values of which the machine code of one build holds more or fewer at its peak than that of another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::machine::{MachineView, Made, Registers, group_values};
use super::own_line::own_frame;
use crate::ir::Location;

/// Lining up two files takes the product of their lines in steps. Beyond this, lines go by their numbers.
const MOST_STEPS: usize = 4_000_000;

/// Why two builds differ in their physical registers.
pub(crate) struct PeakChange<'a> {
    pub old: &'a Registers,
    pub new: &'a Registers,
    /// The peaks are on one line, though an edit may have moved that.
    pub is_on_same_line: bool,
    /// The largest change comes first, and the changes add up to that of the peak.
    pub values: Vec<ValueChange>,
}

pub(crate) struct ValueChange {
    /// The values as the new build makes them, unless only the old one holds any.
    pub made: Made,
    pub old_registers: u32,
    pub new_registers: u32,
}

/// A file's name and a line. Two builds often come from two folders, and the kernel's own file may have any name.
type Line<'a> = (Option<&'a OsStr>, u32);
/// How often each opcode stands for a line.
type Opcodes<'a> = BTreeMap<&'a str, u32>;

impl<'a> PeakChange<'a> {
    pub fn new(old_view: &'a MachineView, new_view: &'a MachineView) -> Option<Self> {
        let (old, new) = (old_view.registers.as_ref()?, new_view.registers.as_ref()?);
        let has_lines = old_view.entry.is_some() && new_view.entry.is_some();
        let moved = moved_lines(&opcodes_by_line(old_view, old), &opcodes_by_line(new_view, new));

        // Values go by their line in the new build, else by that in the old one, and without a line by their opcode.
        let mut groups: BTreeMap<_, [Vec<Made>; 2]> = BTreeMap::new();
        for (side, (view, registers)) in [(old_view, old), (new_view, new)].into_iter().enumerate() {
            for value in &registers.each_at_peak {
                let key = match line_in(view, value.location.as_deref()).filter(|_| has_lines) {
                    Some(line) if side == 1 => (Some(line), None, ""),
                    Some(line) => moved.get(&line).map_or((None, Some(line), ""), |&now| (Some(now), None, "")),
                    None => (None, None, value.opcode.as_str()),
                };
                let location = value.location.clone().filter(|_| has_lines);
                groups.entry(key).or_default()[side].push(Made { location, loop_start: None, ..value.clone() });
            }
        }

        let mut values = Vec::new();
        for [in_old, in_new] in groups.into_values() {
            let (old_registers, new_registers) = (in_old.len() as u32, in_new.len() as u32);
            if old_registers != new_registers {
                let made = group_values(if in_new.is_empty() { in_old } else { in_new }).swap_remove(0);
                values.push(ValueChange { made, old_registers, new_registers });
            }
        }
        values.sort_by_key(|value| Reverse(value.old_registers.abs_diff(value.new_registers)));
        let [before, now] = [(old_view, old), (new_view, new)]
            .map(|(view, registers)| line_in(view, registers.steps[registers.peak].location.as_deref()));
        let is_on_same_line = now.is_some() && before.and_then(|line| moved.get(&line).copied()) == now;
        Some(Self { old, new, is_on_same_line, values })
    }
}

fn line_in<'a>(view: &MachineView, location: Option<&'a Location>) -> Option<Line<'a>> {
    let frame = own_frame(&location?.frames)?;
    let entry = view.entry.as_ref().and_then(|entry| own_frame(&entry.frames));
    let is_own_file = entry.is_some_and(|entry| entry.path == frame.path);
    Some((frame.path.file_name().filter(|_| !is_own_file), frame.line))
}

fn opcodes_by_line<'a>(view: &MachineView, registers: &'a Registers) -> Vec<(Line<'a>, Opcodes<'a>)> {
    let mut lines: BTreeMap<Line<'_>, Opcodes<'_>> = BTreeMap::new();
    for step in &registers.steps {
        if let Some(line) = line_in(view, step.location.as_deref()) {
            *lines.entry(line).or_default().entry(&step.opcode).or_default() += 1;
        }
    }
    lines.into_iter().collect()
}

/// Returns where each line of the old build is in the new one.
///
/// An edit keeps the order of the other lines, so this pairs them in order, such that their opcodes are most alike.
fn moved_lines<'a>(old: &[(Line<'a>, Opcodes<'_>)], new: &[(Line<'a>, Opcodes<'_>)]) -> BTreeMap<Line<'a>, Line<'a>> {
    if old.len() * new.len() > MOST_STEPS {
        return old.iter().map(|&(line, _)| (line, line)).collect();
    }
    // This has the most likeness that the lines from each pair of indices on can reach.
    let mut best = vec![vec![0; new.len() + 1]; old.len() + 1];
    for (i, one) in old.iter().enumerate().rev() {
        for (j, other) in new.iter().enumerate().rev() {
            best[i][j] = (likeness(one, other) + best[i + 1][j + 1]).max(best[i + 1][j]).max(best[i][j + 1]);
        }
    }

    let mut moved = BTreeMap::new();
    let (mut i, mut j) = (0, 0);
    while i < old.len() && j < new.len() {
        if best[i][j] == best[i + 1][j] {
            i += 1;
        } else if best[i][j] == best[i][j + 1] {
            j += 1;
        } else {
            moved.insert(old[i].0, new[j].0);
            (i, j) = (i + 1, j + 1);
        }
    }
    moved
}

/// Returns the percentage of their instructions that two lines share, and a little more if they have one number.
fn likeness((one_line, one): &(Line<'_>, Opcodes<'_>), (other_line, other): &(Line<'_>, Opcodes<'_>)) -> u32 {
    const SAME_NUMBER: u32 = 20;

    if one_line.0 != other_line.0 {
        return 0;
    }
    let shared: u32 = one.iter().map(|(opcode, &count)| count.min(other.get(opcode).copied().unwrap_or(0))).sum();
    let all = one.values().chain(other.values()).sum::<u32>() - shared;
    (100 * u64::from(shared) / u64::from(all)) as u32 + if one_line == other_line { SAME_NUMBER } else { 0 }
}
