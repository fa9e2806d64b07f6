//! Finds how each array is indexed, and how often.
//!
//! Local memory interleaves the threads of a warp word by word. So an access at one index for all is a single line of
//! the cache, and one at different indices is up to 32. A wrong answer here can make a choice worse, but no kernel wrong.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use super::frame::{Base, Line, Step};
use super::model::{Arrays, Index};
use super::ranges;
use crate::Error;
use crate::analysis::{Analysis, TRIPS};
use crate::code::{BlockId, Code, Op, Parameter, Sameness, VReg};

/// An access at differing indices saves about so many issue slots in shared memory. An index that is computed from a thread's data
/// spreads a warp over many lines. One that differs only by the path that a thread took, as the top of a stack does, over
/// a few. Both figures are rounded down from what such kernels gain in GPGPU-Sim.
const SAVED_BY_DATA: f64 = 16.0;
const SAVED_BY_PATH: f64 = 2.0;

/// Fills in how often each line runs, which accesses are in range, and how each array is indexed.
pub(super) fn add_to(arrays: &mut Arrays<'_>) -> Result<(), Error> {
    if arrays.all.is_empty() {
        return Ok(());
    }
    let mut depths = vec![0; arrays.frames.len()];
    let mut parameters = [FxHashSet::default(), FxHashSet::default()];
    let mut clearest = vec![None; arrays.all.len()];
    let mut differing = vec![0.0; arrays.all.len()];
    // Callers go first, since they decide how often their callees run, and with what.
    for member in (0..depths.len()).rev() {
        let analysis = Analysis::of(Arc::clone(arrays.frames[member].code))?;
        let own_depth = depths[member];
        let depth_of = |line: &Line<'_>| own_depth + analysis.loop_depth(line.block);
        for line in &mut arrays.frames[member].lines {
            line.frequency = TRIPS.saturating_pow(depth_of(line)) as f64;
        }

        let by_data = varying_registers(arrays, member, &analysis, None, &parameters[0]);
        let varying =
            varying_registers(arrays, member, &analysis, Some(&post_dominators(&analysis.code)), &parameters[1]);
        for call in arrays.calls(member) {
            let Some(callee) = call.callee else { continue };
            depths[callee] = depths[callee].max(depth_of(call.line));
            for (parameters, registers) in parameters.iter_mut().zip([&by_data, &varying]) {
                let varies = |store: &Line<'_>| store.instr.uses.iter().any(|input| registers.contains(input.index()));
                parameters
                    .extend(call.arguments.iter().filter(|(_, store)| varies(store)).map(|&(at, _)| (callee, at)));
            }
        }

        let in_range = ranges::lines_in_range(arrays, member, &analysis);
        for site in arrays.sites.iter_mut().filter(|site| site.member == member) {
            site.is_in_range |= in_range.contains(&site.line);
            let line = &arrays.frames[member].lines[site.line];
            let (Some(position), Step::Access(access)) = (arrays.objects[site.object].array, &line.step) else {
                continue;
            };
            let is_among = |registers: &FixedBitSet| matches!(access.base, Base::Register(base) if registers.contains(base.index()));
            let (index, saving) = match is_among(&varying) {
                true => (Index::Differs, if is_among(&by_data) { SAVED_BY_DATA } else { SAVED_BY_PATH }),
                false if site.offset.is_none() => (Index::Alike, 0.0),
                false => (Index::Constant, 0.0),
            };
            if index == Index::Differs {
                differing[position] += line.frequency;
            }

            let array = &mut arrays.all[position];
            array.accesses += line.frequency;
            array.gain += saving * line.frequency;
            if clearest[position] < Some((index, depth_of(line))) {
                clearest[position] = Some((index, depth_of(line)));
                (array.index, arrays.examples[position]) = (index, (member, line.instr.id));
            }
        }
    }
    for (array, _) in arrays.all.iter_mut().zip(differing).filter(|&(_, count)| count >= TRIPS as f64) {
        array.index = Index::DiffersOften;
    }
    Ok(())
}

/// Returns the registers in which the threads of a warp may differ. Without `joins`, it is by their data alone.
fn varying_registers(
    arrays: &Arrays<'_>,
    member: usize,
    analysis: &Analysis,
    joins: Option<&Dominators<NodeIndex>>,
    varying_parameters: &FxHashSet<(usize, u32)>,
) -> FixedBitSet {
    let (lines, code) = (&arrays.frames[member].lines, &*analysis.code);
    let varies_by_itself = |line: &Line<'_>| match (&line.step, line.instr.parameter) {
        (_, Some(Parameter::Loaded(number))) => varying_parameters.contains(&(member, number)),
        (_, Some(Parameter::Other)) => true,
        (Step::SetsUp | Step::Root { .. } | Step::Offset { .. }, _) => false,
        (Step::Access(access), _) => match access.base {
            Base::Register(base) => arrays.pointee(member, base).is_some(),
            Base::Variable(_) => true,
        },
        _ => line.instr.sharing.sameness == Sameness::Unknown,
    };

    let mut readers: IndexVec<VReg, Vec<&Line<'_>>> = index_vec![Vec::new(); code.register_bound()];
    let mut pending: Vec<VReg> = Vec::new();
    for line in lines {
        for &input in &line.instr.uses {
            readers[input].push(line);
        }
        if varies_by_itself(line) {
            pending.extend(&line.instr.defs);
        }
    }

    let mut varying = code.register_set();
    let mut parted = FxHashSet::default();
    while let Some(register) = pending.pop() {
        if varying.put(register.index()) {
            continue;
        }
        for line in &readers[register] {
            pending.extend(&line.instr.defs);
            if let Some(joins) = joins
                && line.instr.op == Op::Branch
                && parted.insert(line.block)
            {
                pending.extend(merged_after(line.block, analysis, joins));
            }
        }
    }
    varying
}

/// The last node stands for the function's end.
fn post_dominators(code: &Code) -> Dominators<NodeIndex> {
    let end = code.blocks.len() as u32;
    let mut edges = vec![(end, end)];
    for (block, successors) in code.cfg.successors.iter_enumerated() {
        edges.extend(successors.iter().map(|next| (next.index() as u32, block.index() as u32)));
        edges.extend(successors.is_empty().then_some((end, block.index() as u32)));
    }
    simple_fast(&DiGraph::<(), ()>::from_edges(edges), end.into())
}

/// Returns the registers that threads have written on different ways from `branch`, and read once they have joined.
fn merged_after(branch: BlockId, analysis: &Analysis, joins: &Dominators<NodeIndex>) -> Vec<VReg> {
    let code = &*analysis.code;
    let join = joins.immediate_dominator(NodeIndex::new(branch.index())).map(NodeIndex::index);
    let Some(join) = join.filter(|&join| join < code.blocks.len()).map(BlockId::new) else { return Vec::new() };

    let mut written = code.register_set();
    let mut seen = FxHashSet::from_iter([join]);
    let mut pending = analysis.successors(branch).to_vec();
    while let Some(block) = pending.pop() {
        if seen.insert(block) {
            written.extend(code.blocks[block].instrs.iter().flat_map(|instr| &instr.defs).map(|result| result.index()));
            pending.extend(analysis.successors(block));
        }
    }
    analysis.live_in(join).iter().copied().filter(|register| written.contains(register.index())).collect()
}
