//! Proves that the threads of a block all go to the same barrier, on which the phases rest.
//!
//! PTX requires that of most barriers, but the hardware pairs barriers by their number alone, and kernels rely on that: each
//! group of warps runs code of its own, with barrier instructions of its own. So nothing is taken on trust.
//!
//! A *stop* is a barrier of the whole block, or another that could pair with one. A value *varies* if threads may differ in it.
//! That spreads from an instruction's inputs to its results, and through arguments and return values. Where a branch varies, its
//! ways must join at or before the next stop, apart from those on which the thread ends, and all that runs before the join varies.
//! Then all threads that go on pass the same joins with the same values in everything else, and so reach the same stop.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use super::flow::{Event, Flow, Names, Run};
use super::lists::Lists;
use crate::code::ptx::{barrier_between_warps, loads_result_of};
use crate::code::{Effect, Instr, InstrId, Op, Parameter, Sameness, Term};

const MAY_PART: &str = "its threads may go to different barriers";

/// A copy of a function, by the number of the run that calls it. The kernel has none.
type Frame = Option<usize>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// Whether the run with this number happens, and what it does.
    Run(usize),
    /// These two belong to the call at that place in that frame.
    Argument(Frame, InstrId, u32),
    Result(Frame, InstrId),
    /// It stands for an argument that is stored outside the block of its call, and so may be any.
    AnyArgument,
}

/// The error says why the threads cannot be shown to keep together.
///
/// It takes every barrier to be in the flow, which the caller has to show.
pub(super) fn prove<'a>(names: &'a Names<'a>, flow: &'a Flow, runs: &'a [Run<'a>]) -> Result<(), &'static str> {
    let kernel = Kernel { names, flow, runs };
    let rivals = match kernel.barrier_numbers() {
        numbers if numbers.is_empty() => return Ok(()),
        numbers => kernel.rivals(&numbers),
    };

    let mut is_stop: Vec<bool> = flow.nodes.iter().map(|node| node.event == Event::Barrier).collect();
    for &rival in &rivals {
        is_stop[runs[rival].node] = true;
    }
    let joins = Joins::new(flow, &is_stop);
    let mut runs_at = Lists::new(flow.nodes.len());
    let mut register_readers = Lists::new(flow.registers);
    for (number, run) in runs.iter().enumerate() {
        runs_at.push(run.node, number);
        // A reduction over the whole block gives each thread the same.
        if run.instr.sharing.effect != Effect::Barrier {
            for input in &run.instr.uses {
                register_readers.push(run.first_register + input.index(), number);
            }
        }
    }

    let Dependences { mut readers, mut varying } = kernel.dependences();
    let mut vary_results = |run: &Run<'_>, varying: &mut Vec<Value>| {
        for register in run.instr.defs.iter().map(|result| run.first_register + result.index()) {
            varying.extend(register_readers.items(register).map(Value::Run));
            register_readers.clear(register);
        }
    };
    for run in runs.iter().filter(|run| matches!(run.instr.sharing.effect, Effect::Calls | Effect::PartialBarrier)) {
        vary_results(run, &mut varying);
    }

    let mut seen = FixedBitSet::with_capacity(runs.len());
    while let Some(value) = varying.pop() {
        if matches!(value, Value::Run(number) if seen.put(number)) {
            continue;
        }
        if let Some(mut readers) = readers.remove(&value) {
            varying.append(&mut readers);
        }
        let Value::Run(number) = value else { continue };
        if rivals.contains(&number) {
            return Err(MAY_PART);
        }
        let run = &runs[number];
        if run.instr.sharing.effect != Effect::Barrier {
            vary_results(run, &mut varying);
        }
        if matches!(run.instr.op, Op::Branch | Op::Call { .. }) {
            for node in joins.decided_at(flow, run.node).ok_or(MAY_PART)? {
                varying.extend(runs_at.items(node).map(Value::Run));
                runs_at.clear(node);
            }
        }
    }
    Ok(())
}

/// The post-dominators of the flow, among the paths that lead to a stop. Each path is cut off at its first.
struct Joins {
    tree: Dominators<NodeIndex>,
}

impl Joins {
    fn new(flow: &Flow, is_stop: &[bool]) -> Self {
        let mut backward = DiGraph::<(), ()>::new();
        for _ in &flow.nodes {
            backward.add_node(());
        }
        let root = backward.add_node(());
        for (index, node) in flow.nodes.iter().enumerate() {
            if is_stop[index] {
                backward.add_edge(root, NodeIndex::new(index), ());
                continue;
            }
            for &next in &node.successors {
                backward.add_edge(NodeIndex::new(next), NodeIndex::new(index), ());
            }
        }
        Self { tree: simple_fast(&backward, root) }
    }

    /// Returns the nodes that a thread passes or not by the way that it takes at `branch`, or `None` if that picks its stop.
    fn decided_at(&self, flow: &Flow, branch: usize) -> Option<Vec<usize>> {
        let Some(join) = self.tree.immediate_dominator(NodeIndex::new(branch)) else { return Some(Vec::new()) };
        if join == self.tree.root() {
            return None;
        }
        let ways = flow.nodes[branch].successors.iter().filter_map(|&way| self.tree.dominators(NodeIndex::new(way)));
        Some(ways.flat_map(|way| way.take_while(|&node| node != join)).map(NodeIndex::index).collect())
    }
}

#[derive(Default)]
struct Dependences {
    /// The values that vary if the key does, other than through a register.
    readers: FxHashMap<Value, Vec<Value>>,
    /// The values that vary whatever the others do.
    varying: Vec<Value>,
}

impl Dependences {
    fn connect(&mut self, from: Value, to: Value) {
        self.readers.entry(from).or_default().push(to);
    }
}

/// Returns the instructions of the run's block that come before it, and those from it on.
fn around<'a>(run: &Run<'a>) -> (&'a [Instr], &'a [Instr]) {
    run.code.blocks[run.instr.id.block].instrs.split_at(run.instr.id.index)
}

struct Kernel<'a> {
    names: &'a Names<'a>,
    flow: &'a Flow,
    runs: &'a [Run<'a>],
}

impl Kernel<'_> {
    fn is_followed(&self, call: &Instr) -> bool {
        call.callee().and_then(self.names.followed).is_some()
    }

    /// Returns the numbers that the barriers of the whole block use.
    fn barrier_numbers(&self) -> BTreeSet<i64> {
        let mut numbers = BTreeSet::new();
        for run in self.runs.iter().filter(|run| run.instr.sharing.effect == Effect::Barrier) {
            if let [Term::Number(number)] = run.instr.details().barriers[..] {
                numbers.insert(number);
            }
        }
        numbers
    }

    /// Returns the runs of the lesser barriers that may have one of those numbers.
    fn rivals(&self, numbers: &BTreeSet<i64>) -> BTreeSet<usize> {
        let is_rival = |run: &Run<'_>| match barrier_between_warps(run.instr) {
            Some(Term::Number(number)) => numbers.contains(number),
            number => number.is_some(),
        };
        let lesser = self.runs.iter().enumerate().filter(|(_, run)| run.instr.sharing.effect == Effect::PartialBarrier);
        lesser.filter(|(_, run)| is_rival(run)).map(|(number, _)| number).collect()
    }

    /// Returns for each node the first run from which on a thread may have synchronised since the block's last barrier.
    fn synchronised_from(&self) -> Vec<usize> {
        let mut from = vec![usize::MAX; self.flow.nodes.len()];
        let mut pending = Vec::new();
        for (number, run) in self.runs.iter().enumerate().rev() {
            let synchronises = match run.instr.sharing.effect {
                Effect::Barrier => false,
                Effect::Calls => !self.is_followed(run.instr),
                _ => run.instr.sharing.may_synchronise,
            };
            if synchronises {
                from[run.node] = number;
                pending.push(run.node);
            }
        }
        while let Some(node) = pending.pop() {
            for &next in &self.flow.nodes[node].successors {
                if self.flow.nodes[next].event != Event::Barrier && std::mem::take(&mut from[next]) > 0 {
                    pending.push(next);
                }
            }
        }
        from
    }

    fn dependences(&self) -> Dependences {
        let synchronised_from = self.synchronised_from();
        let mut found = Dependences::default();
        for (number, run) in self.runs.iter().enumerate() {
            if run.instr.sharing.effect == Effect::Barrier {
                continue;
            }
            let own = Value::Run(number);
            match run.instr.sharing.sameness {
                Sameness::ByInputs => {}
                Sameness::ByAddress if number < synchronised_from[run.node] => {}
                Sameness::ByAddress | Sameness::Unknown => found.varying.push(own),
            }
            // A call may pass registers, which any instruction of the callee may then read.
            if let Some(call) = run.call {
                found.connect(Value::Run(call), own);
            }
            if run.instr.parameter.is_some() {
                self.add_parameter(run, own, &mut found);
            }
        }
        found
    }

    /// Connects the run with the argument or the return value that it names.
    fn add_parameter(&self, run: &Run<'_>, own: Value, found: &mut Dependences) {
        let is_call = |instr: &&Instr| matches!(instr.op, Op::Call { .. });
        let (instr, (earlier, later)) = (run.instr, around(run));
        let caller = run.call.map(|call| &self.runs[call]);

        match (instr.parameter, caller) {
            (Some(Parameter::Argument(number)), _) => {
                match later.iter().find(is_call) {
                    Some(call) => found.connect(own, Value::Argument(run.call, call.id, number)),
                    None => found.varying.push(Value::AnyArgument),
                }
                if run.instr.sharing.effect != Effect::Passes(number) {
                    found.varying.push(own);
                }
            }
            (Some(Parameter::Loaded(number)), Some(call)) => {
                found.connect(Value::Argument(call.call, call.instr.id, number), own);
                found.connect(Value::AnyArgument, own);
                let mut stores = around(call).0.iter().rev().take_while(|instr| !is_call(instr));
                if !stores.any(|store| store.parameter == Some(Parameter::Argument(number))) {
                    found.varying.push(own);
                }
            }
            // The address of a callee's parameter is a local one, through which each thread may change it.
            (Some(Parameter::Addressed(number)), Some(call)) => {
                found.varying.extend([own, Value::Argument(call.call, call.instr.id, number)]);
            }
            (Some(Parameter::Other), _) if run.instr.sharing.effect == Effect::LOADS => {
                match earlier.iter().rfind(is_call) {
                    Some(call) if self.is_followed(call) && loads_result_of(instr, call) => {
                        found.connect(Value::Result(run.call, call.id), own);
                    }
                    _ => found.varying.push(own),
                }
            }
            (Some(Parameter::Other), _) if run.instr.sharing.effect != Effect::Calls => {
                if let Some(call) = caller {
                    found.connect(own, Value::Result(call.call, call.instr.id));
                }
                if run.instr.sharing.effect != Effect::STORES {
                    found.varying.push(own);
                }
            }
            _ => {}
        }
    }
}
