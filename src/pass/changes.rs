//! The changes that a pass has asked for, and how they become the edits that a language writes.

use std::collections::{BTreeMap, BTreeSet};

use index_vec::IndexVec;

use super::in_language::InLanguage;
use crate::Error;
use crate::code::{BlockId, Code, Edit, Edits, InstrId, Renaming};

/// Between two instructions, what belongs to the earlier one goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    AfterPrevious,
    BeforeNext,
}

/// The place in front of an instruction, or at the end of a block.
pub(super) type Gap = (InstrId, Side);

pub(super) enum Piece {
    Lines(Vec<String>),
    Moved(InstrId),
    Repeated(InstrId),
}

#[derive(Default)]
pub(super) struct Changes {
    pub insertions: BTreeMap<Gap, Vec<Piece>>,
    /// The instructions that are deleted or moved.
    pub removed: BTreeSet<InstrId>,
    pub renamings: BTreeMap<InstrId, Vec<Renaming>>,
}

/// The edits, with the claim that the checker needs: the order in which each block's original instructions now run.
pub(super) struct Rewrite {
    pub edits: Edits,
    pub order: IndexVec<BlockId, Vec<usize>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        let is_nothing = |piece: &Piece| matches!(piece, Piece::Lines(lines) if lines.is_empty());
        self.removed.is_empty() && self.renamings.is_empty() && self.insertions.values().flatten().all(is_nothing)
    }

    pub fn rewrite(&self, code: &Code, source: &InLanguage<'_>) -> Result<Rewrite, Error> {
        let text_of =
            |at: InstrId| source.respelled(code.instr(at), self.renamings.get(&at).map_or(&[], Vec::as_slice));
        let kept = |at: InstrId| -> Result<Edit, Error> {
            Ok(if self.renamings.contains_key(&at) { Edit::Respell(at, text_of(at)?) } else { Edit::Keep(at) })
        };

        let mut blocks = IndexVec::new();
        let mut orders = IndexVec::new();
        for (block, contents) in code.blocks.iter_enumerated() {
            let mut edits = Vec::new();
            let mut order = Vec::new();
            let mut reordered = BTreeSet::new();
            for index in 0..=contents.instrs.len() {
                let here = InstrId { block, index };
                let gap = self.insertions.range((here, Side::AfterPrevious)..=(here, Side::BeforeNext));
                for piece in gap.flat_map(|(_, pieces)| pieces) {
                    match *piece {
                        Piece::Lines(ref lines) => edits.extend(lines.iter().cloned().map(Edit::Insert)),
                        // Arithmetic that stays in its block is still the same instruction. Any other is a new one.
                        Piece::Moved(at) if at.block == block && code.instr(at).purity.is_movable => {
                            edits.push(kept(at)?);
                            order.push((at.index, true));
                            reordered.insert(at.index);
                        }
                        Piece::Moved(at) | Piece::Repeated(at) => edits.push(Edit::Insert(text_of(at)?)),
                    }
                }
                if index < contents.instrs.len() {
                    order.push((index, false));
                    if !self.removed.contains(&here) {
                        edits.push(kept(here)?);
                    }
                }
            }
            order.retain(|(index, is_new_place)| *is_new_place || !reordered.contains(index));
            blocks.push(edits);
            orders.push(order.into_iter().map(|(index, _)| index).collect());
        }

        let mut optimised_out = code.register_set();
        for &at in self.removed.iter().chain(self.renamings.keys()) {
            optimised_out.extend(code.instr(at).defs.iter().map(|result| result.index()));
        }
        let added = source.added_registers().to_vec();
        let edits = Edits { blocks, optimised_out, slab: String::new(), one_dimensional: false, added };
        Ok(Rewrite { edits, order: orders })
    }
}
