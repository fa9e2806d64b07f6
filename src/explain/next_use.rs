//! Finds the nearest use of a live value, by a shortest-path search over the blocks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::listing::{Listing, Value};
use crate::analysis::Analysis;

/// Returns the nearest step that reads the value which is live at step `from`, and how many instructions away that is.
pub(super) fn next_use(analysis: &Analysis, listing: &Listing, value: &Value, from: u32) -> Option<(u32, u32)> {
    // The step itself is still to come if the value is looked at in front of it.
    let start = listing.step(from).point.div_ceil(2);
    let mut pending = BinaryHeap::from([Reverse((start - from, listing.step(from).at.block, start))]);
    let mut seen = FxHashSet::default();
    let mut nearest: Option<(u32, u32)> = None;

    while let Some(Reverse((distance, block, start))) = pending.pop() {
        if nearest.is_some_and(|(_, known)| known <= distance) {
            break;
        }
        let rest = start..listing.steps_of(block).end;
        let overwritten = first_in(&value.defs, &rest);

        if let Some(used) = first_in(&value.uses, &rest) {
            // A PHI reads on the edge, before any instruction of its block writes.
            let is_phi = analysis.code.instr(listing.step(used).at).is_phi();
            let distance = distance + used - start;
            let is_reached = is_phi || overwritten.is_none_or(|overwritten| used <= overwritten);
            if is_reached && nearest.is_none_or(|(_, known)| distance < known) {
                nearest = Some((used, distance));
            }
        } else if overwritten.is_none() {
            for &next in analysis.successors(block) {
                if seen.insert(next) {
                    pending.push(Reverse((distance + rest.end - start, next, listing.steps_of(next).start)));
                }
            }
        }
    }
    nearest
}

/// Returns the first of the sorted `steps` that lies in `range`.
fn first_in(steps: &[u32], range: &Range<u32>) -> Option<u32> {
    let first = *steps.get(steps.partition_point(|&step| step < range.start))?;
    range.contains(&first).then_some(first)
}
