//! The values that are live at the peak, by the line that defines them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Advice, Listing, Value};
use crate::analysis::Analysis;
use crate::ir::Frame;
use crate::mir::{BlockId, Function};
use crate::target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Explanation {
    /// The step of the peak.
    pub step: u32,
    /// The first step of the loop that the peak is in, or else of the loop with the most pressure.
    pub hot_loop: Option<u32>,
    /// The heaviest first.
    pub groups: Vec<Group>,
    pub advice: Advice,
}

/// Values from one source line; or, of those without a line, the ones that one operation makes in one block.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub frames: Vec<Frame>,
    pub operation: String,
    pub units: u32,
    pub held: Vec<Held>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    /// An index into the listing's values.
    pub value: usize,
    pub definition: Option<u32>,
    /// The step, and how many instructions away it is by the shortest path.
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

impl Explanation {
    /// `None` for a function without instructions.
    pub fn new(function: &Function, analysis: &Analysis, listing: &Listing, target: Target) -> Option<Self> {
        let step = listing.peak()?;
        let flow = Flow::new(function, analysis, listing);
        let in_loops = (0..listing.steps.len() as u32).filter(|&step| listing.step(step).loop_depth > 0);
        let hottest = in_loops.min_by_key(|&step| Reverse((listing.step(step).units, listing.step(step).loop_depth)));
        let hot_loop = hottest.and_then(|step| analysis.loops.around(listing.step(step).at.block));
        let hot_blocks: FxHashSet<BlockId> = hot_loop.iter().flat_map(|found| &found.blocks).copied().collect();
        let hot_loop = hot_loop.map(|found| flow.steps[found.blocks[0].index()].start);

        let mut groups: Vec<Group> = Vec::new();
        let mut by_key = FxHashMap::default();
        let is_held =
            |(_, value): &(usize, &Value)| value.class.units() > 0 && value.is_live_at(listing.step(step).point);
        for (index, value) in listing.values.iter().enumerate().filter(is_held) {
            let in_hot_loop =
                |steps: &[u32]| steps.iter().any(|&step| hot_blocks.contains(&listing.step(step).at.block));
            let in_loop = match hot_loop {
                _ if in_hot_loop(&value.defs) => Some(InLoop::Written),
                _ if in_hot_loop(&value.uses) => Some(InLoop::Read),
                Some(top) if value.is_live_at(2 * top) => Some(InLoop::PassesThrough),
                _ => None,
            };
            let definition = listing.definition(value, step);
            let defining = definition.map(|definition| listing.step(definition));
            let frames =
                defining.and_then(|step| Some(step.origin.location.as_ref()?.frames.clone())).unwrap_or_default();
            let operation = match defining {
                Some(step) if listing.is_assembly => mnemonic(&step.printed.text),
                Some(step) => function.instr(step.at).opcode(),
                None => "live on entry",
            };
            let group = *by_key
                .entry((frames.clone(), frames.is_empty().then_some((operation, defining.map(|step| step.at.block)))))
                .or_insert_with(|| {
                    groups.push(Group { frames, operation: operation.into(), units: 0, held: Vec::new() });
                    groups.len() - 1
                });
            groups[group].units += value.class.units();
            groups[group].held.push(Held { value: index, definition, next_use: flow.next_use(value, step), in_loop });
        }
        groups.iter_mut().for_each(|group| group.held.sort_by_key(|held| held.definition));
        groups.sort_by_key(|group| (Reverse(group.units), group.frames.is_empty(), group.held[0].definition));
        Some(Self { step, hot_loop, advice: Advice::new(function, listing, &groups, step, target), groups })
    }
}

fn mnemonic(assembly: &str) -> &str {
    let is_opcode = |word: &&str| word.starts_with(|c: char| c.is_ascii_lowercase());
    let lines = assembly.lines().map(str::trim).filter(|line| !line.starts_with(['.', '/']));
    lines.flat_map(str::split_whitespace).find(is_opcode).unwrap_or("undefined")
}

struct Flow<'a> {
    function: &'a Function,
    analysis: &'a Analysis,
    listing: &'a Listing,
    /// By block.
    steps: Vec<Range<u32>>,
}

impl<'a> Flow<'a> {
    fn new(function: &'a Function, analysis: &'a Analysis, listing: &'a Listing) -> Self {
        let bound = |block: usize| listing.steps.partition_point(|step| step.at.block.index() < block) as u32;
        let steps = (0..function.blocks().len()).map(|block| bound(block)..bound(block + 1)).collect();
        Self { function, analysis, listing, steps }
    }

    /// The nearest use that the value which is live at `from` can reach.
    fn next_use(&self, value: &Value, from: u32) -> Option<(u32, u32)> {
        let start = self.listing.step(from).point.div_ceil(2);
        let mut seen = FxHashSet::default();
        let mut pending = BinaryHeap::from([Reverse((start - from, self.listing.step(from).at.block, start))]);
        let mut nearest: Option<(u32, u32)> = None;
        while let Some(Reverse((distance, block, start))) = pending.pop() {
            if nearest.is_some_and(|(_, known)| known <= distance) {
                break;
            }
            let end = self.steps[block.index()].end;
            let first = |steps: &[u32]| steps.get(steps.partition_point(|&s| s < start)).copied().filter(|&s| s < end);
            let is_phi = |step: u32| self.function.instr(self.listing.step(step).at).is_phi();
            match (first(&value.uses), first(&value.defs)) {
                (Some(used), defined) if is_phi(used) || defined.is_none_or(|defined| used <= defined) => {
                    nearest = [nearest, Some((used, distance + used - start))]
                        .into_iter()
                        .flatten()
                        .min_by_key(|use_| use_.1);
                }
                (_, Some(_)) => {}
                (_, None) => pending.extend(
                    (self.analysis.successors(block).iter().filter(|&&next| seen.insert(next)))
                        .map(|&next| Reverse((distance + end - start, next, self.steps[next.index()].start))),
                ),
            }
        }
        nearest
    }
}
