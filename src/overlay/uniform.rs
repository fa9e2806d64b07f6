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

use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::{Event, Flow, Names, Run};
use super::module::Module;
use crate::code::ptx::{Effect, Sameness, barrier_between_warps, loads_result_of, may_synchronise, sameness};
use crate::code::{Instr, InstrId, Op, Parameter, Term, VReg};

const MAY_PART: &str = "its threads may go to different barriers";

/// A copy of a function, by the number of the run that calls it. The kernel has none.
type Frame = Option<usize>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// Whether the run with this number happens, and what it does.
    Run(usize),
    Register(Frame, VReg),
    /// These two belong to the call at that place in that frame.
    Argument(Frame, InstrId, u32),
    Result(Frame, InstrId),
    /// It stands for an argument that is stored outside the block of its call, and so may be any.
    AnyArgument,
}

/// The error says why the threads cannot be shown to keep together.
pub(super) fn prove(module: Module<'_>, names: &Names<'_>, flow: &Flow, runs: &[Run]) -> Result<(), &'static str> {
    let kernel = Kernel { module, names, flow, runs };
    let rivals = match kernel.barrier_numbers() {
        numbers if numbers.is_empty() => return Ok(()),
        numbers => kernel.rivals(&numbers),
    };
    if kernel.may_wait_unseen() {
        return Err("it calls a function that may wait at a barrier, and that is not followed");
    }

    let mut is_stop: Vec<bool> = flow.nodes.iter().map(|node| node.event == Event::Barrier).collect();
    for &rival in &rivals {
        is_stop[runs[rival].node] = true;
    }
    let joins = Joins::new(flow, &is_stop);
    let mut runs_at = vec![Vec::new(); flow.nodes.len()];
    for (number, run) in runs.iter().enumerate() {
        runs_at[run.node].push(Value::Run(number));
    }

    let Dependences { readers, mut varying } = kernel.dependences();
    let mut seen = FxHashSet::default();
    while let Some(value) = varying.pop() {
        if !seen.insert(value) {
            continue;
        }
        varying.extend(readers.get(&value).into_iter().flatten());
        let Value::Run(number) = value else { continue };
        if rivals.contains(&number) {
            return Err(MAY_PART);
        }
        let run = &runs[number];
        if run.effect == Effect::Calls || kernel.instr(run).op == Op::Branch {
            for node in joins.decided_at(flow, run.node).ok_or(MAY_PART)? {
                varying.append(&mut runs_at[node]);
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
    /// The values that vary if the key does.
    readers: FxHashMap<Value, Vec<Value>>,
    /// The values that vary whatever the others do.
    varying: Vec<Value>,
}

impl Dependences {
    fn connect(&mut self, from: Value, to: Value) {
        self.readers.entry(from).or_default().push(to);
    }
}

struct Kernel<'a> {
    module: Module<'a>,
    names: &'a Names<'a>,
    flow: &'a Flow,
    runs: &'a [Run],
}

impl Kernel<'_> {
    fn instr(&self, run: &Run) -> &Instr {
        self.module.functions[run.site.function].instr(run.site.at)
    }

    /// Returns the instructions of the run's block that come before it, and those from it on.
    fn around(&self, run: &Run) -> (&[Instr], &[Instr]) {
        self.module.functions[run.site.function].blocks[run.site.at.block].instrs.split_at(run.site.at.index)
    }

    fn is_followed(&self, call: &Instr) -> bool {
        call.callee().is_some_and(|name| self.names.followed.contains_key(name))
    }

    /// Returns the numbers that the barriers of the whole block use.
    fn barrier_numbers(&self) -> BTreeSet<i64> {
        let mut numbers = BTreeSet::new();
        for run in self.runs.iter().filter(|run| run.effect == Effect::Barrier) {
            if let [Term::Number(number)] = self.instr(run).details().barriers[..] {
                numbers.insert(number);
            }
        }
        numbers
    }

    /// Returns the runs of the lesser barriers that may have one of those numbers.
    fn rivals(&self, numbers: &BTreeSet<i64>) -> BTreeSet<usize> {
        let is_rival = |run: &Run| match barrier_between_warps(self.instr(run)) {
            Some(Term::Number(number)) => numbers.contains(number),
            number => number.is_some(),
        };
        let lesser = self.runs.iter().enumerate().filter(|(_, run)| run.effect == Effect::PartialBarrier);
        lesser.filter(|(_, run)| is_rival(run)).map(|(number, _)| number).collect()
    }

    /// Returns whether a thread may come to a barrier that is not in the flow.
    fn may_wait_unseen(&self) -> bool {
        let Module { calls, info, remarks, functions, .. } = self.module;
        let written_out: BTreeSet<usize> = self.runs.iter().map(|run| run.site.function).collect();
        let callees = written_out.iter().flat_map(|&function| &calls.nodes[function].callees);
        let unfollowed =
            callees.filter(|&&callee| !self.names.followed.contains_key(calls.nodes[callee].name.as_str()));
        let may_wait = |function: usize| {
            calls.nodes[function].calls_unknown
                || info.functions[function].replaceable
                || remarks[function].obstacle.is_some()
                || functions[function].instrs().any(|instr| !instr.details().barriers.is_empty())
        };
        written_out.iter().any(|&function| calls.nodes[function].calls_unknown)
            || calls.called_from(unfollowed.copied()).into_iter().any(may_wait)
    }

    /// Returns for each node the first run from which on a thread may have synchronised since the block's last barrier.
    fn synchronised_from(&self) -> Vec<usize> {
        let mut from = vec![usize::MAX; self.flow.nodes.len()];
        let mut pending = Vec::new();
        for (number, run) in self.runs.iter().enumerate().rev() {
            let synchronises = match run.effect {
                Effect::Barrier => false,
                Effect::Calls => !self.is_followed(self.instr(run)),
                _ => may_synchronise(self.instr(run)),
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
            // A reduction over the whole block gives each thread the same.
            if run.effect == Effect::Barrier {
                continue;
            }
            let (instr, own) = (self.instr(run), Value::Run(number));
            match sameness(instr, &self.module.functions[run.site.function]) {
                Sameness::ByInputs => {}
                Sameness::ByAddress if number < synchronised_from[run.node] => {}
                Sameness::ByAddress | Sameness::Unknown => found.varying.push(own),
            }
            for &input in &instr.uses {
                found.connect(Value::Register(run.call, input), own);
            }
            for &result in &instr.defs {
                match run.effect {
                    Effect::Calls | Effect::PartialBarrier => found.varying.push(Value::Register(run.call, result)),
                    _ => found.connect(own, Value::Register(run.call, result)),
                }
            }
            // A call may pass registers, which any instruction of the callee may then read.
            if let Some(call) = run.call {
                found.connect(Value::Run(call), own);
            }
            self.add_parameter(run, own, &mut found);
        }
        found
    }

    /// Connects the run with the argument or the return value that it names.
    fn add_parameter(&self, run: &Run, own: Value, found: &mut Dependences) {
        let is_call = |instr: &&Instr| matches!(instr.op, Op::Call { .. });
        let (instr, (earlier, later)) = (self.instr(run), self.around(run));
        let caller = run.call.map(|call| &self.runs[call]);

        match (instr.parameter, caller) {
            (Some(Parameter::Argument(number)), _) => {
                match later.iter().find(is_call) {
                    Some(call) => found.connect(own, Value::Argument(run.call, call.id, number)),
                    None => found.varying.push(Value::AnyArgument),
                }
                if run.effect != Effect::Passes(number) {
                    found.varying.push(own);
                }
            }
            (Some(Parameter::Loaded(number)), Some(call)) => {
                found.connect(Value::Argument(call.call, call.site.at, number), own);
                found.connect(Value::AnyArgument, own);
                let mut stores = self.around(call).0.iter().rev().take_while(|instr| !is_call(instr));
                if !stores.any(|store| store.parameter == Some(Parameter::Argument(number))) {
                    found.varying.push(own);
                }
            }
            // The address of a callee's parameter is a local one, through which each thread may change it.
            (Some(Parameter::Addressed(number)), Some(call)) => {
                found.varying.extend([own, Value::Argument(call.call, call.site.at, number)]);
            }
            (Some(Parameter::Other), _) if run.effect == (Effect::Accesses { reads: true, writes: false }) => {
                match earlier.iter().rfind(is_call) {
                    Some(call) if self.is_followed(call) && loads_result_of(instr, call) => {
                        found.connect(Value::Result(run.call, call.id), own);
                    }
                    _ => found.varying.push(own),
                }
            }
            (Some(Parameter::Other), _) if run.effect != Effect::Calls => {
                if let Some(call) = caller {
                    found.connect(own, Value::Result(call.call, call.site.at));
                }
                if run.effect != (Effect::Accesses { reads: false, writes: true }) {
                    found.varying.push(own);
                }
            }
            _ => {}
        }
    }
}
