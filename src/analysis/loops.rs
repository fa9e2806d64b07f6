//! The loop forest.
//!
//! A loop is a strongly connected set of blocks, and its header is the one that comes first in reverse postorder.
//! Its inner loops are those that remain without the header. Unlike natural loops, this finds irreducible ones too.

use index_vec::{IndexVec, index_vec};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::Cfg;
use crate::mir::BlockId;

/// How often a loop is taken to run, for want of a profile.
pub(crate) const TRIPS: u64 = 8;
/// Each level is searched anew, so the cost is the depth times the size.
pub(super) const DEEPEST_NEST: u32 = 256;

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// In reverse postorder, so the header comes first. Inner loops' blocks are included.
    pub blocks: Vec<BlockId>,
    parent: Option<usize>,
    depth: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Loops {
    loops: Vec<Loop>,
    innermost: IndexVec<BlockId, Option<usize>>,
}

impl Loops {
    /// `None` if loops nest deeper than [`DEEPEST_NEST`].
    pub fn new(cfg: &Cfg) -> Option<Self> {
        let mut forest = Self { loops: Vec::new(), innermost: index_vec![None; cfg.successors.len()] };
        let mut regions = vec![(cfg.order.clone(), None, 1)];
        while let Some((region, parent, depth)) = regions.pop() {
            for blocks in cycles(cfg, &region) {
                let index = (depth <= DEEPEST_NEST).then_some(forest.loops.len())?;
                blocks.iter().for_each(|&block| forest.innermost[block] = Some(index));
                regions.push((blocks[1..].to_vec(), Some(index), depth + 1));
                forest.loops.push(Loop { blocks, parent, depth });
            }
        }
        Some(forest)
    }

    pub fn depth(&self, block: BlockId) -> u32 {
        self.innermost[block].map_or(0, |index| self.loops[index].depth)
    }

    /// The innermost loop that `block` is in.
    pub fn around(&self, block: BlockId) -> Option<&Loop> {
        self.innermost[block].map(|index| &self.loops[index])
    }

    /// The loop that `block` is the header of.
    pub fn headed_by(&self, block: BlockId) -> Option<&Loop> {
        self.around(block).filter(|found| found.blocks[0] == block)
    }

    /// How many loops the edge from `source` to `destination` leaves.
    pub fn exits(&self, source: BlockId, destination: BlockId) -> u32 {
        let around = |block: BlockId| std::iter::successors(self.innermost[block], |&index| self.loops[index].parent);
        around(source).take_while(|index| !around(destination).any(|other| other == *index)).count() as u32
    }
}

/// The strongly connected parts of `region` that contain a cycle, each in the order of `region`.
fn cycles(cfg: &Cfg, region: &[BlockId]) -> Vec<Vec<BlockId>> {
    let mut graph = DiGraph::<BlockId, ()>::new();
    let nodes: FxHashMap<_, _> = region.iter().map(|&block| (block, graph.add_node(block))).collect();
    for block in region {
        for successor in cfg.successors[*block].iter().filter_map(|successor| nodes.get(successor)) {
            graph.add_edge(nodes[block], *successor, ());
        }
    }
    let mut parts = kosaraju_scc(&graph);
    parts.retain(|part| part.len() > 1 || graph.contains_edge(part[0], part[0]));
    parts.iter_mut().for_each(|part| part.sort_unstable());
    parts.iter().map(|part| part.iter().map(|&node| graph[node]).collect()).collect()
}
