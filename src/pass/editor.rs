//! Edits to one function, collected while the function itself stands still.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Builder;
use crate::Error;
use crate::analysis::Analysis;
use crate::mir::{BlockId, Function, Instr, InstrId, VReg};
use crate::target::{RegClass, nvptx};

/// Between two instructions, what belongs to the earlier one goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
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
    /// By the instruction that they go in front of.
    pub(super) insertions: BTreeMap<(InstrId, Side), Vec<Instr>>,
    replacements: FxHashMap<InstrId, Option<Instr>>,
    new_registers: Vec<RegClass>,
    /// For each block asked about so far, the indices in front of which code may go.
    gaps: FxHashMap<BlockId, Vec<usize>>,
}

impl<'a> FunctionEditor<'a> {
    pub(crate) fn new(function: &'a Function, analysis: &'a Analysis) -> Self {
        let (insertions, replacements, new_registers, gaps) = Default::default();
        Self { function, analysis, insertions, replacements, new_registers, gaps }
    }

    /// The function, without this pass's edits.
    pub fn function(&self) -> &'a Function {
        self.function
    }

    /// Its control flow, liveness and pressure.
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
        Builder { editor: self, at: (at, side), location }
    }

    fn gaps(&mut self, block: BlockId) -> &[usize] {
        let instrs = self.function.block(block).instrs();
        self.gaps.entry(block).or_insert_with(|| {
            let after_phis = instrs.iter().rposition(Instr::is_phi).map_or(0, |last| last + 1);
            let ends = nvptx::groups(instrs).filter(|group| !group.ends_block).map(|group| group.range.end);
            std::iter::once(0).chain(ends).filter(|&gap| gap >= after_phis).collect()
        })
    }

    /// Puts another instruction, or none, in the place of one.
    pub(crate) fn replace(&mut self, at: InstrId, instr: Option<Instr>) {
        self.replacements.insert(at, instr);
    }

    pub(super) fn new_register(&mut self, class: RegClass) -> VReg {
        self.new_registers.push(class);
        VReg::new(self.function.register_bound() + self.new_registers.len() - 1)
    }

    pub(super) fn class(&self, register: VReg) -> Result<RegClass, Error> {
        let new = || self.new_registers.get(register.index().checked_sub(self.function.register_bound())?).copied();
        let class = self.analysis.class(register).or_else(new);
        class.ok_or_else(|| Error::refused(format!("the function has no register {register}")))
    }

    /// The edited function, or `None` if nothing was edited.
    pub(crate) fn finish(mut self) -> Option<Function> {
        if self.insertions.is_empty() && self.replacements.is_empty() {
            return None;
        }
        let mut edited = self.function.clone();
        for &class in &self.new_registers {
            edited.add_register(nvptx::class_name(class));
        }
        let mut insertions = self.insertions.into_iter().peekable();
        for (block, contents) in edited.blocks.iter_mut_enumerated() {
            let originals = std::mem::take(&mut contents.instrs).into_iter().map(Some).chain([None]);
            for (index, original) in originals.enumerate() {
                let here = InstrId { block, index };
                while let Some((_, instrs)) = insertions.next_if(|((at, _), _)| *at == here) {
                    contents.instrs.extend(instrs);
                }
                contents.instrs.extend(self.replacements.remove(&here).unwrap_or(original));
            }
        }
        Some(edited)
    }
}
