//! Collects the edits to one function, while the function itself stands still.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::changes::{Changes, Gap, Piece, Side};
use super::in_language::InLanguage;
use super::instruction::{Instruction, SourceLine};
use crate::analysis::Analysis;
use crate::code::{Instr, Op, Renaming, groups};
use crate::mir::{BlockId, Function, InstrId, VReg};
use crate::shared::SharedId;
use crate::target::RegClass;
use crate::{Error, demote};

/// Returns the source line of each of a function's instructions, except those for debugging.
pub(crate) type Lines<'a> = &'a dyn Fn() -> Vec<Option<SourceLine>>;

/// A pass's hold on one function, of MIR or of PTX.
///
/// Edits take effect when the pass returns. Until then all that it reads describes the function as the pass received
/// it, and every [`InstrId`] stays valid.
pub struct Editor<'a> {
    analysis: &'a Analysis,
    lines: Lines<'a>,
    pub(super) source: InLanguage<'a>,
    pub(super) changes: Changes,
    /// The values to demote, and the array that they go to.
    pub(super) demoted: Option<(FixedBitSet, SharedId)>,
    /// For each block asked about so far, the indices in front of which code may go.
    gaps: FxHashMap<BlockId, Vec<usize>>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(source: InLanguage<'a>, analysis: &'a Analysis, lines: Lines<'a>) -> Self {
        Self { analysis, lines, source, changes: Changes::default(), demoted: None, gaps: FxHashMap::default() }
    }

    /// Returns the function's symbol.
    pub fn name(&self) -> &'a str {
        &self.analysis.code.name
    }

    /// Returns the function's control flow, liveness and pressure.
    pub fn analysis(&self) -> &'a Analysis {
        self.analysis
    }

    /// Returns the blocks in the order of the text. The first is the entry.
    pub fn blocks(&self) -> Vec<BlockId> {
        self.analysis.code.blocks.indices().collect()
    }

    /// Returns the instructions in the order of the text, without those that only inform a debugger.
    pub fn instructions(&self) -> Vec<Instruction<'a>> {
        let mut lines = (self.lines)().into_iter();
        let mut instructions = Vec::new();
        for instr in self.analysis.code.instrs() {
            let line = lines.next().flatten();
            if instr.op != Op::Undefine {
                instructions.push(Instruction { instr, facts: self.source.facts(instr), line });
            }
        }
        instructions
    }

    /// Returns the registers that are live just after an instruction, in order. It walks the rest of the block.
    pub fn live_after(&self, at: InstrId) -> Vec<VReg> {
        let mut live: BTreeSet<VReg> = self.analysis.live_out(at.block).iter().copied().collect();
        for instr in self.analysis.code.blocks[at.block].instrs.iter().skip(at.index + 1).rev() {
            for result in &instr.defs {
                live.remove(result);
            }
            if !instr.is_phi() {
                live.extend(&instr.uses);
            }
        }
        live.into_iter().collect()
    }

    /// Returns a register's name in the function's own text.
    pub fn register_name(&self, register: VReg) -> String {
        self.source.name(register)
    }

    /// Inserts at the top of a block, after its PHIs.
    pub fn at_start(&mut self, block: BlockId) -> Builder<'_, 'a> {
        let index = self.gaps(block)[0];
        self.builder((InstrId { block, index }, Side::AfterPrevious), None)
    }

    /// Inserts at the bottom of a block, before its branches or its return.
    pub fn at_end(&mut self, block: BlockId) -> Builder<'_, 'a> {
        let index = self.gaps(block).last().copied().unwrap_or(0);
        self.builder((InstrId { block, index }, Side::BeforeNext), None)
    }

    /// Inserts before an instruction. Fails among PHIs, inside a call sequence and between a block's branches.
    pub fn before(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        let gap = self.gap_beside(at, Side::BeforeNext)?;
        Ok(self.builder(gap, Some(at)))
    }

    /// Inserts after an instruction. Fails where [`before`](Self::before) would for the next one.
    pub fn after(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        let gap = self.gap_beside(at, Side::AfterPrevious)?;
        Ok(self.builder(gap, Some(at)))
    }

    /// Deletes an instruction. Fails for a PHI, a branch and a part of a call sequence.
    pub fn delete(&mut self, at: InstrId) -> Result<(), Error> {
        let instr = self.lone(at)?;
        if !self.changes.removed.insert(at) {
            return Err(Error::refused(format!("`{instr}` has been deleted or moved already")));
        }
        Ok(())
    }

    /// Deletes an instruction, and inserts in its place. The new code must write the results that others read.
    pub fn replace(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        self.delete(at)?;
        self.before(at)
    }

    /// Moves an instruction in front of `next`, which may be in another block.
    pub fn move_before(&mut self, at: InstrId, next: InstrId) -> Result<(), Error> {
        self.place(at, next, Side::BeforeNext, Piece::Moved(at))
    }

    /// Moves an instruction behind `previous`, which may be in another block.
    pub fn move_after(&mut self, at: InstrId, previous: InstrId) -> Result<(), Error> {
        self.place(at, previous, Side::AfterPrevious, Piece::Moved(at))
    }

    /// Runs an instruction once more in front of `next`. On MIR, that needs a stop after `phi-node-elimination`.
    pub fn repeat_before(&mut self, at: InstrId, next: InstrId) -> Result<(), Error> {
        self.place(at, next, Side::BeforeNext, Piece::Repeated(at))
    }

    /// Makes an instruction read `new` wherever it reads `old`.
    pub fn replace_input(&mut self, at: InstrId, old: VReg, new: VReg) -> Result<(), Error> {
        self.rename(at, Renaming { is_result: false, old, new })
    }

    /// Makes an instruction write `new` instead of `old`.
    pub fn replace_result(&mut self, at: InstrId, old: VReg, new: VReg) -> Result<(), Error> {
        self.rename(at, Renaming { is_result: true, old, new })
    }

    /// Returns the registers that [`demote`](Self::demote) takes.
    ///
    /// It leaves out those of asynchronous instructions, and those whose trip through memory would change the rounding.
    pub fn demotable(&self) -> Vec<VReg> {
        demote::demotable(self.analysis)
    }

    /// Has regroom keep `values` in `array` between their uses, and prove the result.
    ///
    /// It sizes the array and limits the block. The function must be a kernel, and the pass must not edit it otherwise.
    pub fn demote(&mut self, values: &[VReg], array: SharedId) -> Result<(), Error> {
        let demotable = self.demotable();
        let mut chosen = self.analysis.code.register_set();
        for &value in values {
            if demotable.binary_search(&value).is_err() {
                return Err(Error::refused(format!(
                    "{} is not among the demotable registers",
                    self.register_name(value)
                )));
            }
            chosen.insert(value.index());
        }
        if self.demoted.replace((chosen, array)).is_some() {
            return Err(Error::refused("`demote` takes all of a function's values in one call"));
        }
        Ok(())
    }

    fn instr(&self, at: InstrId) -> Result<&'a Instr, Error> {
        let instr = self.analysis.code.blocks.get(at.block).and_then(|block| block.instrs.get(at.index));
        instr.ok_or_else(|| Error::refused(format!("the function has no instruction at {at:?}")))
    }

    /// Returns an instruction that can leave its place.
    fn lone(&mut self, at: InstrId) -> Result<&'a Instr, Error> {
        let instr = self.instr(at)?;
        let gaps = self.gaps(at.block);
        if [at.index, at.index + 1].iter().any(|gap| gaps.binary_search(gap).is_err()) {
            return Err(Error::refused(format!("`{instr}` is a PHI, a branch or a part of a call, and must stay")));
        }
        Ok(instr)
    }

    fn place(&mut self, at: InstrId, beside: InstrId, side: Side, piece: Piece) -> Result<(), Error> {
        let instr = self.lone(at)?;
        if instr.registers().any(|register| self.analysis.code.confined.contains(register.index())) {
            return Err(Error::refused(format!("`{instr}` has a register that cannot be named everywhere")));
        }
        let gap = self.gap_beside(beside, side)?;
        if matches!(piece, Piece::Moved(_)) {
            self.delete(at)?;
        }
        self.changes.insertions.entry(gap).or_default().push(piece);
        Ok(())
    }

    fn rename(&mut self, at: InstrId, renaming: Renaming) -> Result<(), Error> {
        let instr = self.instr(at)?;
        let Renaming { is_result, old, new } = renaming;
        let refuse = |reason: String| Err(Error::refused(format!("cannot rewrite `{instr}`: {reason}")));
        if instr.is_asynchronous || instr.is_phi() {
            return refuse("it is a PHI, is asynchronous or is not known".into());
        }
        let named = if is_result { instr.defs.to_vec() } else { self.source.facts(instr).inputs };
        if !named.contains(&old) {
            return refuse(format!("{} is not among those operands", self.register_name(old)));
        }

        // A register of plain bits can stand for a float of its size.
        let (old_class, new_class) = (self.source.class(old)?, self.source.class(new)?);
        if old_class != new_class
            && !matches!((old_class, new_class), (RegClass::F32, RegClass::B32) | (RegClass::F64, RegClass::B64))
        {
            return refuse(format!("{} is {}, not {}", self.register_name(new), new_class.name(), old_class.name()));
        }
        self.source.respelled(instr, &[renaming])?;
        self.changes.renamings.entry(at).or_default().insert(0, renaming);
        Ok(())
    }

    fn gap_beside(&mut self, at: InstrId, side: Side) -> Result<Gap, Error> {
        let instr = self.instr(at)?;
        let index = if side == Side::BeforeNext { at.index } else { at.index + 1 };
        if self.gaps(at.block).binary_search(&index).is_err() {
            let reason = "PHIs, a call sequence and a block's branches must each stay together";
            return Err(Error::refused(format!("cannot insert beside `{instr}`: {reason}")));
        }
        Ok((InstrId { index, ..at }, side))
    }

    fn builder(&mut self, gap: Gap, beside: Option<InstrId>) -> Builder<'_, 'a> {
        let pieces = self.changes.insertions.entry(gap).or_default();
        pieces.push(Piece::Lines(Vec::new()));
        let Some(Piece::Lines(lines)) = pieces.last_mut() else { unreachable!("lines have just been added") };
        self.source.builder(lines, beside)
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
}

/// A pass's hold on one machine function. It is an [`Editor`] that also shows the MIR itself.
pub struct FunctionEditor<'a> {
    pub(super) function: &'a Function,
    pub(super) editor: Editor<'a>,
}

impl<'a> FunctionEditor<'a> {
    /// Returns the function, without this pass's edits.
    pub fn function(&self) -> &'a Function {
        self.function
    }
}

impl<'a> Deref for FunctionEditor<'a> {
    type Target = Editor<'a>;

    fn deref(&self) -> &Editor<'a> {
        &self.editor
    }
}

impl<'a> DerefMut for FunctionEditor<'a> {
    fn deref_mut(&mut self) -> &mut Editor<'a> {
        &mut self.editor
    }
}
