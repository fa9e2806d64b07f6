//! Reorders arithmetic within blocks to lower the pressure.
//!
//! ptxas schedules for pressure too, but it cannot move a volatile access past another. A plan made for llc's order
//! would demote values that ptxas never needed to keep, and freeze that order besides.
//!
//! A block's steps form a graph of what must come after what. Steps with side effects keep their order in it, and so
//! do those whose order decides [what ptxas fuses](super::folding). Several schedules are made, by sinking and by list
//! scheduling, and the one that exceeds the limit least is kept. That may be llc's own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use log::debug;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::steps::{Step, Steps};
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Instr, VReg};

/// Returns the function with each block that needs more than `units` in its best order, unless no block gains.
pub(super) fn apply(analysis: &Analysis, units: u32, in_kernel: bool) -> Option<Code> {
    let steps = Steps::new(analysis);
    let code = steps.code;
    let is_crowded = |block: BlockId| steps.blocks[block].iter().any(|step| steps.units_at(block, step) > units);
    // A debug instruction describes the registers at its place, which a new order would falsify.
    let may_move = |block: BlockId| !code.blocks[block].instrs.iter().any(Instr::is_debug);

    let crowded = code.cfg.order.par_iter().copied().filter(|&block| is_crowded(block) && may_move(block));
    let mut orders: Vec<(BlockId, Vec<usize>)> =
        crowded.map(|block| (block, best_order(&steps, block, units, in_kernel))).collect();
    orders.retain(|(_, order)| !order.is_sorted());
    if orders.is_empty() {
        return None;
    }

    let mut reordered = code.clone();
    for (block, order) in orders {
        debug!("{} runs its steps in the order {order:?}", steps.describe_block(block));
        let indices = order.into_iter().flat_map(|step| steps.blocks[block][step].instrs.clone());
        reordered.blocks[block].instrs = indices.map(|index| code.blocks[block].instrs[index].clone()).collect();
    }
    Some(reordered)
}

/// A list schedule may look this far ahead for a step that brings values nearer to their last use.
const WINDOWS: [usize; 3] = [1, 24, 160];

/// Returns the numbers of the block's steps, in the order in which they should run.
fn best_order(steps: &Steps<'_>, block: BlockId, units: u32, in_kernel: bool) -> Vec<usize> {
    let graph = Graph::new(steps, block, in_kernel);
    let given: Vec<usize> = (0..graph.nodes.len()).collect();
    let sunk = graph.sink(&given);
    let listed: Vec<Vec<usize>> =
        WINDOWS.par_iter().map(|&window| graph.sink(&graph.list_schedule(&sunk, window))).collect();
    [given, sunk].into_iter().chain(listed).min_by_key(|order| graph.excess(order, units)).unwrap_or_default()
}

type Indices = SmallVec<[usize; 4]>;

/// One definition's result, or a register's value on entry.
#[derive(Default)]
struct LiveRange {
    units: u32,
    /// The node that writes it. A value on entry has none.
    writer: Option<usize>,
    readers: Indices,
    is_live_out: bool,
}

/// One step. It reads and writes values, and has other nodes as its predecessors and successors.
#[derive(Default)]
struct Node {
    reads: Indices,
    writes: Indices,
    predecessors: Indices,
    successors: Indices,
    is_movable: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    #[default]
    Folded,
    MayBranch,
}

/// Keeps the steps that ptxas may fold on their side of each step that may branch. The two kinds come in runs, by turns.
#[derive(Default)]
struct Turns {
    turn: Turn,
    run: Vec<usize>,
    run_before: Vec<usize>,
}

impl Turns {
    /// Adds a node, and returns the last run of the other kind, which it must follow.
    fn take(&mut self, turn: Turn, node: usize) -> &[usize] {
        if turn != self.turn {
            self.turn = turn;
            self.run_before = std::mem::take(&mut self.run);
        }
        self.run.push(node);
        &self.run_before
    }
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    values: Vec<LiveRange>,
    units_on_entry: u32,
}

impl Graph {
    fn new(steps: &Steps<'_>, block: BlockId, in_kernel: bool) -> Self {
        let mut graph = Self::default();
        let mut value_of: FxHashMap<VReg, usize> = FxHashMap::default();
        for &register in steps.analysis.live_in(block) {
            graph.units_on_entry += steps.units(register);
            value_of.insert(register, graph.add_value(steps.units(register), None));
        }

        let mut last_fixed = None;
        let mut last_of_web = FxHashMap::default();
        let mut turns = Turns::default();
        for (index, step) in steps.blocks[block].iter().enumerate() {
            let mut node = graph.connect_registers(steps, step, &mut value_of);
            let is_asynchronous = step.uses.iter().chain(&step.defs).any(|&register| steps.is_asynchronous(register));
            let instr = &steps.code.blocks[block].instrs[step.instrs.start];
            node.is_movable = !is_asynchronous && instr.is_movable(in_kernel);
            if let Some(web) = steps.folding().web_of(instr) {
                node.predecessors.extend(last_of_web.insert(web, index));
            }
            if steps.folding().involves(instr) {
                node.predecessors.extend_from_slice(turns.take(Turn::Folded, index));
            }
            if instr.may_branch() {
                node.predecessors
                    .extend(turns.take(Turn::MayBranch, index).iter().copied().filter(|&earlier| earlier != index));
            }
            if !node.is_movable {
                node.predecessors.extend(last_fixed);
                last_fixed = Some(index);
            }
            // A branch stays last, so it follows every other step.
            if step.ends_block {
                node.predecessors.extend(0..index);
            }
            graph.add_node(node);
        }

        for register in steps.analysis.live_out(block) {
            if let Some(&value) = value_of.get(register) {
                graph.values[value].is_live_out = true;
            }
        }
        graph
    }

    /// Starts the next node, with the predecessors that its registers demand. `value_of` has what each register holds.
    fn connect_registers(&mut self, steps: &Steps<'_>, step: &Step, value_of: &mut FxHashMap<VReg, usize>) -> Node {
        let index = self.nodes.len();
        let mut node = Node::default();
        for register in &step.uses {
            if let Some(&value) = value_of.get(register) {
                node.reads.push(value);
                node.predecessors.extend(self.values[value].writer);
            }
        }
        for &register in &step.defs {
            let value = self.add_value(steps.units(register), Some(index));
            node.writes.push(value);
            // A register may be overwritten only once its old value has been written and read.
            if let Some(old) = value_of.insert(register, value) {
                node.predecessors.extend_from_slice(&self.values[old].readers);
                node.predecessors.extend(self.values[old].writer.filter(|&writer| writer != index));
            }
        }
        node
    }

    fn add_value(&mut self, units: u32, writer: Option<usize>) -> usize {
        self.values.push(LiveRange { units, writer, ..LiveRange::default() });
        self.values.len() - 1
    }

    fn add_node(&mut self, mut node: Node) {
        let index = self.nodes.len();
        node.predecessors.sort_unstable();
        node.predecessors.dedup();
        for &earlier in &node.predecessors {
            self.nodes[earlier].successors.push(index);
        }
        for &value in &node.reads {
            self.values[value].readers.push(index);
        }
        self.nodes.push(node);
    }

    /// Returns how many readers each value has. The end of the block counts as one for a value that outlives it.
    fn reader_counts(&self) -> Vec<u32> {
        let count = |value: &LiveRange| value.readers.len() as u32 + if value.is_live_out { 1 } else { 0 };
        self.values.iter().map(count).collect()
    }

    /// Returns the units that running a node adds, given how many readers each value has left.
    fn growth(&self, node: usize, readers_left: &[u32]) -> i64 {
        let mut growth = 0;
        for &value in &self.nodes[node].writes {
            if readers_left[value] > 0 {
                growth += i64::from(self.values[value].units);
            }
        }
        for &value in &self.nodes[node].reads {
            if readers_left[value] == 1 {
                growth -= i64::from(self.values[value].units);
            }
        }
        growth
    }

    /// Returns the growth at each position of `order`.
    fn growths(&self, order: &[usize]) -> Vec<i64> {
        let mut readers_left = self.reader_counts();
        let mut growths = Vec::with_capacity(order.len());
        for &node in order {
            growths.push(self.growth(node, &readers_left));
            for &value in &self.nodes[node].reads {
                readers_left[value] -= 1;
            }
        }
        growths
    }

    /// Sums the squares of what exceeds `units`, so that a high peak counts for more than a long stretch just over.
    fn excess(&self, order: &[usize], units: u32) -> i64 {
        let mut over = i64::from(self.units_on_entry) - i64::from(units);
        let mut excess = 0;
        for growth in self.growths(order) {
            over += growth;
            excess += over.max(0).pow(2);
        }
        excess
    }

    /// Puts off each movable step that frees no more than it defines, until something needs it.
    fn sink(&self, order: &[usize]) -> Vec<usize> {
        enum Visit {
            Enter(usize),
            Emit(usize),
        }

        let mut roots = Vec::new();
        for (&node, growth) in order.iter().zip(self.growths(order)) {
            if !self.nodes[node].is_movable || growth < 0 {
                roots.push(node);
            }
        }
        // Whatever no root needs comes last.
        roots.extend(order);

        let position = positions(order);
        let mut is_entered = vec![false; order.len()];
        let mut sunk = Vec::with_capacity(order.len());
        let mut stack: Vec<Visit> = roots.into_iter().rev().map(Visit::Enter).collect();
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Emit(node) => sunk.push(node),
                Visit::Enter(node) if is_entered[node] => {}
                Visit::Enter(node) => {
                    is_entered[node] = true;
                    stack.push(Visit::Emit(node));
                    // The predecessor that came first goes on top, so that they keep their order.
                    let mut needed: Indices =
                        self.nodes[node].predecessors.iter().copied().filter(|&earlier| !is_entered[earlier]).collect();
                    needed.sort_unstable_by_key(|&earlier| Reverse(position[earlier]));
                    stack.extend(needed.into_iter().map(Visit::Enter));
                }
            }
        }
        sunk
    }

    /// Takes any ready step that does not add to the pressure, or else the most promising of the next few in `order`.
    fn list_schedule(&self, order: &[usize], window: usize) -> Vec<usize> {
        let position = positions(order);
        let mut readers_left = self.reader_counts();
        let mut waits_for: Vec<usize> = self.nodes.iter().map(|node| node.predecessors.len()).collect();
        // These two sets hold positions in `order`.
        let mut ready: BTreeSet<usize> = (0..order.len()).filter(|&at| waits_for[order[at]] == 0).collect();
        let mut harmless = BTreeSet::new();

        let mut schedule = Vec::with_capacity(order.len());
        while let Some(&first) = ready.first() {
            let at = harmless.pop_first().unwrap_or_else(|| {
                let next_few = ready.range(first..first + window).copied();
                next_few.min_by_key(|&at| Reverse(self.promise(order[at], &readers_left))).unwrap_or(first)
            });
            ready.remove(&at);
            schedule.push(order[at]);

            let node = &self.nodes[order[at]];
            for &value in &node.reads {
                readers_left[value] -= 1;
            }
            for &later in &node.successors {
                waits_for[later] -= 1;
                if waits_for[later] == 0 {
                    ready.insert(position[later]);
                }
            }

            // Only a step that has just become ready, or a value's last reader, can have become harmless.
            let almost_dead = node.reads.iter().filter(|&&value| readers_left[value] == 1);
            for &other in node.successors.iter().chain(almost_dead.flat_map(|&value| &self.values[value].readers)) {
                let has_inputs = !self.nodes[other].reads.is_empty();
                if ready.contains(&position[other]) && has_inputs && self.growth(other, &readers_left) <= 0 {
                    harmless.insert(position[other]);
                }
            }
        }
        schedule
    }

    /// Scores a node by what it frees less what it defines. A read frees its share among the value's remaining readers.
    fn promise(&self, node: usize, readers_left: &[u32]) -> i64 {
        // Every count of readers up to 8 divides this, so most shares are exact.
        const SCALE: i64 = 840;

        let mut promise = 0;
        for &value in &self.nodes[node].reads {
            promise += SCALE * i64::from(self.values[value].units) / i64::from(readers_left[value]);
        }
        for &value in &self.nodes[node].writes {
            promise -= SCALE * i64::from(self.values[value].units);
        }
        promise
    }
}

/// Returns where each node stands in `order`.
fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    for (position, &node) in order.iter().enumerate() {
        positions[node] = position;
    }
    positions
}
