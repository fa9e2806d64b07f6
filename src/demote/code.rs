//! A function as the planner sees it: steps that nothing may come between.

use std::sync::OnceLock;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::pinned;
use crate::analysis::{Analysis, TRIPS};
use crate::mir::{BlockId, Function, InstrId, VReg};
use crate::target::{RegClass, nvptx};

/// One instruction, a call sequence, or a block's branches.
pub(super) struct Step {
    pub instrs: std::ops::Range<usize>,
    pub uses: SmallVec<[VReg; 4]>,
    pub defs: SmallVec<[VReg; 2]>,
    pub ends_block: bool,
    /// Its result may be anything, so it needs neither a register nor a slot.
    pub defines_nothing: bool,
    /// The demoted function that it calls, with the units that this needs.
    pub callee: Option<(String, u32)>,
}

/// The place just before a block's step; with the number of steps, the block's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Gap {
    pub block: BlockId,
    pub step: usize,
}

pub(super) struct Code<'a> {
    pub function: &'a Function,
    pub analysis: &'a Analysis,
    pub steps: IndexVec<BlockId, Vec<Step>>,
    asynchronous: OnceLock<FixedBitSet>,
    folded: OnceLock<FixedBitSet>,
}

impl<'a> Code<'a> {
    pub fn new(function: &'a Function, analysis: &'a Analysis, callee_peaks: &FxHashMap<String, u32>) -> Self {
        let steps = function.blocks().map(|(id, _)| steps(function, id, callee_peaks)).collect();
        Self { function, analysis, steps, asynchronous: OnceLock::new(), folded: OnceLock::new() }
    }

    /// 0 for a predicate, and for a value that costs no register.
    pub fn units(&self, register: VReg) -> u32 {
        self.analysis.class(register).map_or(0, RegClass::units)
    }

    pub fn is_predicate(&self, register: VReg) -> bool {
        self.analysis.class(register) == Some(RegClass::Pred)
    }

    /// Whether the register must be neither stored, loaded nor recomputed.
    pub fn is_pinned(&self, register: VReg) -> bool {
        self.is_asynchronous(register)
            || self.folded.get_or_init(|| pinned::folded(self.function)).contains(register.index())
    }

    pub fn is_asynchronous(&self, register: VReg) -> bool {
        self.asynchronous.get_or_init(|| pinned::asynchronous(self.function)).contains(register.index())
    }

    pub fn frequency(&self, block: BlockId) -> u64 {
        TRIPS.pow(self.analysis.loop_depth(block).min(8))
    }

    /// The last gap of a block that still comes before its branches.
    pub fn end_of(&self, block: BlockId) -> Gap {
        Gap { block, step: self.steps[block].iter().take_while(|step| !step.ends_block).count() }
    }

    /// The most units live during a step, with a callee's on top of those that outlive the call.
    pub fn units_at(&self, block: BlockId, step: &Step) -> u32 {
        let own = || step.instrs.clone().map(|index| self.analysis.pressure(InstrId { block, index }).units());
        let during_call = step.callee.as_ref().and_then(|(_, units)| Some(own().min()? + units));
        own().chain(during_call).max().unwrap_or(0)
    }

    pub fn peak(&self) -> u32 {
        let steps = self.steps.iter_enumerated().flat_map(|(block, steps)| steps.iter().map(move |step| (block, step)));
        steps.map(|(block, step)| self.units_at(block, step)).max().unwrap_or(0)
    }
}

fn steps(function: &Function, block: BlockId, callee_peaks: &FxHashMap<String, u32>) -> Vec<Step> {
    let instrs = function.block(block).instrs();
    let step = |group: nvptx::Group| {
        let members = &instrs[group.range.clone()];
        let (mut uses, mut defs) = (SmallVec::new(), SmallVec::<[VReg; 2]>::new());
        for instr in members {
            for register in instr.uses() {
                if !defs.contains(&register) && !uses.contains(&register) {
                    uses.push(register);
                }
            }
            defs.extend(instr.defs());
        }
        let callee = members.iter().find_map(|instr| nvptx::callee(instr)?.name());
        let callee = callee.and_then(|name| Some((name.to_string(), *callee_peaks.get(&*name)?)));
        let defines_nothing = members[0].opcode() == "IMPLICIT_DEF";
        Step { instrs: group.range, uses, defs, ends_block: group.ends_block, defines_nothing, callee }
    };
    nvptx::groups(instrs).filter(|group| !instrs[group.range.start].is_debug()).map(step).collect()
}
