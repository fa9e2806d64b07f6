//! The control-flow graph.

use index_vec::{IndexVec, index_vec};

use crate::mir::{BlockId, Function, OperandKind};
use crate::target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Cfg {
    pub successors: IndexVec<BlockId, Vec<BlockId>>,
    pub predecessors: IndexVec<BlockId, Vec<BlockId>>,
    /// The blocks that the entry reaches, in reverse postorder.
    pub order: Vec<BlockId>,
}

impl Cfg {
    pub fn new(function: &Function, target: Target) -> Self {
        let successors: IndexVec<_, _> = function.blocks().map(|(id, _)| successors(function, id, target)).collect();
        let mut predecessors: IndexVec<BlockId, Vec<BlockId>> = index_vec![Vec::new(); successors.len()];
        for (block, targets) in successors.iter_enumerated() {
            targets.iter().for_each(|&successor| predecessors[successor].push(block));
        }
        Self { order: reverse_postorder(&successors), successors, predecessors }
    }
}

fn successors(function: &Function, id: BlockId, target: Target) -> Vec<BlockId> {
    let block = function.block(id);
    let mut successors = Vec::new();
    if let Some(listed) = block.listed_successors() {
        successors.extend(listed.iter().map(|&number| function.block_numbered(number)));
    } else {
        // llc leaves the list out where it follows from the instructions.
        let code = || block.instrs().iter().filter(|instr| !instr.is_phi() && !instr.is_debug());
        for operand in code().flat_map(|instr| instr.operands()) {
            if let OperandKind::Block(number) = operand.kind() {
                successors.push(function.block_numbered(number));
            }
        }
        let falls_through = code().next_back().is_none_or(|last| !target.is_barrier(last));
        if falls_through && id.index() + 1 < function.blocks().len() {
            successors.push(BlockId::new(id.index() + 1));
        }
    }
    successors.sort_unstable();
    successors.dedup();
    successors
}

/// Later blocks are visited first, so that the order stays close to the layout.
fn reverse_postorder(successors: &IndexVec<BlockId, Vec<BlockId>>) -> Vec<BlockId> {
    let entry = BlockId::new(0);
    let mut seen: IndexVec<BlockId, bool> = index_vec![false; successors.len()];
    seen[entry] = true;
    let mut order = Vec::new();
    let mut path = vec![(entry, successors[entry].iter())];
    while let Some((block, remaining)) = path.last_mut() {
        match remaining.next_back() {
            Some(&next) if !std::mem::replace(&mut seen[next], true) => path.push((next, successors[next].iter())),
            Some(_) => {}
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
