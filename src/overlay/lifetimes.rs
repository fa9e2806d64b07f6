//! Finds which arrays a whole block may need at the same time.
//!
//! Barriers cut a block's run into *phases*. In one phase, all threads go from the same barrier to the same next one,
//! except those that end on the way, as [`uniform`](super::uniform) has proved. Within it they may be at any point, so all
//! that it accesses is live throughout. An array is also live in a phase that some write comes before and some read comes
//! after. No write ends a lifetime, since none is known to cover all that is read later.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::flow::{Event, Flow, Stretch};
use super::lists::Lists;

/// The most pairs of a node and a barrier that it can reach without passing another.
const MOST_STEPS: usize = 20_000_000;

pub(super) struct Phase {
    /// The node of the barrier that it starts at, or the entry.
    pub from: usize,
    /// The node of the barrier that it ends at, or the exit.
    pub to: usize,
    pub live: FixedBitSet,
    /// Where in the kernel its threads may be.
    pub stretches: Vec<Stretch>,
}

/// Returns the phases in the order of the text, or the reason why they cannot be told apart.
pub(super) fn phases(flow: &Flow, order: &[usize]) -> Result<Vec<Phase>, &'static str> {
    let cuts = Cuts::new(flow, order)?;
    let mut accessed = Vec::new();
    let mut steps = 0;
    // For each node, this has the latest cut from which it was reached.
    let mut seen_from = vec![usize::MAX; flow.nodes.len()];
    for &from in order.iter().filter(|&&node| cuts.is_cut[node] && node != Flow::EXIT) {
        accessed.extend(cuts.accesses_from(flow, from, &mut seen_from, &mut steps)?);
    }
    Ok(with_held_arrays(accessed, flow.nodes.len()))
}

/// What the threads may access in one phase.
#[derive(Default)]
struct Accessed {
    from: usize,
    to: usize,
    reads: FixedBitSet,
    writes: FixedBitSet,
    stretches: Vec<Stretch>,
}

/// The nodes that end a phase or start one.
struct Cuts {
    is_cut: Vec<bool>,
    /// For each node, the cuts that a thread may come to first after it.
    next: Vec<SmallVec<[usize; 2]>>,
}

impl Cuts {
    fn new(flow: &Flow, order: &[usize]) -> Result<Self, &'static str> {
        let mut is_cut = vec![false; flow.nodes.len()];
        let mut predecessors = Lists::new(flow.nodes.len());
        for &index in order {
            let node = &flow.nodes[index];
            is_cut[index] = index == Flow::ENTRY || matches!(node.event, Event::Exit | Event::Barrier);
            for &next in &node.successors {
                predecessors.push(next, index);
            }
        }

        let mut next: Vec<SmallVec<[usize; 2]>> = vec![SmallVec::new(); flow.nodes.len()];
        let mut steps = 0;
        for &cut in order.iter().filter(|&&node| is_cut[node]) {
            let mut pending = Vec::from_iter(predecessors.items(cut));
            while let Some(node) = pending.pop() {
                if next[node].last() != Some(&cut) {
                    count_step(&mut steps, 1)?;
                    next[node].push(cut);
                    if !is_cut[node] {
                        pending.extend(predecessors.items(node));
                    }
                }
            }
        }
        Ok(Self { is_cut, next })
    }

    /// Returns the phases that start at the cut `from`.
    fn accesses_from(
        &self,
        flow: &Flow,
        from: usize,
        seen_from: &mut [usize],
        steps: &mut usize,
    ) -> Result<Vec<Accessed>, &'static str> {
        let empty = |&to: &usize| (to, Accessed { from, to, ..Accessed::default() });
        let mut phases: BTreeMap<usize, Accessed> = self.next[from].iter().chain([&Flow::EXIT]).map(empty).collect();
        let all_ends: Vec<usize> = phases.keys().copied().collect();

        let mut pending = vec![from];
        while let Some(index) = pending.pop() {
            let node = &flow.nodes[index];
            count_step(steps, 1)?;
            if !node.reads.is_empty() || !node.writes.is_empty() || node.stretch.is_some() {
                // A thread that ends, or that never gets anywhere, does so while the others go to any barrier.
                let own = &self.next[index];
                let may_go_anywhere = own.is_empty() || own.contains(&Flow::EXIT);
                let ends = if may_go_anywhere { &all_ends[..] } else { &own[..] };
                count_step(steps, ends.len())?;
                for end in ends {
                    if let Some(phase) = phases.get_mut(end) {
                        phase.reads.extend(node.reads.iter().copied());
                        phase.writes.extend(node.writes.iter().copied());
                        if phase.stretches.last() != node.stretch.as_ref() {
                            phase.stretches.extend(node.stretch);
                        }
                    }
                }
            }
            for &next in &node.successors {
                if !self.is_cut[next] && std::mem::replace(&mut seen_from[next], from) != from {
                    pending.push(next);
                }
            }
        }

        // A copy that is pending at a barrier is so on both its sides.
        for (&to, phase) in &mut phases {
            phase.writes.extend(flow.nodes[to].writes.iter().copied());
        }
        Ok(phases.into_values().collect())
    }
}

fn count_step(steps: &mut usize, more: usize) -> Result<(), &'static str> {
    *steps += more;
    if *steps > MOST_STEPS { Err("the kernel has too many ways between its barriers") } else { Ok(()) }
}

/// Adds to each phase the arrays that hold data through it.
fn with_held_arrays(accessed: Vec<Accessed>, nodes: usize) -> Vec<Phase> {
    let mut written_before = vec![FixedBitSet::new(); nodes];
    let mut read_after = vec![FixedBitSet::new(); nodes];
    let grow = |sets: &mut [FixedBitSet], target: usize, source: usize, own: &FixedBitSet| {
        let mut added = own | &sets[source];
        added.difference_with(&sets[target]);
        sets[target].union_with(&added);
        !added.is_clear()
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for phase in &accessed {
            has_changed |= grow(&mut written_before, phase.to, phase.from, &phase.writes);
        }
        for phase in accessed.iter().rev() {
            has_changed |= grow(&mut read_after, phase.from, phase.to, &phase.reads);
        }
    }

    let mut phases = Vec::new();
    for Accessed { from, to, reads, writes, stretches } in accessed {
        let held = &written_before[from] & &read_after[to];
        phases.push(Phase { from, to, live: &(&reads | &writes) | &held, stretches });
    }
    phases
}
