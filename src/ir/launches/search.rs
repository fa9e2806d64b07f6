//! Finds the launches of one function.
//!
//! First a data-flow pass learns what holds on every path. Then, from each `<<<...>>>`, every path is followed on its
//! own as far as the launch, which keeps apart launches that the optimiser has merged. Stubs, constructors and other
//! small callees are stepped through, so the result is the same with and without inlining.

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Called, Calls, Configuration, Found, Path};
use super::memory::Memory;
use super::runtime::{Role, role};
use super::step::Frame;
use super::term::Term;
use crate::ir::value::{Opcode, Value};

/// What does not settle in so many rounds, or takes more steps from one configuration, is given up as unknown.
const MOST_ROUNDS: usize = 64;
const MOST_BLOCKS_ON_PATHS: usize = 4096;

/// Each launch with the call that begins it, in the order of the function.
pub(super) fn search<'c>(calls: &Calls<'_, 'c>, function: Value<'c>) -> Vec<(Value<'c>, Found<'c>)> {
    let blocks = function.blocks();
    let (mut frame, entries) = settle(calls, function);
    let (mut found, mut claimed, mut starts) = (Vec::new(), FxHashSet::default(), Vec::new());
    for &block in &blocks {
        let Some(mut path) = entries.get(&block).cloned().map(Path::new) else { continue };
        for (index, instruction) in block.instructions().into_iter().enumerate() {
            let outcome = execute(calls, &mut frame, &mut path, instruction);
            if let Some(configuration) = path.configuration.take() {
                starts.push((instruction, block, index, path.memory.clone(), configuration));
            }
            if let Some(Called::Launched(launch)) = outcome {
                found.push((instruction, *launch));
            }
        }
    }
    let mut configured = Vec::new();
    for (call, block, index, memory, configuration) in starts {
        let path = Path { configuration: Some(configuration.clone()), ..Path::new(memory) };
        let mut own = Frame { values: FxHashMap::default(), beneath: Some(&frame.values), ..frame.clone() };
        own.values.insert(call, Term::number(0, own.bits(call)));
        let launches = follow(calls, own, path, block, index, &configuration, &mut claimed);
        configured.extend(launches.into_iter().map(|launch| (call, launch)));
    }
    found.retain(|(call, _)| !claimed.contains(call));
    found.extend(configured);
    let position: FxHashMap<Value<'c>, usize> = function.instructions().into_iter().zip(0..).collect();
    found.sort_by_key(|(call, _)| position[call]);
    found
}

/// Phis are set on entry to the block.
fn execute<'c>(
    calls: &Calls<'_, 'c>,
    frame: &mut Frame<'_, 'c>,
    path: &mut Path<'c>,
    instruction: Value<'c>,
) -> Option<Called<'c>> {
    match instruction.opcode() {
        Some(Opcode::LLVMCall | Opcode::LLVMInvoke) => return Some(calls.call(frame, path, instruction)),
        Some(Opcode::LLVMPHI | Opcode::LLVMBr | Opcode::LLVMSwitch | Opcode::LLVMRet) => {}
        _ => frame.step(instruction, &mut path.memory),
    }
    None
}

fn successors(block: Value<'_>) -> Vec<Value<'_>> {
    block.instructions().last().map(|last| last.successors()).unwrap_or_default()
}

/// The values, and the memory on entry to each block that can be reached.
fn settle<'a, 'c>(calls: &Calls<'a, 'c>, function: Value<'c>) -> (Frame<'a, 'c>, FxHashMap<Value<'c>, Memory<'c>>) {
    let blocks = function.blocks();
    let mut graph = petgraph::graph::DiGraph::<Value<'c>, ()>::new();
    let nodes: FxHashMap<_, _> = blocks.iter().map(|&block| (block, graph.add_node(block))).collect();
    for block in &blocks {
        successors(*block).iter().for_each(|next| _ = graph.update_edge(nodes[block], nodes[next], ()));
    }
    let mut walk = petgraph::visit::DfsPostOrder::new(&graph, nodes[&blocks[0]]);
    let mut order: Vec<_> = std::iter::from_fn(|| walk.next(&graph)).collect();
    order.reverse();

    let mut frame = Frame { layout: calls.layout, values: FxHashMap::default(), beneath: None, depth: 0 };
    let (mut entries, mut exits) = (FxHashMap::default(), FxHashMap::<Value<'c>, Memory<'c>>::default());
    for _ in 0..MOST_ROUNDS {
        let before = (frame.values.clone(), exits.clone());
        for &node in &order {
            let from = graph.neighbors_directed(node, petgraph::Incoming).map(|from| graph[from]);
            let (block, from): (_, Vec<_>) = (graph[node], from.filter(|from| exits.contains_key(from)).collect());
            let mut memory = from.first().map(|first| exits[first].clone()).unwrap_or_default();
            from.iter().skip(1).for_each(|other| memory.join(&exits[other]));
            enter(&mut frame, &mut memory, block, &from);
            entries.insert(block, memory.clone());
            let mut path = Path::new(memory);
            for instruction in block.instructions() {
                execute(calls, &mut frame, &mut path, instruction);
                path.configuration = None;
            }
            exits.insert(block, path.memory);
        }
        if before == (frame.values.clone(), exits.clone()) {
            return (frame, entries);
        }
    }
    frame.values.clear();
    (frame, order.iter().map(|&node| (graph[node], Memory::default())).collect())
}

/// Sets the phis of `block`, all at once, for control that comes from one of `from`.
pub(super) fn enter<'c>(frame: &mut Frame<'_, 'c>, memory: &mut Memory<'c>, block: Value<'c>, from: &[Value<'c>]) {
    let phis = block.instructions().into_iter().take_while(|instruction| instruction.opcode() == Some(Opcode::LLVMPHI));
    let merge = |phi: Value<'c>| {
        let inputs: Vec<Term<'c>> = from.iter().filter_map(|&from| Some(frame.get(phi.incoming(from)?))).collect();
        let merged = inputs.iter().cloned().reduce(|known, input| known.common(&input, &frame.opaque(phi)));
        inputs.iter().filter(|&input| Some(input) != merged.as_ref()).for_each(|input| memory.escape(input));
        (phi, merged.unwrap_or_else(|| frame.opaque(phi)))
    };
    let merged: Vec<_> = phis.map(merge).collect();
    merged.into_iter().for_each(|(phi, term)| frame.set(phi, term, memory));
}

/// Where control can go after `last`, without exceptions.
pub(super) fn ways_on<'c>(frame: &Frame<'_, 'c>, last: Value<'c>) -> Vec<Value<'c>> {
    let all = last.successors();
    match last.condition().and_then(|condition| frame.get(condition).constant()) {
        Some(taken) => vec![all[usize::from(taken == 0)]],
        None if last.is_call() => all.into_iter().take(1).collect(),
        None => all,
    }
}

/// The launches that the configuration at `index` of `block` can lead to.
fn follow<'c>(
    calls: &Calls<'_, 'c>,
    frame: Frame<'_, 'c>,
    path: Path<'c>,
    block: Value<'c>,
    index: usize,
    configuration: &Configuration<'c>,
    claimed: &mut FxHashSet<Value<'c>>,
) -> Vec<Found<'c>> {
    let (mut found, mut is_complete) = (Vec::<Found<'c>>::new(), true);
    let mut pending = vec![(frame, path, vec![block], index + 1)];
    'paths: for _ in 0..MOST_BLOCKS_ON_PATHS {
        let Some((mut frame, mut path, visited, start)) = pending.pop() else { break };
        let block = visited[visited.len() - 1];
        let instructions = block.instructions();
        for &instruction in &instructions[start..] {
            let is_nested = instruction.callee().and_then(role) == Some(Role::Configure);
            path.outer.extend(path.configuration.take_if(|_| is_nested));
            let outcome = execute(calls, &mut frame, &mut path, instruction);
            if is_nested {
                frame.values.insert(instruction, Term::number(0, frame.bits(instruction)));
            }
            if let Some(Called::Launched(launch)) = outcome {
                if let Some(outer) = path.outer.pop() {
                    path.configuration = Some(outer);
                    continue;
                }
                claimed.insert(instruction);
                match found.iter_mut().find(|known| known.handle == launch.handle) {
                    Some(known) => known.merge(&launch),
                    None => found.push(*launch),
                }
                continue 'paths;
            }
        }
        for next in ways_on(&frame, instructions[instructions.len() - 1]) {
            if visited.contains(&next) {
                is_complete = false;
                continue;
            }
            let (mut frame, mut path) = (frame.clone(), path.clone());
            enter(&mut frame, &mut path.memory, next, &[block]);
            pending.push((frame, path, [&visited[..], &[next]].concat(), 0));
        }
    }
    if found.is_empty() {
        found.push(Found { handle: Term::unknown(64), configuration: configuration.clone(), arguments: None });
    }
    if !is_complete || !pending.is_empty() {
        found.iter_mut().for_each(|launch| launch.arguments = None);
    }
    found
}
