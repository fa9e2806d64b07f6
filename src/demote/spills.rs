//! Places the spills of the reloaded values, and finds which of them need their slots at the same time.
//!
//! A value is spilled either after each definition that reaches a reload, or wherever it is evicted with its slot out of
//! date. The first suits a value that is defined before a loop and evicted inside; the second one that a loop keeps
//! changing and that is evicted after it. Each value gets whichever runs less often.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use log::debug;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::belady::Splits;
use super::steps::{Gap, Room, Steps};
use crate::code::{BlockId, VReg};
use crate::target::RegClass;

/// In one gap, the spills come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    Spill,
    Reload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Access {
    pub gap: Gap,
    pub direction: Direction,
}

/// A value that needs a slot, or a [pack](super::packs) of them.
pub(super) struct SpilledValue {
    pub registers: SmallVec<[VReg; 4]>,
    pub class: RegClass,
    /// These are in program order.
    pub accesses: Vec<Access>,
    /// The number of its registers' accesses, weighted by how often they run.
    pub cost: u64,
    /// The values, by index, whose slots are in use when this one's is.
    pub conflicts: Vec<usize>,
    /// The demoted functions that run while its slot is in use.
    pub outlives_calls_to: Vec<String>,
}

impl SpilledValue {
    pub fn new(class: RegClass) -> Self {
        let (accesses, conflicts, outlives_calls_to) = Default::default();
        Self { registers: SmallVec::new(), class, accesses, cost: 0, conflicts, outlives_calls_to }
    }

    pub fn count(&self, direction: Direction) -> usize {
        self.accesses.iter().filter(|access| access.direction == direction).count()
    }

    /// Lists each conflict and each callee once.
    pub fn tidy(&mut self) {
        self.conflicts.sort_unstable();
        self.conflicts.dedup();
        self.outlives_calls_to.sort_unstable();
        self.outlives_calls_to.dedup();
    }
}

/// One function's spills and reloads.
pub(super) struct Accesses {
    pub function: String,
    /// The demoted functions that it calls.
    pub callees: Vec<String>,
    /// The values are in the order in which their first reloads were planned.
    pub values: Vec<SpilledValue>,
    pub room: Room,
}

/// What can happen around one step, in the order in which it does. A value goes by its index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EventKind {
    Evict(usize),
    Reload(usize),
    Read(usize),
    Call,
    Undefine(usize),
    Define(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    step: usize,
    kind: EventKind,
    /// Whether a spill goes at this eviction, or after this definition.
    spills: bool,
}

type Events = IndexVec<BlockId, Vec<Event>>;

pub(super) fn place(steps: &Steps<'_>, splits: Splits) -> Accesses {
    let mut index_of = FxHashMap::default();
    let mut values = Vec::new();
    for &(_, register) in &splits.reloads {
        if index_of.contains_key(&register) {
            continue;
        }
        index_of.insert(register, values.len());
        let class = steps.analysis.class(register).unwrap_or(RegClass::B32);
        values.push(SpilledValue { registers: smallvec![register], ..SpilledValue::new(class) });
    }

    let mut events = events(steps, &splits, &index_of);
    loop {
        mark_spills_that_reach_a_reload(steps, &mut events, values.len());
        unmark_evictions_of_clean_values(steps, &mut events, values.len());
        keep_the_cheaper_scheme(steps, &mut events, values.len());
        if !drop_dead_reloads(steps, &mut events, values.len()) {
            break;
        }
    }
    find_conflicts(steps, &events, &mut values);
    list_accesses(steps, &events, &mut values);

    let calls = steps.blocks.iter().flatten().filter_map(|step| step.callee.as_ref());
    let callees = calls.map(|(name, _)| name.clone()).collect();
    Accesses { function: steps.code.name.clone(), callees, values: without_unused(values), room: splits.room }
}

/// Leaves out the values whose reloads were all dead. Nothing conflicts with those.
fn without_unused(mut values: Vec<SpilledValue>) -> Vec<SpilledValue> {
    let mut kept = 0;
    let mut new_index = Vec::new();
    for value in &values {
        new_index.push(kept);
        kept += usize::from(!value.accesses.is_empty());
    }
    values.retain(|value| !value.accesses.is_empty());
    for other in values.iter_mut().flat_map(|value| &mut value.conflicts) {
        *other = new_index[*other];
    }
    values
}

/// Lists what happens to the values of `index_of` in each block, in order.
fn events(steps: &Steps<'_>, splits: &Splits, index_of: &FxHashMap<VReg, usize>) -> Events {
    let mut events: Events = index_vec![Vec::new(); steps.blocks.len()];
    let mut add = |gap: Gap, kind: EventKind| events[gap.block].push(Event { step: gap.step, kind, spills: false });

    for (gap, register) in &splits.reloads {
        add(*gap, EventKind::Reload(index_of[register]));
    }
    for (gap, register) in &splits.evictions {
        if let Some(&value) = index_of.get(register) {
            add(*gap, EventKind::Evict(value));
        }
    }
    for (block, list) in steps.blocks.iter_enumerated() {
        for (index, step) in list.iter().enumerate() {
            let gap = Gap { block, step: index };
            for &value in step.uses.iter().filter_map(|input| index_of.get(input)) {
                add(gap, EventKind::Read(value));
            }
            for &value in step.defs.iter().filter_map(|result| index_of.get(result)) {
                add(gap, if step.defines_nothing { EventKind::Undefine(value) } else { EventKind::Define(value) });
            }
            if step.callee.is_some() {
                add(gap, EventKind::Call);
            }
        }
    }

    for list in &mut events {
        list.sort_unstable();
        list.dedup();
    }
    events
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FlowDirection {
    Forward,
    Backward,
}

/// Solves a union problem over `count` values, and returns each block's set where the flow enters it.
fn solve(
    steps: &Steps<'_>,
    events: &Events,
    count: usize,
    flow: FlowDirection,
    transfer: fn(&mut FixedBitSet, &Event),
) -> IndexVec<BlockId, FixedBitSet> {
    let cfg = &steps.code.cfg;
    let mut order = cfg.order.clone();
    let mut events = events.clone();
    let mut next_blocks = &cfg.successors;
    if flow == FlowDirection::Backward {
        order.reverse();
        for list in &mut events {
            list.reverse();
        }
        next_blocks = &cfg.predecessors;
    }

    let mut sets = index_vec![FixedBitSet::with_capacity(count); events.len()];
    let mut changed = true;
    while changed {
        changed = false;
        for &block in &order {
            let mut set = sets[block].clone();
            for event in &events[block] {
                transfer(&mut set, event);
            }
            for &next in &next_blocks[block] {
                changed |= !set.is_subset(&sets[next]);
                sets[next].union_with(&set);
            }
        }
    }
    sets
}

/// Marks the spills of both schemes: at each definition and each eviction from which a reload can be reached.
fn mark_spills_that_reach_a_reload(steps: &Steps<'_>, events: &mut Events, count: usize) {
    fn step_back(reloaded_later: &mut FixedBitSet, event: &Event) {
        match event.kind {
            EventKind::Reload(value) => reloaded_later.insert(value),
            EventKind::Define(value) | EventKind::Undefine(value) => reloaded_later.remove(value),
            EventKind::Evict(_) | EventKind::Read(_) | EventKind::Call => {}
        }
    }

    for (block, mut reloaded_later) in
        solve(steps, events, count, FlowDirection::Backward, step_back).into_iter_enumerated()
    {
        for event in events[block].iter_mut().rev() {
            if let EventKind::Define(value) | EventKind::Evict(value) = event.kind {
                event.spills = reloaded_later.contains(value);
            }
            step_back(&mut reloaded_later, event);
        }
    }
}

/// An eviction needs no spill if the value's slot is up to date on every path to it.
fn unmark_evictions_of_clean_values(steps: &Steps<'_>, events: &mut Events, count: usize) {
    fn step_forward(dirty: &mut FixedBitSet, event: &Event) {
        match event.kind {
            EventKind::Define(value) => dirty.insert(value),
            EventKind::Evict(value) if event.spills => dirty.remove(value),
            EventKind::Reload(value) | EventKind::Undefine(value) => dirty.remove(value),
            EventKind::Evict(_) | EventKind::Read(_) | EventKind::Call => {}
        }
    }

    for (block, mut dirty) in solve(steps, events, count, FlowDirection::Forward, step_forward).into_iter_enumerated() {
        for event in &mut events[block] {
            if let EventKind::Evict(value) = event.kind
                && !dirty.contains(value)
            {
                event.spills = false;
            }
            step_forward(&mut dirty, event);
        }
    }
}

fn keep_the_cheaper_scheme(steps: &Steps<'_>, events: &mut Events, count: usize) {
    let mut at_definitions = vec![0; count];
    let mut at_evictions = vec![0; count];
    let mut is_defined_outside_window = vec![false; count];
    for (block, events) in events.iter_enumerated() {
        for event in events {
            match event.kind {
                EventKind::Define(value) if event.spills => {
                    at_definitions[value] += steps.frequency(block);
                    is_defined_outside_window[value] |= !steps.is_open(Gap { block, step: event.step + 1 });
                }
                EventKind::Evict(value) if event.spills => at_evictions[value] += steps.frequency(block),
                _ => {}
            }
        }
    }

    // On a tie the later spill wins, since it holds the slot for less long.
    let spills_at_evictions =
        |value: usize| is_defined_outside_window[value] || at_evictions[value] <= at_definitions[value];
    for event in events.iter_mut().flatten() {
        match event.kind {
            EventKind::Define(value) if spills_at_evictions(value) => event.spills = false,
            EventKind::Evict(value) if !spills_at_evictions(value) => event.spills = false,
            _ => {}
        }
    }
}

/// Drops each reload whose register nothing reads afterwards, and returns whether there was any.
///
/// A block's end supplies what its successor keeps, and that may then be evicted unused. ptxas could not drop such a
/// reload, since it is volatile.
fn drop_dead_reloads(steps: &Steps<'_>, events: &mut Events, count: usize) -> bool {
    fn step_back(read_later: &mut FixedBitSet, event: &Event) {
        match event.kind {
            EventKind::Read(value) => read_later.insert(value),
            EventKind::Evict(value) if event.spills => read_later.insert(value),
            EventKind::Reload(value) | EventKind::Define(value) | EventKind::Undefine(value) => {
                read_later.remove(value)
            }
            EventKind::Evict(_) | EventKind::Call => {}
        }
    }

    let mut has_dropped = false;
    for (block, mut read_later) in
        solve(steps, events, count, FlowDirection::Backward, step_back).into_iter_enumerated()
    {
        let mut kept = Vec::new();
        for event in events[block].iter().rev() {
            match event.kind {
                EventKind::Reload(value) if !read_later.contains(value) => has_dropped = true,
                _ => kept.push(*event),
            }
            step_back(&mut read_later, event);
        }
        kept.reverse();
        events[block] = kept;
    }
    has_dropped
}

/// A slot is in use from a spill to each reload that it reaches. A spill conflicts with every slot that is then in use.
fn find_conflicts(steps: &Steps<'_>, events: &Events, values: &mut [SpilledValue]) {
    fn step_back(in_use: &mut FixedBitSet, event: &Event) {
        match event.kind {
            EventKind::Reload(value) => in_use.insert(value),
            EventKind::Undefine(value) => in_use.remove(value),
            EventKind::Define(value) | EventKind::Evict(value) if event.spills => in_use.remove(value),
            EventKind::Define(_) | EventKind::Evict(_) | EventKind::Read(_) | EventKind::Call => {}
        }
    }

    for (block, mut in_use) in
        solve(steps, events, values.len(), FlowDirection::Backward, step_back).into_iter_enumerated()
    {
        for event in events[block].iter().rev() {
            step_back(&mut in_use, event);
            match event.kind {
                EventKind::Define(value) | EventKind::Evict(value) if event.spills => {
                    for other in in_use.ones() {
                        values[value].conflicts.push(other);
                        values[other].conflicts.push(value);
                    }
                }
                EventKind::Call => {
                    let Some((callee, _)) = &steps.blocks[block][event.step].callee else { continue };
                    for value in in_use.ones() {
                        values[value].outlives_calls_to.push(callee.clone());
                    }
                }
                _ => {}
            }
        }
    }

    for value in values {
        value.tidy();
    }
}

/// Gives each value the accesses that the events call for, and their cost.
fn list_accesses(steps: &Steps<'_>, events: &Events, values: &mut [SpilledValue]) {
    for (block, events) in events.iter_enumerated() {
        for event in events {
            let (value, direction, step) = match event.kind {
                EventKind::Reload(value) => (value, Direction::Reload, event.step),
                EventKind::Evict(value) if event.spills => (value, Direction::Spill, event.step),
                EventKind::Define(value) if event.spills => (value, Direction::Spill, event.step + 1),
                _ => continue,
            };
            let gap = Gap { block, step };
            let register = values[value].registers[0];
            debug!("{}: {direction:?} {register}", steps.describe(gap));
            values[value].accesses.push(Access { gap, direction });
            values[value].cost += steps.frequency(block);
        }
    }
}
