//! Finds the blocks that always run equally often, whichever way the branches go.
//!
//! Two blocks of one loop do so if every path to the later passes the earlier, every path from the earlier passes the
//! later, and no trip of the loop ends between them.

use index_vec::IndexVec;
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};

use super::loops::Loops;
use crate::code::{BlockId, Cfg};

/// Such blocks form a class, which is named after its first block.
pub(crate) struct Equivalence {
    pub class_of: IndexVec<BlockId, BlockId>,
    dominators: Dominators<NodeIndex>,
}

impl Equivalence {
    /// `may_stop` tells whether a thread may leave the function at the end of a block that has successors.
    pub fn new(cfg: &Cfg, loops: &Loops, may_stop: impl Fn(BlockId) -> bool) -> Self {
        let mut graph = DiGraph::<(), ()>::new();
        for _ in &cfg.successors {
            graph.add_node(());
        }
        let end = graph.add_node(());
        for (block, successors) in cfg.successors.iter_enumerated() {
            graph.extend_with_edges(successors.iter().map(|&next| (node(block), node(next))));
            if successors.is_empty() || may_stop(block) {
                graph.add_edge(node(block), end, ());
            }
        }
        let dominators = simple_fast(&graph, NodeIndex::new(0));
        graph.reverse();
        let post_dominators = simple_fast(&graph, end);

        let mut found = Self { class_of: cfg.successors.indices().collect(), dominators };
        let header = |block: BlockId| loops.around(block).map(|around| around.blocks[0]);
        for &block in &cfg.order {
            let Some(earlier) = found.above(block).find(|&earlier| header(earlier) == header(block)) else { continue };
            let mut latches = header(block).into_iter().flat_map(|header| &cfg.predecessors[header]);
            let ends_trip_between = |&latch: &BlockId| {
                dominates(&found.dominators, earlier, latch) && !dominates(&found.dominators, block, latch)
            };
            if dominates(&post_dominators, block, earlier) && !latches.any(ends_trip_between) {
                found.class_of[block] = found.class_of[earlier];
            }
        }
        found
    }

    /// Returns the blocks that every path to `block` passes, the nearest first.
    pub fn above(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self.dominators.strict_dominators(node(block)).into_iter().flatten().map(|node| BlockId::new(node.index()))
    }
}

fn node(block: BlockId) -> NodeIndex {
    NodeIndex::new(block.index())
}

fn dominates(tree: &Dominators<NodeIndex>, one: BlockId, other: BlockId) -> bool {
    tree.dominators(node(other)).is_some_and(|mut above| above.any(|found| found == node(one)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(successors: &[&[usize]], stops_at: Option<usize>) -> Vec<usize> {
        let cfg = Cfg::new(successors.iter().map(|next| next.iter().copied().map(BlockId::new).collect()).collect());
        let found = Equivalence::new(&cfg, &Loops::of_graph(&cfg).unwrap(), |block| Some(block.index()) == stops_at);
        found.class_of.iter().map(|class| class.index()).collect()
    }

    #[test]
    fn a_join_runs_as_often_as_its_branch_unless_a_thread_may_stop_between() {
        let diamond: [&[usize]; 4] = [&[1, 2], &[3], &[3], &[]];
        assert_eq!(classes(&diamond, None), [0, 1, 2, 0]);
        assert_eq!(classes(&diamond, Some(1)), [0, 1, 2, 3]);
    }

    #[test]
    fn a_loop_has_classes_of_its_own() {
        assert_eq!(classes(&[&[1], &[2, 3], &[3], &[1, 4], &[]], None), [0, 1, 2, 1, 0]);
        // Block 2 starts the next trip without block 3.
        assert_eq!(classes(&[&[1], &[2, 3], &[1], &[1, 4], &[]], None), [0, 1, 2, 3, 0]);
    }
}
