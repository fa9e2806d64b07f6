//! Cuts a function into blocks, and finds the edges between them.
//!
//! Adding an instruction must not change the blocks, or a checker could not compare two versions. So there is always an
//! entry block, and always a block after a conditional branch, even where either is empty.

use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::body::{Body, Labels};
use crate::code::cfg::Cfg;
use crate::code::instr::{Op, Purity};
use crate::mir::BlockId;
use crate::ptx::Fault;

/// The statements of one block, by their indices in the body.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    pub instrs: Range<usize>,
    pub items: Range<usize>,
}

/// A jump whose labels have been found.
struct Exit {
    /// The items of the labels.
    targets: Vec<usize>,
    falls_through: bool,
}

pub(super) fn find(body: &mut Body<'_>) -> Result<(IndexVec<BlockId, Extent>, Cfg), Fault> {
    let exits = exits(body)?;
    // A label that no branch names is for the debugger, or names a list or a prototype.
    let mut label_blocks: FxHashMap<usize, BlockId> =
        exits.values().flat_map(|exit| &exit.targets).map(|&label| (label, BlockId::new(0))).collect();

    // Each block starts at an instruction and at an item.
    let mut starts = vec![(0, 0)];
    let mut item = 0;
    let mut is_reached = true;
    for index in 0..=body.instrs.len() {
        while body.items.get(item).is_some_and(|next| next.before == index) {
            if let Some(block) = label_blocks.get_mut(&item) {
                *block = BlockId::new(starts.len());
                starts.push((index, item));
                is_reached = true;
            }
            item += 1;
        }

        let Some(instr) = body.instrs.get_mut(index) else { break };
        if !is_reached {
            // This block exists only as long as it has an instruction.
            instr.purity = Purity::default();
            starts.push((index, item));
            is_reached = true;
        }
        if instr.op == Op::Branch {
            is_reached = exits[&index].falls_through;
            if is_reached {
                starts.push((index + 1, item));
            }
        }
    }
    let count = starts.len();
    starts.push((body.instrs.len(), body.items.len()));

    let mut extents = IndexVec::with_capacity(count);
    let mut successors = IndexVec::with_capacity(count);
    for (block, bounds) in starts.windows(2).enumerate() {
        let extent = Extent { instrs: bounds[0].0..bounds[1].0, items: bounds[0].1..bounds[1].1 };
        let exit = extent.instrs.clone().next_back().and_then(|last| exits.get(&last));
        let mut targets: Vec<BlockId> =
            exit.iter().flat_map(|exit| &exit.targets).map(|label| label_blocks[label]).collect();
        if exit.is_none_or(|exit| exit.falls_through) && block + 1 < count {
            targets.push(BlockId::new(block + 1));
        }
        successors.push(targets);
        extents.push(extent);
    }
    Ok((extents, Cfg::new(successors)))
}

/// Returns where each branch can go, by its index.
fn exits(body: &mut Body<'_>) -> Result<FxHashMap<usize, Exit>, Fault> {
    let mut exits = FxHashMap::default();
    for jump in &body.jumps {
        let mut targets = Vec::new();
        for label in items_of(&jump.labels, body, jump.is_guess)? {
            match body.tables.get(&label) {
                Some(table) => targets.extend(items_of(table, body, false)?),
                None => targets.push(label),
            }
        }

        if jump.is_guess {
            if targets.is_empty() {
                continue;
            }
            let instr = &mut body.instrs[jump.instr];
            instr.op = Op::Branch;
            body.obstacle = Some(format!("the unknown instruction `{instr}` names a label"));
        }
        exits.insert(jump.instr, Exit { targets, falls_through: jump.falls_through });
    }
    Ok(exits)
}

/// Looks each label up, from its own scope outwards.
fn items_of(labels: &Labels<'_>, body: &Body<'_>, may_be_missing: bool) -> Result<Vec<usize>, Fault> {
    let mut items = Vec::new();
    for name in &labels.names {
        let mut scopes = std::iter::successors(Some(labels.scope), |scope| body.outer_scopes.get(scope).copied());
        match scopes.find_map(|scope| body.labels.get(&(scope, name.text))) {
            Some(&item) => items.push(item),
            None if may_be_missing => {}
            None => return Err(Fault::new(name.offset, format!("there is no label `{}`", name.text))),
        }
    }
    Ok(items)
}
