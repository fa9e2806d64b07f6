//! The control-flow graph.

use index_vec::{IndexVec, index_vec};

use crate::mir::BlockId;

#[derive(Clone, Debug)]
pub(crate) struct Cfg {
    pub successors: IndexVec<BlockId, Vec<BlockId>>,
    pub predecessors: IndexVec<BlockId, Vec<BlockId>>,
    /// The blocks that the entry reaches, in reverse postorder.
    pub order: Vec<BlockId>,
}

impl Cfg {
    pub fn new(mut successors: IndexVec<BlockId, Vec<BlockId>>) -> Self {
        let mut predecessors: IndexVec<BlockId, Vec<BlockId>> = index_vec![Vec::new(); successors.len()];
        for (block, targets) in successors.iter_mut_enumerated() {
            targets.sort_unstable();
            targets.dedup();
            for &successor in targets.iter() {
                predecessors[successor].push(block);
            }
        }
        Self { order: reverse_postorder(&successors), successors, predecessors }
    }
}

/// The search visits later blocks first, so that the order stays close to the layout.
fn reverse_postorder(successors: &IndexVec<BlockId, Vec<BlockId>>) -> Vec<BlockId> {
    let entry = BlockId::new(0);
    let mut seen: IndexVec<BlockId, bool> = index_vec![false; successors.len()];
    seen[entry] = true;

    let mut order = Vec::new();
    let mut path = vec![(entry, successors[entry].iter())];
    while let Some((block, remaining)) = path.last_mut() {
        let Some(&next) = remaining.next_back() else {
            order.push(*block);
            path.pop();
            continue;
        };
        if !seen[next] {
            seen[next] = true;
            path.push((next, successors[next].iter()));
        }
    }
    order.reverse();
    order
}
