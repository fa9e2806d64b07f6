//! Reorders arithmetic within blocks to lower the pressure.
//!
//! ptxas schedules for pressure too, but it cannot move a volatile access past another. A plan made for llc's order
//! would demote values that ptxas never needed to keep, and freeze that order besides.

use log::debug;
use rayon::prelude::*;

use super::schedule::best_order;
use super::steps::Steps;
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Instr};

/// Returns the function with each block that needs more than `units` in its best order, unless no block gains.
pub(super) fn apply(analysis: &Analysis, units: u32, in_kernel: bool) -> Option<Code> {
    let steps = Steps::new(analysis);
    let code = steps.code;
    let is_crowded = |block: BlockId| steps.blocks[block].iter().any(|step| steps.units_at(block, step) > units);
    // A debug instruction describes the registers at its place, which a new order would falsify.
    let may_move = |block: BlockId| !code.blocks[block].instrs.iter().any(Instr::is_debug);

    let crowded = code.cfg.order.par_iter().copied().filter(|&block| is_crowded(block) && may_move(block));
    let mut orders: Vec<(BlockId, Vec<usize>)> =
        crowded.map(|block| (block, best_order(&steps, block, units, in_kernel))).collect();
    orders.retain(|(_, order)| !order.is_sorted());
    if orders.is_empty() {
        return None;
    }

    let mut reordered = code.clone();
    for (block, order) in orders {
        debug!("{} runs its steps in the order {order:?}", steps.describe_block(block));
        let indices = order.into_iter().flat_map(|step| steps.blocks[block][step].instrs.clone());
        reordered.blocks[block].instrs = indices.map(|index| code.blocks[block].instrs[index].clone()).collect();
    }
    Some(reordered)
}
