//! This file divides a kernel's machine code into its loops, from the encoding alone.

use std::ops::Range;

use index_vec::IndexVec;

use super::trips::Counted;
use super::word::{self, Word};
use crate::analysis::{Equivalence, Loops};
use crate::code::{BlockId, Cfg};

/// A counter is looked for among this many instructions before its loop.
const LONGEST_LEAD_IN: usize = 2000;

/// A function that lies in a kernel's section.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subroutine {
    /// The index of its first instruction.
    pub start: usize,
    /// ptxas's own subroutines are mostly slow paths that seldom run.
    pub is_internal: bool,
    /// It is the slow path of the trigonometric functions of doubles.
    pub reduces_angles: bool,
}

/// A region is a loop without its inner loops. The first is the code outside all loops.
pub(super) struct Regions {
    /// For each region, the one around it, which comes earlier, and its trips if they are a constant.
    pub all: Vec<(usize, Option<u32>)>,
    pub of_instruction: Vec<usize>,
}

impl Regions {
    /// A callee counts as part of the deepest loop that calls it. `subroutines` are in order.
    pub fn new(code: &[Word], subroutines: &[Subroutine], architecture: u32) -> Self {
        let mut regions = Self { all: vec![(0, Some(1))], of_instruction: vec![0; code.len()] };
        for range in functions(code, subroutines) {
            let mut outer = 0;
            if subroutines.iter().any(|subroutine| subroutine.start == range.start && !subroutine.is_internal) {
                let calls_it = |&index: &usize| {
                    code[index].opcode() == word::CALL_REL
                        && code[index].target(index, architecture) == Some(range.start)
                };
                let callers = (0..range.start).filter(calls_it).map(|index| regions.of_instruction[index]);
                outer = callers.max_by_key(|&region| regions.depth(region)).unwrap_or(0);
            }
            regions.add_function(&FunctionGraph::new(code, range, architecture), outer);
        }
        regions
    }

    pub fn depth(&self, region: usize) -> usize {
        std::iter::successors(Some(region), |&inner| Some(self.all[inner].0)).take_while(|&found| found != 0).count()
    }

    fn add_function(&mut self, function: &FunctionGraph<'_>, outer: usize) {
        self.of_instruction[function.range.clone()].fill(outer);
        let Ok(loops) = Loops::of_graph(&function.cfg) else { return };

        // An outer loop's header comes first in this order, so an inner loop overwrites its part.
        for found in function.cfg.order.iter().filter_map(|&block| loops.headed_by(block)) {
            let header = function.blocks[found.blocks[0]].start;
            self.all.push((self.of_instruction[header], function.trips(&found.blocks, &loops)));
            for &block in &found.blocks {
                self.of_instruction[function.blocks[block].clone()].fill(self.all.len() - 1);
            }
        }
    }
}

/// Returns the range of the kernel's own code, and that of each of its `subroutines`.
fn functions(code: &[Word], subroutines: &[Subroutine]) -> Vec<Range<usize>> {
    let mut starts = vec![0];
    starts.extend(subroutines.iter().map(|subroutine| subroutine.start));
    starts.push(code.len());
    starts.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect()
}

/// The loops around each instruction as the encoding tells them, for code that is not disassembled.
pub(crate) struct LoopNest(Vec<(u32, Option<u32>)>);

impl LoopNest {
    pub(super) fn new(code: &[Word], subroutines: &[Subroutine], architecture: u32) -> Option<Self> {
        let mut nest = vec![(0, None); code.len()];
        for range in functions(code, subroutines) {
            let FunctionGraph { blocks, cfg, .. } = FunctionGraph::new(code, range, architecture);
            let loops = Loops::of_graph(&cfg).ok()?;
            for (block, range) in blocks.iter_enumerated() {
                let start = loops.around(block).map(|around| (blocks[around.blocks[0]].start * word::BYTES) as u32);
                nest[range.clone()].fill((loops.depth(block), start));
            }
        }
        Some(Self(nest))
    }

    /// Returns the depth of the instruction at `offset`, and the offset at which its innermost loop starts.
    pub fn around(&self, offset: u32) -> Option<(u32, Option<u32>)> {
        self.0.get(offset as usize / word::BYTES).copied()
    }
}

/// Where an instruction lies in the control flow. A block is named by the index of its first instruction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    pub block: usize,
    /// The first of the blocks that always run as often as this one.
    pub class: usize,
    /// The nearest block of the same loop that every path to the class passes.
    pub above: Option<usize>,
}

/// Returns the position of each instruction.
pub(super) fn positions(code: &[Word], subroutines: &[Subroutine], architecture: u32) -> Vec<Position> {
    let mut positions = vec![Position::default(); code.len()];
    for range in functions(code, subroutines) {
        let FunctionGraph { blocks, cfg, .. } = FunctionGraph::new(code, range, architecture);
        let Ok(loops) = Loops::of_graph(&cfg) else { continue };
        let may_stop = |block: BlockId| matches!(code[blocks[block].end - 1].opcode(), word::EXIT | word::RET);
        let equivalence = Equivalence::new(&cfg, &loops, may_stop);
        let header = |block: BlockId| loops.around(block).map(|around| around.blocks[0]);
        for (block, range) in blocks.iter_enumerated() {
            let class = equivalence.class_of[block];
            let above = equivalence.above(class).find(|&other| header(other) == header(block));
            let above = above.map(|other| blocks[other].start);
            positions[range.clone()].fill(Position { block: range.start, class: blocks[class].start, above });
        }
    }
    positions
}

/// Returns, in order, the blocks of the function in `range` that run only with or after an instruction that `is_gate`.
pub(super) fn reached_only_through(
    code: &[Word],
    range: Range<usize>,
    architecture: u32,
    is_gate: impl Fn(usize) -> bool,
) -> Vec<Range<usize>> {
    let FunctionGraph { blocks, cfg, .. } = FunctionGraph::new(code, range, architecture);
    let mut is_open = index_vec::index_vec![false; blocks.len()];
    let mut pending = Vec::from_iter(cfg.order.first().copied());
    while let Some(block) = pending.pop() {
        if !is_open[block] && !blocks[block].clone().any(&is_gate) {
            is_open[block] = true;
            pending.extend(&cfg.successors[block]);
        }
    }
    let mut behind: Vec<_> =
        cfg.order.iter().filter(|&&block| !is_open[block]).map(|&block| blocks[block].clone()).collect();
    behind.sort_by_key(|block| block.start);
    behind
}

/// Returns, for each of the `marks` in the function in `range`, what may run from that mark on and up to the next one.
///
/// The `marks` are indices of instructions, in order.
pub(super) fn reached_from(
    code: &[Word],
    range: Range<usize>,
    architecture: u32,
    marks: &[usize],
) -> Vec<Vec<Range<usize>>> {
    let FunctionGraph { blocks, cfg, .. } = FunctionGraph::new(code, range, architecture);
    let mut stretches = Vec::new();
    for &mark in marks {
        let mut reached = Vec::new();
        let mut is_entered = index_vec::index_vec![false; blocks.len()];
        let mut pending = vec![(BlockId::new(blocks.raw.partition_point(|block| block.end <= mark)), mark + 1)];
        while let Some((block, start)) = pending.pop() {
            let next = marks[marks.partition_point(|&other| other < start)..].first();
            if let Some(&next) = next.filter(|&&next| next < blocks[block].end) {
                reached.push(start..next + 1);
                continue;
            }
            reached.push(start..blocks[block].end);
            for &successor in &cfg.successors[block] {
                if !std::mem::replace(&mut is_entered[successor], true) {
                    pending.push((successor, blocks[successor].start));
                }
            }
        }
        stretches.push(reached);
    }
    stretches
}

struct FunctionGraph<'a> {
    code: &'a [Word],
    architecture: u32,
    range: Range<usize>,
    blocks: IndexVec<BlockId, Range<usize>>,
    cfg: Cfg,
}

impl<'a> FunctionGraph<'a> {
    fn new(code: &'a [Word], range: Range<usize>, architecture: u32) -> Self {
        // ptxas spells some jumps as calls. A true call leads to the start of a function.
        let jump_target = |index: usize| {
            let is_jump = matches!(code[index].opcode(), word::BRA | word::CALL_REL);
            let target = code[index].target(index, architecture).filter(|_| is_jump)?;
            (range.contains(&target) && target != range.start).then_some(target)
        };
        let ends_block = |index: usize| {
            jump_target(index).is_some() || matches!(code[index].opcode(), word::BRX | word::EXIT | word::RET)
        };

        let mut starts = vec![range.start, range.end];
        for index in range.clone().filter(|&index| ends_block(index)) {
            starts.push(index + 1);
            starts.extend(jump_target(index));
        }
        starts.sort_unstable();
        starts.dedup();
        let blocks: IndexVec<BlockId, Range<usize>> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let block_at = |index: usize| BlockId::new(starts.partition_point(|&start| start < index));

        let mut successors: IndexVec<BlockId, Vec<BlockId>> = IndexVec::new();
        for block in &blocks {
            let last = block.end - 1;
            let mut targets = Vec::from_iter(jump_target(last).map(block_at));
            let is_always_taken = ends_block(last) && code[last].conditions().is_some_and(|all| all.is_empty());
            if !is_always_taken && block.end < range.end {
                targets.push(block_at(block.end));
            }
            successors.push(targets);
        }
        add_indexed_branches(&mut successors, |block| code[blocks[block].end - 1].opcode() == word::BRX);
        Self { code, architecture, range, blocks, cfg: Cfg::new(successors) }
    }

    /// Returns the trips of the loop with these blocks, if it has one way out and a constant decides that.
    fn trips(&self, blocks: &[BlockId], loops: &Loops) -> Option<u32> {
        let header = blocks[0];
        let leaves = |block: BlockId| {
            let successors = &self.cfg.successors[block];
            let may_exit = self.code[self.blocks[block].end - 1].opcode() == word::EXIT;
            may_exit
                || successors.iter().any(|&next| loops.exits(block, next) > loops.depth(block) - loops.depth(header))
        };
        let exiting: Vec<BlockId> = blocks.iter().copied().filter(|&block| leaves(block)).collect();
        let [exiting] = exiting[..] else { return None };

        let start = self.blocks[header].start;
        let body = start..blocks.iter().map(|&block| self.blocks[block].end).max()?;
        let exit = self.blocks[exiting].end - 1;
        if !body.contains(&exit) || loops.depth(exiting) != loops.depth(header) {
            return None;
        }

        // What was known at the header of a loop around this one holds only for its first trip.
        let block_of = |index: usize| BlockId::new(self.blocks.raw.partition_point(|block| block.end <= index));
        let outer_depth = loops.depth(header) - 1;
        let lead_in = (self.range.start.max(start.saturating_sub(LONGEST_LEAD_IN))..start).rev();
        let lead_in = lead_in.take_while(|&index| loops.depth(block_of(index)) >= outer_depth).count();
        let is_in_other_loop = |index: usize| loops.depth(block_of(index)) != outer_depth + u32::from(index >= start);
        let counted = Counted {
            code: self.code,
            architecture: self.architecture,
            before: start - lead_in..start,
            leaves_if_taken: body.contains(&(exit + 1)),
            body,
            exit,
            is_in_other_loop: &is_in_other_loop,
        };
        counted.trips()
    }
}

/// The targets of an indexed branch are in a table. They are taken to be the later blocks that nothing else leads to.
fn add_indexed_branches(successors: &mut IndexVec<BlockId, Vec<BlockId>>, is_indexed: impl Fn(BlockId) -> bool) {
    let reached: rustc_hash::FxHashSet<BlockId> = successors.iter().flatten().copied().collect();
    let mut latest: Option<BlockId> = None;
    for block in successors.indices() {
        if let Some(branch) = latest
            && !reached.contains(&block)
        {
            successors[branch].push(block);
        }
        if is_indexed(block) {
            latest = Some(block);
        }
    }
}
