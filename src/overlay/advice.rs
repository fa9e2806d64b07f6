//! Finds where one more barrier would save the most bytes. regroom never adds it.

use smallvec::smallvec;

use super::flow::{Event, Flow, Node};
use super::lifetimes::{self, Phase};
use super::module::Site;

/// A barrier is tried before the first write to at most so many of a kernel's arrays, the largest.
const MOST_TRIED: usize = 8;

/// The hardware hands out shared memory in units of so many bytes or more, so less is worth no barrier.
const LEAST_GAIN: u64 = 128;

/// One more barrier, before the first write to `array`, would save so many more bytes.
#[derive(Clone, Copy)]
pub(crate) struct Advice {
    pub array: usize,
    pub before: Site,
    pub bytes: u64,
}

/// Tries a barrier before each of the `largest` arrays, at the latest place that all threads pass once.
///
/// `gain` returns the bytes that a kernel with those phases would save, beyond what it saves today.
pub(super) fn find(flow: &Flow, largest: &[usize], gain: impl Fn(&[Phase]) -> u64) -> Option<Advice> {
    let order = flow.order();
    let is_common = common_nodes(flow, &order);
    let mut best: Option<Advice> = None;
    for &array in largest.iter().take(MOST_TRIED) {
        let Some(first) = order.iter().position(|&node| flow.nodes[node].writes.contains(&array)) else { continue };
        let Some(place) = (1..=first).rev().find(|&place| is_common[place]) else { continue };

        // The barrier takes the node's place in the graph, and the node follows it.
        let mut changed = flow.clone();
        let barrier = Node { event: Event::Barrier, successors: smallvec![flow.nodes.len()], ..Node::default() };
        let displaced = std::mem::replace(&mut changed.nodes[order[place]], barrier);
        changed.nodes.push(displaced);
        let Ok(phases) = lifetimes::phases(&changed, &changed.order()) else { continue };

        let bytes = gain(&phases);
        if let Some(before) = order[first..].iter().find_map(|&node| flow.nodes[node].site)
            && bytes > best.map_or(LEAST_GAIN - 1, |best| best.bytes)
        {
            best = Some(Advice { array, before, bytes });
        }
    }
    best
}

/// Tells for each place in `order` whether no edge passes over it, so that every thread that goes on passes it just once.
fn common_nodes(flow: &Flow, order: &[usize]) -> Vec<bool> {
    let mut place_of = vec![0; flow.nodes.len()];
    for (place, &node) in order.iter().enumerate() {
        place_of[node] = place;
    }
    let mut opened = vec![0_i64; order.len() + 1];
    for (from, &node) in order.iter().enumerate() {
        for to in flow.nodes[node].successors.iter().filter(|&&next| next != Flow::EXIT).map(|&next| place_of[next]) {
            let passed = if to > from { from + 1..to } else { to..from + 1 };
            opened[passed.start] += 1;
            opened[passed.end] -= 1;
        }
    }
    let mut open = 0;
    let mut is_common = Vec::new();
    for change in opened {
        open += change;
        is_common.push(open == 0);
    }
    is_common
}
