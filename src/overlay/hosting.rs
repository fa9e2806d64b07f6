//! Finds room for a kernel's slab inside the arrays that are dead where its register pressure peaks.
//!
//! Those arrays are the *hosts*. The slab counts as one more array, so it is live from its first store to its last load.
//! Its window is therefore one run of phases around the peak, and no path leaves it for a host's phase and comes back.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::flow::Stretch;
use super::lifetimes::Phase;
use crate::analysis::Analysis;
use crate::code::{Code, Window};

/// Returns those of the `candidates` that become hosts, and the slab's window.
pub(super) fn find(kernel: &Arc<Code>, phases: &[Phase], mut candidates: FixedBitSet) -> Option<(FixedBitSet, Window)> {
    let peak = Analysis::of(Arc::clone(kernel)).ok()?.peak()?;
    let peak = (peak.block, Window::stretches(kernel, peak.block)[peak.index]);
    let at_peak = select(phases, |phase| phase.stretches.contains(&peak));
    for phase in at_peak.ones() {
        candidates.difference_with(&phases[phase].live);
    }

    let taken = select(phases, |phase| !phase.live.is_disjoint(&candidates));
    let mut open = select(phases, |_| true);
    open.difference_with(&taken);
    let earlier = &taken & &reach(phases, &at_peak, Direction::Backward);
    open.difference_with(&reach(phases, &earlier, Direction::Backward));
    let later = &taken & &reach(phases, &open, Direction::Forward);
    open.difference_with(&reach(phases, &later, Direction::Forward));
    if candidates.is_clear() || at_peak.is_clear() || !at_peak.is_subset(&open) {
        return None;
    }

    // A stretch can lie in several phases, and all of them must be open.
    let stretches_of = |is_open: bool| -> BTreeSet<Stretch> {
        let chosen = phases.iter().enumerate().filter(|(index, _)| open.contains(*index) == is_open);
        chosen.flat_map(|(_, phase)| &phase.stretches).copied().collect()
    };
    let mut window = Window(kernel.blocks.iter().map(|_| Vec::new()).collect());
    for &(block, stretch) in stretches_of(true).difference(&stretches_of(false)) {
        window.0[block].resize(stretch, false);
        window.0[block].push(true);
    }
    Some((candidates, window))
}

fn select(phases: &[Phase], is_selected: impl Fn(&Phase) -> bool) -> FixedBitSet {
    (0..phases.len()).filter(|&index| is_selected(&phases[index])).collect()
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

/// Returns `start`, with all the phases that can follow one of them, or that can come before one.
fn reach(phases: &[Phase], start: &FixedBitSet, direction: Direction) -> FixedBitSet {
    let ends = |phase: &Phase| match direction {
        Direction::Forward => (phase.from, phase.to),
        Direction::Backward => (phase.to, phase.from),
    };
    let mut entered_at: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, phase) in phases.iter().enumerate() {
        entered_at.entry(ends(phase).0).or_default().push(index);
    }

    let mut reached = FixedBitSet::with_capacity(phases.len());
    let mut pending: Vec<usize> = start.ones().collect();
    while let Some(index) = pending.pop() {
        reached.insert(index);
        pending.extend(entered_at.remove(&ends(&phases[index]).1).unwrap_or_default());
    }
    reached
}
