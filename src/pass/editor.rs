//! Collects the edits to one function, while the function itself stands still.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::builder::Builder;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::groups;
use crate::code::mir::{Emitter, Registers};
use crate::mir::{BlockId, Function, Instr, InstrId};

/// Between two instructions, what belongs to the earlier one goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    AfterPrevious,
    BeforeNext,
}

/// A pass's hold on one machine function.
///
/// Edits take effect when the pass returns. Until then [`function`](Self::function) and
/// [`analysis`](Self::analysis) describe the function as the pass received it, and every [`InstrId`] stays valid.
pub struct FunctionEditor<'a> {
    function: &'a Function,
    analysis: &'a Analysis,
    /// The new instructions, by the instruction that they go in front of.
    insertions: BTreeMap<(InstrId, Side), Vec<Instr>>,
    registers: Registers<'a>,
    /// For each block asked about so far, the indices in front of which code may go.
    gaps: FxHashMap<BlockId, Vec<usize>>,
}

impl<'a> FunctionEditor<'a> {
    pub(crate) fn new(function: &'a Function, analysis: &'a Analysis) -> Self {
        let registers = Registers::new(function);
        Self { function, analysis, insertions: BTreeMap::new(), registers, gaps: FxHashMap::default() }
    }

    /// Returns the function, without this pass's edits.
    pub fn function(&self) -> &'a Function {
        self.function
    }

    /// Returns the function's control flow, liveness and pressure.
    pub fn analysis(&self) -> &'a Analysis {
        self.analysis
    }

    /// Inserts at the top of a block, after its PHIs.
    pub fn at_start(&mut self, block: BlockId) -> Builder<'_, 'a> {
        let index = self.gaps(block)[0];
        self.builder(InstrId { block, index }, Side::AfterPrevious, None)
    }

    /// Inserts at the bottom of a block, before its branches or its return.
    pub fn at_end(&mut self, block: BlockId) -> Builder<'_, 'a> {
        let index = self.gaps(block).last().copied().unwrap_or(0);
        self.builder(InstrId { block, index }, Side::BeforeNext, None)
    }

    /// Inserts before an instruction. Fails among PHIs, inside a call sequence and between a block's branches.
    pub fn before(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        self.beside(at, at.index, Side::BeforeNext)
    }

    /// Inserts after an instruction. Fails where [`before`](Self::before) would for the next one.
    pub fn after(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        self.beside(at, at.index + 1, Side::AfterPrevious)
    }

    fn beside(&mut self, at: InstrId, index: usize, side: Side) -> Result<Builder<'_, 'a>, Error> {
        let Some(instr) = self.function.blocks.get(at.block).and_then(|block| block.instrs.get(at.index)) else {
            return Err(Error::refused(format!("the function has no instruction at {at:?}")));
        };
        if self.gaps(at.block).binary_search(&index).is_err() {
            let reason = "PHIs, a call sequence and a block's branches must each stay together";
            return Err(Error::refused(format!("cannot insert beside `{instr}`: {reason}")));
        }
        Ok(self.builder(InstrId { index, ..at }, side, instr.debug_location()))
    }

    fn builder(&mut self, at: InstrId, side: Side, location: Option<&'a str>) -> Builder<'_, 'a> {
        let instrs = self.insertions.entry((at, side)).or_default();
        Builder(Emitter { registers: &mut self.registers, instrs, location })
    }

    fn gaps(&mut self, block: BlockId) -> &[usize] {
        let instrs = &self.analysis.code.blocks[block].instrs;
        self.gaps.entry(block).or_insert_with(|| {
            let after_phis = instrs.iter().rposition(|instr| instr.is_phi()).map_or(0, |last| last + 1);
            let mut gaps = vec![0];
            for group in groups(instrs) {
                if !group.ends_block {
                    gaps.push(group.range.end);
                }
            }
            gaps.retain(|&gap| gap >= after_phis);
            gaps
        })
    }

    /// Returns the edited function, unless nothing was inserted.
    pub(crate) fn finish(self) -> Option<Function> {
        if self.insertions.values().all(Vec::is_empty) {
            return None;
        }
        let mut edited = self.function.clone();
        self.registers.declare_in(&mut edited);

        let mut insertions = self.insertions.into_iter().peekable();
        for (block, contents) in edited.blocks.iter_mut_enumerated() {
            let mut originals = std::mem::take(&mut contents.instrs).into_iter();
            for index in 0..=originals.len() {
                while let Some((_, instrs)) = insertions.next_if(|((at, _), _)| *at == InstrId { block, index }) {
                    contents.instrs.extend(instrs);
                }
                contents.instrs.extend(originals.next());
            }
        }
        Some(edited)
    }
}
