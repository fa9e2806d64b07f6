//! Computes cheap values again at their uses, instead of keeping them across the points of high pressure.
//!
//! Each chosen value's [recipe](super::recipes) is copied in front of its uses. Then the instructions whose results
//! nobody reads any more are dropped.

use fixedbitset::FixedBitSet;
use log::debug;
use rustc_hash::FxHashMap;

use super::job::Policy;
use super::recipes::{self, Recipes};
use super::steps::Steps;
use crate::Error;
use crate::analysis::{Analysis, LiveSet, Liveness};
use crate::code::{Block, BlockId, Code, Instr, VReg};

/// A value that was computed within this many steps is used again as it is.
const REUSE_WITHIN: usize = 12;

pub(super) struct Rematerialized {
    pub code: Code,
    pub liveness: Liveness,
    /// The values that have a recipe.
    pub values: Vec<VReg>,
    /// The registers that have lost a definition.
    pub dropped: FixedBitSet,
}

/// Returns `None` if no instruction is run again.
pub(super) fn apply(analysis: &Analysis, policy: Policy, in_kernel: bool) -> Result<Option<Rematerialized>, Error> {
    let steps = Steps::new(analysis);
    let recipes = recipes::choose(&steps, policy, in_kernel);
    let Some(mut code) = insert_copies(&steps, &recipes) else { return Ok(None) };

    let mut repeated = code.register_set();
    for &at in recipes.values().flat_map(|recipe| &recipe.instrs) {
        repeated.extend(steps.code.instr(at).defs.iter().map(|result| result.index()));
    }

    // Dropping an instruction can leave one in another block without a reader.
    let mut dropped = code.register_set();
    loop {
        let liveness = Liveness::new(&code)?;
        let newly_dropped = drop_dead(&mut code, &liveness, &repeated);
        if newly_dropped.is_clear() {
            debug!("{}: rematerialising leaves {} definitions dead", code.name, dropped.count_ones(..));
            return Ok(Some(Rematerialized { code, liveness, values: recipes.into_keys().collect(), dropped }));
        }
        dropped.union_with(&newly_dropped);
    }
}

fn insert_copies(steps: &Steps<'_>, recipes: &Recipes) -> Option<Code> {
    let mut copies = FxHashMap::default();
    for &block in &steps.code.cfg.order {
        copies.insert(block, copies_in(steps, block, recipes));
    }
    if copies.values().all(Vec::is_empty) {
        return None;
    }

    let with_copies = |(id, block): (BlockId, &Block)| {
        let mut copies = copies.get(&id).into_iter().flatten().peekable();
        let mut instrs = Vec::new();
        for (index, instr) in block.instrs.iter().enumerate() {
            while let Some((_, original)) = copies.next_if(|(before, _)| *before == index) {
                let mut copy = Instr::clone(original);
                copy.is_inserted = true;
                instrs.push(copy);
            }
            instrs.push(instr.clone());
        }
        Block { number: block.number, instrs }
    };
    Some(steps.code.with_blocks(steps.code.blocks.iter_enumerated().map(with_copies).collect()))
}

/// Returns the instructions to run again in a block, each with the index of the instruction that it goes in front of.
fn copies_in<'a>(steps: &Steps<'a>, block: BlockId, recipes: &Recipes) -> Vec<(usize, &'a Instr)> {
    let mut copies = Vec::new();
    let mut computed_at: FxHashMap<VReg, usize> = FxHashMap::default();
    for (position, step) in steps.blocks[block].iter().enumerate() {
        let is_recent = |computed: Option<&usize>| computed.is_some_and(|computed| position - computed <= REUSE_WITHIN);
        for register in &step.uses {
            let Some(recipe) = recipes.get(register) else { continue };
            if is_recent(computed_at.get(register)) {
                continue;
            }
            for instr in recipe.instrs.iter().map(|&at| steps.code.instr(at)) {
                if !instr.defs.iter().all(|result| is_recent(computed_at.get(result))) {
                    copies.push((step.instrs.start, instr));
                    computed_at.extend(instr.defs.iter().map(|&result| (result, position)));
                }
            }
        }
        computed_at.extend(step.defs.iter().map(|&result| (result, position)));
    }
    copies
}

/// Drops the instructions whose results are all in `repeated` and have no reader, and returns those results.
fn drop_dead(code: &mut Code, liveness: &Liveness, repeated: &FixedBitSet) -> FixedBitSet {
    let mut live = LiveSet::new(code);
    let mut dropped = code.register_set();
    for (id, block) in code.blocks.iter_mut_enumerated() {
        live.reset(&liveness.live_out[id]);
        let mut kept = Vec::with_capacity(block.instrs.len());
        while let Some(instr) = block.instrs.pop() {
            let is_unread = |&result: &VReg| repeated.contains(result.index()) && !live.contains(result);
            if !instr.defs.is_empty() && instr.defs.iter().all(is_unread) {
                dropped.extend(instr.defs.iter().map(|result| result.index()));
            } else {
                live.step_back(&instr);
                kept.push(instr);
            }
        }
        kept.reverse();
        block.instrs = kept;
    }
    dropped
}
