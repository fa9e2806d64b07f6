//! Groups the values that are live at the peak by the line that defines them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::listing::{ListedInstr, Listing, Value};
use crate::analysis::Analysis;
use crate::code::BlockId;
use crate::ir::Frame;

/// The values from one source line; or, of those without a line, the ones that one operation makes in one block.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub frames: Vec<Frame>,
    pub operation: String,
    pub units: u32,
    pub held: Vec<Held>,
}

/// A value that is live at the peak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    /// Its index among the listing's values.
    pub value: usize,
    pub definition: Option<u32>,
    /// The step that reads it next, and how many instructions away that is by the shortest path.
    pub next_use: Option<(u32, u32)>,
    pub in_loop: Option<InLoop>,
}

/// What the hot loop does with a value that is live in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InLoop {
    Written,
    Read,
    PassesThrough,
}

/// The loop that has the most pressure, and among those the deepest.
pub(super) struct HotLoop {
    pub first_step: u32,
    blocks: FxHashSet<BlockId>,
}

impl HotLoop {
    pub fn find(analysis: &Analysis, listing: &Listing) -> Option<Self> {
        let in_loops = listing.steps.iter().filter(|step| step.loop_depth > 0);
        let hottest = in_loops.min_by_key(|step| Reverse((step.units, step.loop_depth)))?;
        let blocks = &analysis.loops.around(hottest.at.block)?.blocks;
        Some(Self { first_step: listing.steps_of(blocks[0]).start, blocks: blocks.iter().copied().collect() })
    }

    fn role_of(&self, value: &Value, listing: &Listing) -> Option<InLoop> {
        let any_inside = |steps: &[u32]| steps.iter().any(|&step| self.blocks.contains(&listing.step(step).at.block));
        if any_inside(&value.defs) {
            Some(InLoop::Written)
        } else if any_inside(&value.uses) {
            Some(InLoop::Read)
        } else if value.is_live_at(2 * self.first_step) {
            Some(InLoop::PassesThrough)
        } else {
            None
        }
    }
}

/// What the values of one group have in common.
#[derive(PartialEq, Eq, Hash)]
enum GroupKey<'a> {
    Line(&'a [Frame]),
    Operation(&'a str, BlockId),
    LiveOnEntry,
}

impl<'a> GroupKey<'a> {
    fn of(definition: Option<&'a ListedInstr>) -> Self {
        let Some(step) = definition else { return Self::LiveOnEntry };
        match &step.origin.location {
            Some(location) if !location.frames.is_empty() => Self::Line(&location.frames),
            _ => Self::Operation(&step.printed.operation, step.at.block),
        }
    }
}

/// Returns the values that are live at step `peak`, with the heaviest group first.
pub(super) fn groups(analysis: &Analysis, listing: &Listing, peak: u32, hot_loop: Option<&HotLoop>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut by_key = FxHashMap::default();
    for (index, value) in listing.values.iter().enumerate() {
        if value.class.units() == 0 || !value.is_live_at(listing.step(peak).point) {
            continue;
        }
        let definition = listing.definition(value, peak);
        let defining_step = definition.map(|step| listing.step(step));
        let position = *by_key.entry(GroupKey::of(defining_step)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(empty_group(defining_step));
        }

        groups[position].units += value.class.units();
        groups[position].held.push(Held {
            value: index,
            definition,
            next_use: next_use(analysis, listing, value, peak),
            in_loop: hot_loop.and_then(|hot_loop| hot_loop.role_of(value, listing)),
        });
    }

    for group in &mut groups {
        group.held.sort_by_key(|held| held.definition);
    }
    groups.sort_by_key(|group| (Reverse(group.units), group.frames.is_empty(), group.held[0].definition));
    groups
}

fn empty_group(definition: Option<&ListedInstr>) -> Group {
    let location = definition.and_then(|step| step.origin.location.as_ref());
    Group {
        frames: location.map(|location| location.frames.clone()).unwrap_or_default(),
        operation: definition.map_or("live on entry", |step| &step.printed.operation).to_owned(),
        units: 0,
        held: Vec::new(),
    }
}

/// Returns the nearest step that reads the value which is live at step `from`, and how many instructions away that is.
///
/// It is a shortest-path search over the blocks.
fn next_use(analysis: &Analysis, listing: &Listing, value: &Value, from: u32) -> Option<(u32, u32)> {
    // The step itself is still to come if the value is looked at in front of it.
    let start = listing.step(from).point.div_ceil(2);
    let mut pending = BinaryHeap::from([Reverse((start - from, listing.step(from).at.block, start))]);
    let mut seen = FxHashSet::default();
    let mut nearest: Option<(u32, u32)> = None;

    while let Some(Reverse((distance, block, start))) = pending.pop() {
        if nearest.is_some_and(|(_, known)| known <= distance) {
            break;
        }
        let rest = start..listing.steps_of(block).end;
        let overwritten = first_in(&value.defs, &rest);

        if let Some(used) = first_in(&value.uses, &rest) {
            // A PHI reads on the edge, before any instruction of its block writes.
            let is_phi = analysis.code.instr(listing.step(used).at).is_phi();
            let distance = distance + used - start;
            let is_reached = is_phi || overwritten.is_none_or(|overwritten| used <= overwritten);
            if is_reached && nearest.is_none_or(|(_, known)| distance < known) {
                nearest = Some((used, distance));
            }
        } else if overwritten.is_none() {
            for &next in analysis.successors(block) {
                if seen.insert(next) {
                    pending.push(Reverse((distance + rest.end - start, next, listing.steps_of(next).start)));
                }
            }
        }
    }
    nearest
}

/// Returns the first of the sorted `steps` that lies in `range`.
fn first_in(steps: &[u32], range: &Range<u32>) -> Option<u32> {
    let first = *steps.get(steps.partition_point(|&step| step < range.start))?;
    range.contains(&first).then_some(first)
}
