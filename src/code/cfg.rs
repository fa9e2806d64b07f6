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
        let order = reverse_postorder(successors.len(), |block| successors[block].iter().map(|next| next.index()));
        Self { order: order.into_iter().map(BlockId::new).collect(), successors, predecessors }
    }
}

/// Searches a graph of `count` nodes from node 0. It visits the last successor first, so that the order stays close to the layout.
pub(crate) fn reverse_postorder<I: DoubleEndedIterator<Item = usize>>(
    count: usize,
    successors: impl Fn(usize) -> I,
) -> Vec<usize> {
    let mut seen = vec![false; count];
    seen[0] = true;

    let mut order = Vec::new();
    let mut path = vec![(0, successors(0))];
    while let Some((block, remaining)) = path.last_mut() {
        let Some(next) = remaining.next_back() else {
            order.push(*block);
            path.pop();
            continue;
        };
        if !seen[next] {
            seen[next] = true;
            path.push((next, successors(next)));
        }
    }
    order.reverse();
    order
}
