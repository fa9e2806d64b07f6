//! Where reloaded values are stored, and which of them need their slots at the same time.
//!
//! A value is stored either after each definition that reaches a reload, or wherever it leaves its register with the
//! slot out of date. The first suits a value defined before a loop and evicted inside; the second one that a loop
//! keeps changing and that is evicted after it. Each value gets whichever runs less often.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::belady::Splits;
use super::code::{Code, Gap};
use crate::mir::{BlockId, InstrId, VReg};
use crate::target::RegClass;

pub(super) struct Access {
    /// It goes in front of this instruction, or at the end of a block that has none there.
    pub before: InstrId,
    pub value: VReg,
    pub is_store: bool,
}

pub(super) struct Value {
    pub register: VReg,
    pub class: RegClass,
    /// Its accesses, weighted by how often they run.
    pub cost: u64,
    /// The values, by index, whose slots are in use when this one's is.
    pub conflicts: Vec<usize>,
    /// The demoted functions that run while its slot is in use.
    pub outlives_calls_to: Vec<String>,
}

pub(super) struct Accesses {
    /// In program order.
    pub list: Vec<Access>,
    /// In the order of their first accesses.
    pub values: Vec<Value>,
}

/// What happens to a value, in the order in which it happens around one step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Evict,
    Reload,
    Call,
    Undefine,
    Define,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    step: usize,
    kind: Kind,
    value: usize,
    /// For `Evict` and `Define`: a store goes here.
    stores: bool,
}

type Events = IndexVec<BlockId, Vec<Event>>;

pub(super) fn place(code: &Code<'_>, splits: &Splits) -> Accesses {
    let mut index = FxHashMap::default();
    let mut values = Vec::new();
    for &(_, register) in &splits.reloads {
        index.entry(register).or_insert_with(|| {
            let class = code.analysis.class(register).unwrap_or(RegClass::B32);
            values.push(Value { register, class, cost: 0, conflicts: Vec::new(), outlives_calls_to: Vec::new() });
            values.len() - 1
        });
    }
    let mut events = events(code, splits, &index);
    mark_possible_stores(code, &mut events, values.len());
    keep_cheaper_stores(code, &mut events, values.len());
    find_conflicts(code, &events, &mut values);

    let mut accesses = Vec::new();
    for (block, events) in events.iter_enumerated() {
        for event in events.iter().filter(|event| event.stores || event.kind == Kind::Reload) {
            let step = event.step + usize::from(event.kind == Kind::Define);
            let end = code.function.block(block).instrs().len();
            let before = InstrId { block, index: code.steps[block].get(step).map_or(end, |step| step.instrs.start) };
            accesses.push(Access { before, value: values[event.value].register, is_store: event.stores });
            values[event.value].cost += code.frequency(block);
        }
    }
    Accesses { list: accesses, values }
}

fn events(code: &Code<'_>, splits: &Splits, index: &FxHashMap<VReg, usize>) -> Events {
    let mut events: Events = index_vec![Vec::new(); code.steps.len()];
    let mut add = |gap: Gap, kind, value: Option<&usize>| {
        events[gap.block].extend(value.map(|&value| Event { step: gap.step, kind, value, stores: false }));
    };
    splits.reloads.iter().for_each(|(gap, register)| add(*gap, Kind::Reload, index.get(register)));
    splits.evictions.iter().for_each(|(gap, register)| add(*gap, Kind::Evict, index.get(register)));
    for (block, steps) in code.steps.iter_enumerated() {
        for (position, step) in steps.iter().enumerate() {
            let (gap, kind) =
                (Gap { block, step: position }, if step.defines_nothing { Kind::Undefine } else { Kind::Define });
            step.defs.iter().for_each(|register| add(gap, kind, index.get(register)));
            add(gap, Kind::Call, step.callee.as_ref().map(|_| &0));
        }
    }
    for list in &mut events {
        list.sort_unstable();
        list.dedup();
    }
    events
}

/// Solves a union problem over the values, and returns each block's set where the flow enters it.
fn solve(
    code: &Code<'_>,
    events: &Events,
    count: usize,
    forward: bool,
    transfer: impl Fn(&mut FixedBitSet, &Event),
) -> IndexVec<BlockId, FixedBitSet> {
    let cfg = &code.analysis.cfg;
    let mut sets = index_vec![FixedBitSet::with_capacity(count); events.len()];
    let mut order = cfg.order.clone();
    if !forward {
        order.reverse();
    }
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in &order {
            let mut set = sets[block].clone();
            match forward {
                true => events[block].iter().for_each(|event| transfer(&mut set, event)),
                false => events[block].iter().rev().for_each(|event| transfer(&mut set, event)),
            }
            for &next in if forward { &cfg.successors[block] } else { &cfg.predecessors[block] } {
                changed |= !set.is_subset(&sets[next]);
                sets[next].union_with(&set);
            }
        }
    }
    sets
}

/// Marks the stores of both schemes.
fn mark_possible_stores(code: &Code<'_>, events: &mut Events, count: usize) {
    let reaches_reload = |set: &mut FixedBitSet, event: &Event| match event.kind {
        Kind::Reload => set.insert(event.value),
        Kind::Define | Kind::Undefine => set.remove(event.value),
        Kind::Evict | Kind::Call => {}
    };
    for (mut set, events) in solve(code, events, count, false, reaches_reload).into_iter().zip(events.iter_mut()) {
        for event in events.iter_mut().rev() {
            event.stores = matches!(event.kind, Kind::Define | Kind::Evict) && set.contains(event.value);
            reaches_reload(&mut set, event);
        }
    }
    let out_of_date = |set: &mut FixedBitSet, event: &Event| match event.kind {
        Kind::Define => set.insert(event.value),
        Kind::Evict if !event.stores => {}
        Kind::Evict | Kind::Reload | Kind::Undefine => set.remove(event.value),
        Kind::Call => {}
    };
    for (mut set, events) in solve(code, events, count, true, out_of_date).into_iter().zip(events.iter_mut()) {
        for event in events {
            event.stores &= event.kind != Kind::Evict || set.contains(event.value);
            out_of_date(&mut set, event);
        }
    }
}

fn keep_cheaper_stores(code: &Code<'_>, events: &mut Events, count: usize) {
    let mut costs = vec![[0_u64; 2]; count];
    for (block, events) in events.iter_enumerated() {
        for event in events.iter().filter(|event| event.stores) {
            costs[event.value][usize::from(event.kind == Kind::Evict)] += code.frequency(block);
        }
    }
    for event in events.iter_mut().flatten().filter(|event| event.stores) {
        // On a tie the later store wins, since it holds the slot for less long.
        let [at_definitions, at_evictions] = costs[event.value];
        event.stores = (event.kind == Kind::Evict) == (at_evictions <= at_definitions);
    }
}

fn find_conflicts(code: &Code<'_>, events: &Events, values: &mut [Value]) {
    let in_use = |set: &mut FixedBitSet, event: &Event| match event.kind {
        Kind::Reload => set.insert(event.value),
        Kind::Undefine => set.remove(event.value),
        _ if event.stores => set.remove(event.value),
        _ => {}
    };
    for (block, mut set) in solve(code, events, values.len(), false, in_use).into_iter_enumerated() {
        for event in events[block].iter().rev() {
            in_use(&mut set, event);
            if event.stores {
                values[event.value].conflicts.extend(set.ones());
                set.ones().for_each(|other| values[other].conflicts.push(event.value));
            } else if let (Kind::Call, Some(step)) = (event.kind, code.steps[block].get(event.step)) {
                let callee = step.callee.as_ref().map(|(name, _)| name);
                set.ones().for_each(|other| values[other].outlives_calls_to.extend(callee.cloned()));
            }
        }
    }
    for value in values {
        value.conflicts.sort_unstable();
        value.conflicts.dedup();
        value.outlives_calls_to.sort_unstable();
        value.outlives_calls_to.dedup();
    }
}
