//! Finds the loop forest.
//!
//! A loop is a strongly connected set of blocks, and its header is the one that comes first in reverse postorder.
//! Its inner loops are those that remain without the header. Unlike natural loops, this finds irreducible ones too.

use index_vec::{IndexVec, index_vec};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::code::{BlockId, Cfg, Code};

/// A loop is taken to run this often, for want of a profile.
pub(crate) const TRIPS: u64 = 8;
/// Each level is searched anew, so the cost is the depth times the size.
const DEEPEST_NEST: u32 = 256;

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The blocks are in reverse postorder, so the header comes first. Inner loops' blocks are included.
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
    pub fn new(code: &Code) -> Result<Self, Error> {
        Self::of_graph(&code.cfg).map_err(|limit| code.beyond_limit(&limit.reason))
    }

    pub fn of_graph(cfg: &Cfg) -> Result<Self, Error> {
        let mut forest = Self { loops: Vec::new(), innermost: index_vec![None; cfg.successors.len()] };
        // Each region that is yet to be searched comes with the loop whose body it is.
        let mut regions: Vec<(Vec<BlockId>, Option<usize>)> = vec![(cfg.order.clone(), None)];
        while let Some((region, parent)) = regions.pop() {
            let depth = parent.map_or(1, |parent| forest.loops[parent].depth + 1);
            for blocks in cycles(cfg, &region) {
                if depth > DEEPEST_NEST {
                    return Err(Error::input(format!("its loops nest more than {DEEPEST_NEST} deep")));
                }
                let index = forest.loops.len();
                for &block in &blocks {
                    forest.innermost[block] = Some(index);
                }
                regions.push((blocks[1..].to_vec(), Some(index)));
                forest.loops.push(Loop { blocks, parent, depth });
            }
        }
        Ok(forest)
    }

    pub fn depth(&self, block: BlockId) -> u32 {
        self.innermost[block].map_or(0, |index| self.loops[index].depth)
    }

    /// Returns the innermost loop that `block` is in.
    pub fn around(&self, block: BlockId) -> Option<&Loop> {
        self.innermost[block].map(|index| &self.loops[index])
    }

    /// Returns the loop that `block` is the header of.
    pub fn headed_by(&self, block: BlockId) -> Option<&Loop> {
        self.around(block).filter(|found| found.blocks[0] == block)
    }

    /// Returns how many loops the edge from `source` to `destination` leaves.
    pub fn exits(&self, source: BlockId, destination: BlockId) -> u32 {
        let around = |block: BlockId| std::iter::successors(self.innermost[block], |&index| self.loops[index].parent);
        around(source).take_while(|index| !around(destination).any(|other| other == *index)).count() as u32
    }
}

/// Returns the strongly connected parts of `region` that contain a cycle, each in the order of `region`.
fn cycles(cfg: &Cfg, region: &[BlockId]) -> Vec<Vec<BlockId>> {
    let mut graph = DiGraph::<BlockId, ()>::new();
    let nodes: FxHashMap<_, _> = region.iter().map(|&block| (block, graph.add_node(block))).collect();
    for block in region {
        for successor in cfg.successors[*block].iter().filter_map(|successor| nodes.get(successor)) {
            graph.add_edge(nodes[block], *successor, ());
        }
    }

    let mut cycles = Vec::new();
    for mut part in kosaraju_scc(&graph) {
        if part.len() > 1 || graph.contains_edge(part[0], part[0]) {
            part.sort_unstable();
            cycles.push(part.iter().map(|&node| graph[node]).collect());
        }
    }
    cycles
}
