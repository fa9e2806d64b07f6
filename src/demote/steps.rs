//! A function as the planner sees it: steps that nothing may come between.

use std::ops::Range;
use std::sync::OnceLock;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dependence::asynchronous_registers;
use super::folding::Folding;
use crate::analysis::{Analysis, TRIPS};
use crate::code::{BlockId, Code, Instr, InstrId, Op, VReg, groups};
use crate::target::RegClass;

/// The units that each demoted callee needs, by its name.
pub(super) type CalleePeaks = FxHashMap<String, u32>;

/// A step is one instruction, a call sequence, or a block's branches.
pub(super) struct Step {
    pub instrs: Range<usize>,
    pub uses: SmallVec<[VReg; 4]>,
    pub defs: SmallVec<[VReg; 2]>,
    pub ends_block: bool,
    /// Its result may be anything, so it needs neither a register nor a slot.
    pub defines_nothing: bool,
    /// The demoted function that it calls, with the units that this needs.
    pub callee: Option<(String, u32)>,
}

/// The place just before a block's step. With the number of steps, it is the block's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Gap {
    pub block: BlockId,
    pub step: usize,
}

pub(super) struct Steps<'a> {
    pub code: &'a Code,
    pub analysis: &'a Analysis,
    pub blocks: IndexVec<BlockId, Vec<Step>>,
    /// The values that are evicted last, because [uniform branches](super::uniform) depend on them.
    pub steering: FixedBitSet,
    /// The values that ptxas has spilled. They stay in a register only from one use to a near one.
    pub spilled: FixedBitSet,
    /// Whether the slab may be used before each instruction. Without this, it may be everywhere.
    pub open: Option<IndexVec<BlockId, Vec<bool>>>,
    asynchronous: OnceLock<FixedBitSet>,
    folding: OnceLock<Folding>,
}

impl<'a> Steps<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self::with_callees(analysis, &CalleePeaks::default())
    }

    pub fn with_callees(analysis: &'a Analysis, callees: &CalleePeaks) -> Self {
        let code = &*analysis.code;
        let blocks = code.blocks.iter().map(|block| steps(&block.instrs, callees)).collect();
        Self {
            code,
            analysis,
            blocks,
            steering: FixedBitSet::new(),
            spilled: FixedBitSet::new(),
            open: None,
            asynchronous: OnceLock::new(),
            folding: OnceLock::new(),
        }
    }

    /// Returns 0 for a predicate, and for a value that costs no register.
    pub fn units(&self, register: VReg) -> u32 {
        self.analysis.class(register).map_or(0, RegClass::units)
    }

    pub fn is_predicate(&self, register: VReg) -> bool {
        self.analysis.class(register) == Some(RegClass::Pred)
    }

    /// Returns whether the register must be neither spilled, reloaded nor rematerialised.
    pub fn is_pinned(&self, register: VReg) -> bool {
        self.code.confined.contains(register.index())
            || self.is_asynchronous(register)
            || self.folding().pinned.contains(register.index())
    }

    pub fn folding(&self) -> &Folding {
        self.folding.get_or_init(|| Folding::of(self.code))
    }

    pub fn is_asynchronous(&self, register: VReg) -> bool {
        self.asynchronous.get_or_init(|| asynchronous_registers(self.code)).contains(register.index())
    }

    /// Returns whether a spill or a reload may stand in the gap.
    pub fn is_open(&self, gap: Gap) -> bool {
        self.open.as_ref().is_none_or(|open| open[gap.block][self.instr_after(gap).index])
    }

    pub fn frequency(&self, block: BlockId) -> u64 {
        frequency(self.analysis, block)
    }

    /// Returns the last gap of a block that still comes before its branches.
    pub fn end_of(&self, block: BlockId) -> Gap {
        Gap { block, step: self.blocks[block].iter().take_while(|step| !step.ends_block).count() }
    }

    /// Returns the instruction that follows a gap. At the end of a block, that is one past the last.
    pub fn instr_after(&self, Gap { block, step }: Gap) -> InstrId {
        match self.blocks[block].get(step) {
            Some(step) => InstrId { block, index: step.instrs.start },
            None => InstrId { block, index: self.code.blocks[block].instrs.len() },
        }
    }

    /// Returns the most units that are live during a step, with a callee's on top of those that outlive the call.
    pub fn units_at(&self, block: BlockId, step: &Step) -> u32 {
        let own = step.instrs.clone().map(|index| self.analysis.pressure(InstrId { block, index }).units());
        let most = own.clone().max().unwrap_or(0);
        match step.callee {
            Some((_, callee_units)) => most.max(own.min().unwrap_or(0) + callee_units),
            None => most,
        }
    }

    pub fn peak(&self) -> u32 {
        let mut peak = 0;
        for (block, steps) in self.blocks.iter_enumerated() {
            for step in steps {
                peak = peak.max(self.units_at(block, step));
            }
        }
        peak
    }

    /// Names a block for the log.
    pub fn describe_block(&self, block: BlockId) -> String {
        format!("{}: bb.{}", self.code.name, self.code.blocks[block].number)
    }

    /// Names a gap for the log, with the instruction that follows it. Steps are counted after reordering.
    pub fn describe(&self, gap: Gap) -> String {
        let block = self.describe_block(gap.block);
        match self.code.blocks[gap.block].instrs.get(self.instr_after(gap).index) {
            Some(instr) => format!("{block}, step {}, before `{instr}`", gap.step),
            None => format!("{block}, at the end"),
        }
    }
}

/// Returns the registers that a function writes, and whose values can go through memory without harm.
pub(crate) fn demotable(analysis: &Analysis) -> Vec<VReg> {
    let steps = Steps::new(analysis);
    let written = analysis.code.definition_counts();
    let can_go =
        |&register: &VReg| written[register] > 0 && analysis.class(register).is_some() && !steps.is_pinned(register);
    written.indices().filter(can_go).collect()
}

/// Guesses how often a block runs.
pub(super) fn frequency(analysis: &Analysis, block: BlockId) -> u64 {
    // Deeper loops count no more, so that sums of frequencies cannot overflow.
    const DEEPEST_COUNTED: u32 = 8;
    TRIPS.pow(analysis.loop_depth(block).min(DEEPEST_COUNTED))
}

fn steps(instrs: &[Instr], callees: &CalleePeaks) -> Vec<Step> {
    let mut steps = Vec::new();
    for group in groups(instrs) {
        let members = &instrs[group.range.clone()];
        if members[0].is_debug() {
            continue;
        }
        let mut step = Step {
            instrs: group.range,
            uses: SmallVec::new(),
            defs: SmallVec::new(),
            ends_block: group.ends_block,
            defines_nothing: members[0].op == Op::Undefine,
            callee: None,
        };
        for instr in members {
            for register in &instr.uses {
                if !step.defs.contains(register) && !step.uses.contains(register) {
                    step.uses.push(*register);
                }
            }
            step.defs.extend_from_slice(&instr.defs);
        }
        if let Some(name) = members.iter().find_map(Instr::callee)
            && let Some(&units) = callees.get(name)
        {
            step.callee = Some((name.to_owned(), units));
        }
        steps.push(step);
    }
    steps
}

/// The units that are in registers at each step, once values have been evicted.
///
/// Moving a reload up or a spill down keeps a value in its register for longer, and this says where that fits.
#[derive(Clone, Default)]
pub(super) struct Room(pub IndexVec<BlockId, Vec<u32>>);

impl Room {
    pub fn taken(&self, block: BlockId, step: usize) -> u32 {
        self.0[block][step]
    }

    pub fn most_taken(&self, block: BlockId, steps: Range<usize>) -> u32 {
        self.0[block][steps].iter().copied().max().unwrap_or(0)
    }

    pub fn take(&mut self, block: BlockId, steps: Range<usize>, units: u32) {
        for taken in &mut self.0[block][steps] {
            *taken += units;
        }
    }

    /// Steps that have not been counted yet are passed over.
    pub fn free(&mut self, block: BlockId, steps: Range<usize>, units: u32) {
        for taken in self.0[block].iter_mut().take(steps.end).skip(steps.start) {
            *taken = taken.saturating_sub(units);
        }
    }
}
