//! Reorders arithmetic within blocks to lower the pressure.
//!
//! ptxas schedules for pressure too, but it cannot move a volatile access past another. A plan made for llc's order
//! would demote values that ptxas never needed to keep, and freeze that order besides.
//!
//! Instructions with side effects keep their order. Several schedules are made of each crowded block, and the one
//! that exceeds the limit least is kept, which may be llc's own.

use std::collections::BTreeSet;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::code::Code;
use crate::analysis::Analysis;
use crate::mir::{BlockId, Function, Instr, InstrId, VReg};
use crate::pass::FunctionEditor;
use crate::target::nvptx;

/// How far a schedule may look ahead for an instruction that brings values nearer to their last use.
const WINDOWS: [usize; 3] = [1, 24, 160];

/// `None` if no block gains.
pub(super) fn apply(function: &Function, analysis: &Analysis, units: u32, in_kernel: bool) -> Option<Function> {
    let code = Code::new(function, analysis, &FxHashMap::default());
    let is_crowded = |block: &&BlockId| code.steps[**block].iter().any(|step| code.units_at(**block, step) > units);
    // A debug instruction describes the registers at its place, which a new order would falsify.
    let may_move = |block: &&BlockId| !function.block(**block).instrs().iter().any(Instr::is_debug);
    let blocks = analysis.cfg.order.par_iter().filter(is_crowded).filter(may_move);
    let orders: Vec<_> = blocks.map(|&block| (block, Graph::new(&code, block, in_kernel).best_order(units))).collect();

    let mut editor = FunctionEditor::new(function, analysis);
    for (block, order) in orders {
        let sources = order.into_iter().flat_map(|step| code.steps[block][step].instrs.clone());
        for (index, source) in sources.enumerate().filter(|(index, source)| index != source) {
            editor.replace(InstrId { block, index }, Some(function.block(block).instrs()[source].clone()));
        }
    }
    editor.finish()
}

type Indices = SmallVec<[usize; 4]>;

/// One definition's result, or a register's value on entry.
#[derive(Default)]
struct Value {
    units: u32,
    users: Indices,
    live_out: bool,
}

#[derive(Default)]
struct Node {
    reads: Indices,
    writes: Indices,
    successors: Indices,
    predecessors: Indices,
    movable: bool,
}

/// A block's steps and what each must come after.
struct Graph {
    nodes: Vec<Node>,
    values: Vec<Value>,
    units_on_entry: u32,
}

impl Graph {
    fn new(code: &Code<'_>, block: BlockId, in_kernel: bool) -> Self {
        let mut graph = Self { nodes: Vec::new(), values: Vec::new(), units_on_entry: 0 };
        // Each register's present value, and the step that wrote it.
        let mut current: FxHashMap<VReg, (usize, Option<usize>)> = FxHashMap::default();
        for &register in code.analysis.live_in(block) {
            graph.units_on_entry += code.units(register);
            current.insert(register, (graph.add_value(code, register), None));
        }
        let mut last_fixed = None;
        for (index, step) in code.steps[block].iter().enumerate() {
            let instr = &code.function.block(block).instrs()[step.instrs.start];
            let is_free = step.uses.iter().chain(&step.defs).all(|&register| !code.is_asynchronous(register));
            let mut node = Node { movable: is_free && nvptx::is_movable(instr, in_kernel), ..Node::default() };
            for &(value, writer) in step.uses.iter().filter_map(|register| current.get(register)) {
                node.reads.push(value);
                node.predecessors.extend(writer);
            }
            for &register in &step.defs {
                node.writes.push(graph.add_value(code, register));
                if let Some((old, writer)) = current.insert(register, (graph.values.len() - 1, Some(index))) {
                    node.predecessors
                        .extend(graph.values[old].users.iter().copied().chain(writer.filter(|&w| w != index)));
                }
            }
            node.reads.iter().for_each(|&value| graph.values[value].users.push(index));
            node.predecessors.extend((!node.movable).then(|| last_fixed.replace(index)).flatten());
            node.predecessors.extend(0..if step.ends_block { index } else { 0 });
            node.predecessors.sort_unstable();
            node.predecessors.dedup();
            node.predecessors.iter().for_each(|&earlier| graph.nodes[earlier].successors.push(index));
            graph.nodes.push(node);
        }
        for (value, _) in code.analysis.live_out(block).iter().filter_map(|register| current.get(register)) {
            graph.values[*value].live_out = true;
        }
        graph
    }

    fn best_order(&self, units: u32) -> Vec<usize> {
        let given: Vec<usize> = (0..self.nodes.len()).collect();
        let lazy = self.sink(&given);
        let schedules: Vec<_> =
            WINDOWS.par_iter().map(|&window| self.sink(&self.list_schedule(&lazy, window))).collect();
        [given, lazy].into_iter().chain(schedules).min_by_key(|order| self.excess(order, units)).unwrap_or_default()
    }

    fn add_value(&mut self, code: &Code<'_>, register: VReg) -> usize {
        self.values.push(Value { units: code.units(register), ..Value::default() });
        self.values.len() - 1
    }

    /// The readers still to come of each value; one more if it outlives the block.
    fn readers(&self) -> Vec<u32> {
        self.values.iter().map(|value| value.users.len() as u32 + u32::from(value.live_out)).collect()
    }

    fn growth(&self, node: usize, readers: &[u32]) -> i64 {
        let units = |values: &[usize], wanted: &dyn Fn(u32) -> bool| -> i64 {
            values
                .iter()
                .filter(|&&value| wanted(readers[value]))
                .map(|&value| i64::from(self.values[value].units))
                .sum()
        };
        units(&self.nodes[node].writes, &|count| count > 0) - units(&self.nodes[node].reads, &|count| count == 1)
    }

    /// The growth of each step, in this order.
    fn growths(&self, order: &[usize]) -> Vec<i64> {
        let mut readers = self.readers();
        let run = |&node: &usize| {
            let growth = self.growth(node, &readers);
            self.nodes[node].reads.iter().for_each(|&value| readers[value] -= 1);
            growth
        };
        order.iter().map(run).collect()
    }

    /// Squared, so that a high peak counts for more than a long stretch just over the limit.
    fn excess(&self, order: &[usize], units: u32) -> i64 {
        let mut over = i64::from(self.units_on_entry) - i64::from(units);
        let step = |growth: i64| {
            over += growth;
            over.max(0).pow(2)
        };
        self.growths(order).into_iter().map(step).sum()
    }

    /// Puts off each movable step that frees no more than it defines, until something needs it.
    fn sink(&self, order: &[usize]) -> Vec<usize> {
        let mut sunk = Vec::with_capacity(order.len());
        let mut done = vec![false; order.len()];
        let mut position = vec![0; order.len()];
        order.iter().enumerate().for_each(|(at, &node)| position[node] = at);
        let growths = self.growths(order);
        let stays = |&(at, &node): &(usize, &usize)| !self.nodes[node].movable || growths[at] < 0;
        let anchors = order.iter().enumerate().filter(stays).map(|(_, node)| node);
        let mut path = Vec::new();
        for &anchor in anchors.chain(order) {
            path.push((anchor, false));
            while let Some((node, inputs_done)) = path.pop() {
                if inputs_done {
                    sunk.push(node);
                } else if !std::mem::replace(&mut done[node], true) {
                    path.push((node, true));
                    let first = path.len();
                    path.extend(
                        self.nodes[node]
                            .predecessors
                            .iter()
                            .filter(|&&earlier| !done[earlier])
                            .map(|&earlier| (earlier, false)),
                    );
                    path[first..].sort_by_key(|&(earlier, _)| std::cmp::Reverse(position[earlier]));
                }
            }
        }
        sunk
    }

    /// Takes any ready step that does not add to the pressure, or else the most promising of the next few in `order`.
    fn list_schedule(&self, order: &[usize], window: usize) -> Vec<usize> {
        let mut position = vec![0; order.len()];
        order.iter().enumerate().for_each(|(at, &node)| position[node] = at);
        let mut readers = self.readers();
        let mut waiting: Vec<usize> = self.nodes.iter().map(|node| node.predecessors.len()).collect();
        // By position in `order`.
        let mut ready: BTreeSet<usize> = (0..order.len()).filter(|&at| waiting[order[at]] == 0).collect();
        let mut harmless = BTreeSet::new();
        let mut schedule = Vec::with_capacity(order.len());
        while let Some(&first) = ready.first() {
            // A read counts for the more, the fewer readers the value has left.
            let promise = |at: usize| {
                let share = |&value: &usize| 840 * i64::from(self.values[value].units) / i64::from(readers[value]);
                let node = &self.nodes[order[at]];
                node.reads.iter().map(share).sum::<i64>()
                    - node.writes.iter().map(|&value| 840 * i64::from(self.values[value].units)).sum::<i64>()
            };
            let promising = || ready.range(first..first + window).copied().min_by_key(|&at| -promise(at));
            let at = harmless.pop_first().or_else(promising).unwrap_or(first);
            ready.remove(&at);
            let node = &self.nodes[order[at]];
            schedule.push(order[at]);

            node.reads.iter().for_each(|&value| readers[value] -= 1);
            node.successors.iter().for_each(|&later| waiting[later] -= 1);
            ready.extend(node.successors.iter().filter(|&&later| waiting[later] == 0).map(|&later| position[later]));
            let last_readers =
                node.reads.iter().filter(|&&value| readers[value] == 1).flat_map(|&value| &self.values[value].users);
            let changed = node.successors.iter().chain(last_readers).filter(|&&other| ready.contains(&position[other]));
            let frees = |&&other: &&usize| self.growth(other, &readers) <= 0 && !self.nodes[other].reads.is_empty();
            harmless.extend(changed.filter(frees).map(|&other| position[other]));
        }
        schedule
    }
}
