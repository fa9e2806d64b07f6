//! Works out in which order the threads of a block can make their accesses.
//!
//! Each access lies in some *spans*: it is made after the block has passed one barrier, and before it passes the next. Two
//! accesses can run at once if they have a span in common. One can come before another if a chain of barriers leads from
//! the end of its span to the start of the other's.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;

use super::trace::{ArrayAccesses, Trace};
use crate::code::Effect;

/// Barriers are numbered from 2.
const START: usize = 0;
const END: usize = 1;

type Span = (usize, usize);

pub(super) struct Order {
    /// For each step, the barriers that can be the last before it, and those that can be the first after it.
    last: Vec<BTreeSet<usize>>,
    first: Vec<BTreeSet<usize>>,
    /// For each barrier, those that can come next, and those that can come just before.
    following: Vec<BTreeSet<usize>>,
    preceding: Vec<BTreeSet<usize>>,
    numbers: BTreeMap<usize, usize>,
}

/// When an array is in use.
pub(super) struct Use {
    spans: BTreeSet<Span>,
    /// The barriers that the block can pass after a write, and those that it can pass before a read.
    after_write: FixedBitSet,
    before_read: FixedBitSet,
}

impl Use {
    pub fn is_clear_of(&self, other: &Self) -> bool {
        let interrupts = |spans: &BTreeSet<Span>, holder: &Self| {
            spans.iter().any(|&(from, to)| holder.after_write.contains(from) && holder.before_read.contains(to))
        };
        self.spans.is_disjoint(&other.spans) && !interrupts(&self.spans, other) && !interrupts(&other.spans, self)
    }
}

impl Order {
    /// Barriers order the accesses only if the threads are known to pass them `in_lockstep`.
    pub fn new(trace: &Trace<'_>, in_lockstep: bool) -> Self {
        let steps = &trace.steps;
        let numbers: BTreeMap<usize, usize> = (0..steps.len())
            .filter(|&index| in_lockstep && steps[index].effect == Effect::Barrier)
            .zip(END + 1..)
            .collect();
        let previous = trace.predecessors();

        let after_barriers =
            numbers.iter().flat_map(|(&at, &number)| steps[at].next.iter().map(move |&next| (next, number)));
        let last = spread(after_barriers.chain([(0, START)]).collect(), steps.len(), |at| &steps[at].next, &numbers);
        let before_barriers =
            numbers.iter().flat_map(|(&at, &number)| previous[at].iter().map(move |&before| (before, number)));
        let ends = (0..steps.len()).filter(|&at| steps[at].may_end).map(|at| (at, END));
        let first = spread(before_barriers.chain(ends).collect(), steps.len(), |at| &previous[at], &numbers);

        let mut following = vec![BTreeSet::from([END]); END + 1 + numbers.len()];
        let mut preceding = vec![BTreeSet::new(); following.len()];
        for (&at, &number) in &numbers {
            preceding[number].clone_from(&last[at]);
            for &before in &last[at] {
                following[before].insert(number);
            }
        }
        Self { last, first, following, preceding, numbers }
    }

    /// Returns the spans of an access that is made just before a step, or by a step that is no barrier.
    fn spans_before(&self, step: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        for &from in &self.last[step] {
            // The others need not go where a thread goes that never comes to a barrier again.
            let is_alone = self.first[step].is_empty() || self.first[step].contains(&END);
            match self.numbers.get(&step) {
                Some(&barrier) => spans.push((from, barrier)),
                None if is_alone => spans.extend(self.following[from].iter().map(|&to| (from, to))),
                None => spans.extend(self.first[step].iter().map(|&to| (from, to))),
            }
        }
        spans
    }

    fn spans(&self, steps: &BTreeSet<usize>) -> BTreeSet<Span> {
        // Only a copy is an access at a barrier, and it is one at the step after that too.
        steps.iter().flat_map(|&step| self.spans_before(step)).collect()
    }

    pub fn use_of(&self, accesses: &ArrayAccesses) -> Use {
        let (reads, writes) = (self.spans(&accesses.reads), self.spans(&accesses.writes));
        Use {
            after_write: closure(writes.iter().map(|span| span.1).collect(), &self.following),
            before_read: closure(reads.iter().map(|span| span.0).collect(), &self.preceding),
            spans: &reads | &writes,
        }
    }
}

/// Carries each mark from its step along the edges, as far as the first barrier.
fn spread<'a>(
    mut pending: Vec<(usize, usize)>,
    steps: usize,
    edges: impl Fn(usize) -> &'a Vec<usize>,
    barriers: &BTreeMap<usize, usize>,
) -> Vec<BTreeSet<usize>> {
    let mut marks = vec![BTreeSet::new(); steps];
    while let Some((step, mark)) = pending.pop() {
        if marks[step].insert(mark) && !barriers.contains_key(&step) {
            pending.extend(edges(step).iter().map(|&next| (next, mark)));
        }
    }
    marks
}

fn closure(mut pending: Vec<usize>, edges: &[BTreeSet<usize>]) -> FixedBitSet {
    let mut reached = FixedBitSet::with_capacity(edges.len());
    while let Some(barrier) = pending.pop() {
        if !reached.put(barrier) {
            pending.extend(&edges[barrier]);
        }
    }
    reached
}
