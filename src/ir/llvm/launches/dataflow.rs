//! A forward data-flow analysis that learns what holds on every path through a function.
//!
//! The blocks are executed in reverse postorder, each from the join of its predecessors' memories, until a whole round
//! changes nothing.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};
use rustc_hash::FxHashMap;

use super::frame::StackFrame;
use super::interpreter::Interpreter;
use super::memory::Memory;
use super::path::Path;
use crate::ir::llvm::value::Value;

/// If the analysis has not converged after so many rounds, nothing is taken to be known.
const MOST_ROUNDS: usize = 64;

/// Maps a basic block to the memory at one of its ends.
type Memories<'c> = FxHashMap<Value<'c>, Memory<'c>>;

/// What holds on every path through a function.
pub(super) struct FixedPoint<'a, 'c> {
    pub frame: StackFrame<'a, 'c>,
    /// This holds the memory on entry to each block that can be reached.
    pub entries: Memories<'c>,
}

pub(super) fn analyze<'a, 'c>(interpreter: &Interpreter<'a, 'c>, function: Value<'c>) -> FixedPoint<'a, 'c> {
    let blocks = reverse_postorder(function);
    let mut frame = StackFrame::new(interpreter.layout, 0);
    let mut entries = Memories::default();
    let mut exits = Memories::default();

    for _round in 0..MOST_ROUNDS {
        let old_values = frame.values.clone();
        let old_exits = exits.clone();
        for BlockEdges { block, predecessors } in &blocks {
            let entry = enter_block(*block, predecessors, &exits, &mut frame);
            entries.insert(*block, entry.clone());

            let mut path = Path::new(entry);
            for instruction in block.instructions() {
                interpreter.execute(instruction, &mut frame, &mut path);
                // A configuration belongs to one path, so it is followed separately afterwards.
                path.configuration = None;
            }
            exits.insert(*block, path.memory);
        }
        if frame.values == old_values && exits == old_exits {
            return FixedPoint { frame, entries };
        }
    }

    let entries = blocks.iter().map(|edges| (edges.block, Memory::default())).collect();
    FixedPoint { frame: StackFrame::new(interpreter.layout, 0), entries }
}

/// Sets the phis of `block`, and returns the memory on entry to it. Predecessors that have not run yet do not count.
fn enter_block<'c>(
    block: Value<'c>,
    predecessors: &[Value<'c>],
    exits: &Memories<'c>,
    frame: &mut StackFrame<'_, 'c>,
) -> Memory<'c> {
    let executed: Vec<Value<'c>> = predecessors.iter().copied().filter(|block| exits.contains_key(block)).collect();
    let mut memories = executed.iter().map(|predecessor| &exits[predecessor]);
    let mut memory = memories.next().cloned().unwrap_or_default();
    for other in memories {
        memory.join(other);
    }
    frame.enter(block, &executed, &mut memory);
    memory
}

/// A basic block with the blocks that lead to it.
struct BlockEdges<'c> {
    block: Value<'c>,
    predecessors: Vec<Value<'c>>,
}

/// Returns the blocks that can be reached from the entry of a defined function.
fn reverse_postorder(function: Value<'_>) -> Vec<BlockEdges<'_>> {
    let blocks = function.blocks();
    let mut graph = DiGraph::<Value<'_>, ()>::new();
    let nodes: FxHashMap<Value<'_>, NodeIndex> = blocks.iter().map(|&block| (block, graph.add_node(block))).collect();
    for block in &blocks {
        for successor in block.successors() {
            graph.update_edge(nodes[block], nodes[&successor], ());
        }
    }

    let mut order = Vec::new();
    for node in DfsPostOrder::new(&graph, nodes[&blocks[0]]).iter(&graph) {
        let predecessors = graph.neighbors_directed(node, petgraph::Incoming).map(|from| graph[from]).collect();
        order.push(BlockEdges { block: graph[node], predecessors });
    }
    order.reverse();
    order
}
