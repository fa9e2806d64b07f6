//! Proves that the threads of a block which have not ended always wait at the same barrier instruction.
//!
//! The threads start together, and agree on everything. A step is *private* if it may turn out otherwise for one thread than
//! for another, and so is every step that reads what it leaves. From a private branch, all ways that lead to a barrier are
//! followed at once until only one step is left. The threads are together again there, and the steps on the way are private.

use std::collections::{BTreeSet, VecDeque};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::trace::{Holder, Trace, TraceNode};
use crate::Error;
use crate::code::ptx::{barrier_between_warps, loads_result_of};
use crate::code::{Effect, Instr, Op, Parameter, Sameness, Term};
use crate::overlay::module::Module;

/// The error names the instruction at which the threads may part.
pub(super) fn check(module: Module<'_>, trace: &Trace<'_>) -> Result<(), Error> {
    check_unfollowed(module, trace)?;
    let steps = &trace.steps;
    let distances = distances_to_barriers(trace);
    let calls = Calls::new(trace);

    let mut pending = private_by_nature(trace, &calls);
    let mut private = FixedBitSet::with_capacity(steps.len());
    // The ways from a branch among these stay among them.
    let mut apart = private.clone();
    while let Some(index) = pending.pop() {
        let step = &steps[index];
        let Some(instr) = step.instr else { continue };
        if step.effect == Effect::Barrier || private.put(index) {
            continue;
        }
        let parts = || Error::refused(format!("threads may part for different barriers at `{instr}`"));
        if distances[index] == Some(0) {
            return Err(parts());
        }

        pending.extend(readers_of_results(trace, step));
        pending.extend(calls.receivers(trace, index));
        if !apart.contains(index) && (instr.op == Op::Branch || step.effect == Effect::Calls) {
            // It is the end of its block that has the ways of a jump.
            let fork = if step.effect == Effect::Computes { step.next[0] } else { index };
            for passed in steps_until_together(steps, &distances, fork).ok_or_else(parts)? {
                apart.insert(passed);
                pending.push(passed);
            }
        }
    }
    Ok(())
}

/// No barrier may lie in code that the trace does not show.
fn check_unfollowed(module: Module<'_>, trace: &Trace<'_>) -> Result<(), Error> {
    let Module { calls, info, remarks, functions, .. } = module;
    let hidden = calls.called_from(trace.unfollowed.iter().copied());
    for &function in &hidden {
        let is_known = !info.functions[function].replaceable && remarks[function].obstacle.is_none();
        if !is_known || functions[function].instrs().any(|instr| !instr.details().barriers.is_empty()) {
            return Err(Error::refused(format!(
                "`{}` is not followed, and may wait at a barrier",
                calls.nodes[function].name
            )));
        }
    }
    let mut running = hidden.into_iter().chain(trace.chains.iter().map(|chain| chain.function));
    match running.find(|&function| calls.nodes[function].calls_unknown) {
        Some(caller) => Err(Error::refused(format!(
            "a callee of `{}` is not followed, and may wait at a barrier",
            calls.nodes[caller].name
        ))),
        None => Ok(()),
    }
}

/// Returns the fewest steps from each to a barrier of the whole block, or to another barrier that may stand in for one.
fn distances_to_barriers(trace: &Trace<'_>) -> Vec<Option<usize>> {
    let steps = &trace.steps;
    let mut numbers: Vec<&Term> = Vec::new();
    for step in steps {
        if let (Effect::Barrier, Some(barrier)) = (step.effect, step.instr)
            && !numbers.contains(&&barrier.details().barriers[0])
        {
            numbers.push(&barrier.details().barriers[0]);
        }
    }

    let may_pair = |number: &Term| !matches!(number, Term::Number(_)) || numbers.contains(&number);
    let is_barrier = |&index: &usize| steps[index].instr.and_then(barrier_between_warps).is_some_and(may_pair);
    let mut pending: VecDeque<(usize, usize)> = (0..steps.len()).filter(is_barrier).map(|index| (index, 0)).collect();
    let previous = trace.predecessors();
    let mut distances = vec![None; steps.len()];
    while let Some((index, distance)) = pending.pop_front() {
        if distances[index].is_none() {
            distances[index] = Some(distance);
            pending.extend(previous[index].iter().map(|&before| (before, distance + 1)));
        }
    }
    distances
}

/// Returns the steps that threads may take after `fork` before they are together, or `None` if they reach two barriers.
///
/// A step that all ways pass is nearer to a barrier than any before it, so it waits in the front until the others are done.
fn steps_until_together(steps: &[TraceNode<'_>], distances: &[Option<usize>], fork: usize) -> Option<Vec<usize>> {
    let ways = |from: usize| steps[from].next.iter().filter_map(|&next| Some((distances[next]?, next)));
    let mut front: BTreeSet<(usize, usize)> = ways(fork).collect();
    let mut passed = BTreeSet::new();
    while front.len() > 1 {
        let (distance, farthest) = front.pop_last()?;
        if distance == 0 {
            return None;
        }
        passed.insert(farthest);
        front.extend(ways(farthest).filter(|(_, next)| !passed.contains(next)));
    }
    Some(passed.into_iter().collect())
}

/// Returns the steps that are private even if all that they read is the same for every thread.
fn private_by_nature(trace: &Trace<'_>, calls: &Calls) -> Vec<usize> {
    let unsettled = after_synchronising(&trace.steps);
    let mut private = Vec::new();
    for (index, step) in trace.steps.iter().enumerate() {
        let Some(instr) = step.instr else { continue };
        let is_same = match instr.sharing.sameness {
            Sameness::ByInputs => true,
            Sameness::ByAddress => !unsettled.contains(index),
            Sameness::Unknown => false,
        };
        if !is_same || !calls.accounts_for(step, index, instr) {
            private.push(index);
        }
        if matches!(step.effect, Effect::Calls | Effect::PartialBarrier) {
            private.extend(readers_of_results(trace, step));
        }
        if let Some(Parameter::Addressed(number)) = instr.parameter
            && step.chain > 0
        {
            private.extend(trace.readers_of(Holder::Parameter(step.chain, number)));
        }
    }
    private
}

/// Returns the steps before which a thread may have synchronised with another since the block's last barrier.
fn after_synchronising(steps: &[TraceNode<'_>]) -> FixedBitSet {
    let synchronises = |step: &&TraceNode<'_>| match step.effect {
        Effect::Barrier => false,
        Effect::Calls => step.opens.is_none(),
        _ => step.instr.is_some_and(|instr| instr.sharing.may_synchronise),
    };
    let mut pending: Vec<usize> = steps.iter().filter(synchronises).flat_map(|step| &step.next).copied().collect();
    let mut after = FixedBitSet::with_capacity(steps.len());
    while let Some(index) = pending.pop() {
        if steps[index].effect != Effect::Barrier && !after.put(index) {
            pending.extend(&steps[index].next);
        }
    }
    after
}

fn readers_of_results<'t>(trace: &'t Trace<'_>, step: &'t TraceNode<'_>) -> impl Iterator<Item = usize> + 't {
    let results = step.instr.into_iter().flat_map(|instr| &instr.defs);
    results.flat_map(|&result| trace.readers_of(Holder::Register(step.chain, result))).copied()
}

/// What passes between the chains and their callers.
#[derive(Default)]
struct Calls {
    /// For each store of an argument to a call that is followed, the chain that the call opens.
    targets: FxHashMap<usize, usize>,
    /// The arguments that each chain is given by such a store.
    given: BTreeSet<(usize, u32)>,
    /// Some argument is stored far from its call, so that no parameter is accounted for.
    has_strays: bool,
    /// For each chain, the steps of its caller that load its result, and its own steps.
    result_loads: FxHashMap<usize, Vec<usize>>,
    members: FxHashMap<usize, Vec<usize>>,
    known_loads: BTreeSet<usize>,
}

impl Calls {
    fn new(trace: &Trace<'_>) -> Self {
        let mut calls = Self::default();
        for (index, step) in trace.steps.iter().enumerate() {
            calls.members.entry(step.chain).or_default().push(index);
            let Some(instr) = step.instr else { continue };
            if let Some(Parameter::Argument(number)) = instr.parameter {
                let call = trace.call_after(index);
                calls.has_strays |= call.is_none();
                if let Some(chain) = call.and_then(|call| call.opens) {
                    calls.targets.insert(index, chain);
                    calls.given.insert((chain, number));
                }
            }
            if let Some(chain) = step.opens {
                let is_load = |&later: &usize| {
                    let later = &trace.steps[later];
                    later.effect == Effect::Accesses { reads: true, writes: false }
                        && later.instr.is_some_and(|load| loads_result_of(load, instr))
                };
                let loads: Vec<usize> = trace.after_return(chain).filter(is_load).collect();
                calls.known_loads.extend(&loads);
                calls.result_loads.insert(chain, loads);
            }
        }
        calls
    }

    /// Returns whether all that the step may get from a parameter or a return value is followed.
    fn accounts_for(&self, step: &TraceNode<'_>, index: usize, instr: &Instr) -> bool {
        match (instr.parameter, step.effect) {
            (None, _) | (_, Effect::Calls | Effect::Passes(_) | Effect::Accesses { reads: false, .. }) => true,
            (Some(Parameter::Loaded(_) | Parameter::Addressed(_)), _) if step.chain == 0 => true,
            (Some(Parameter::Loaded(number)), _) => !self.has_strays && self.given.contains(&(step.chain, number)),
            (Some(_), _) => self.known_loads.contains(&index),
        }
    }

    /// Returns the steps of other chains that get something from this one.
    fn receivers<'c>(&'c self, trace: &'c Trace<'_>, index: usize) -> &'c [usize] {
        let step = &trace.steps[index];
        let receivers = match (step.opens, step.instr.and_then(|instr| instr.parameter), step.effect) {
            (Some(chain), ..) => self.members.get(&chain),
            (_, Some(Parameter::Argument(number)), _) => {
                return self
                    .targets
                    .get(&index)
                    .map_or(&[], |&chain| trace.readers_of(Holder::Parameter(chain, number)));
            }
            (_, _, Effect::Calls | Effect::Accesses { writes: false, .. }) => None,
            (_, Some(Parameter::Other), _) => self.result_loads.get(&step.chain),
            _ => None,
        };
        receivers.map_or(&[], Vec::as_slice)
    }
}
