//! Finds what a plan must leave as it is, so that ptxas folds the same instructions together and no rounding changes.
//!
//! [`crate::code::rounding`] says which results ptxas folds into which readers. Five things decide whether it does:
//!
//! 1. It must see the one instruction feed the other, so no register on the way may be spilled.
//! 2. Where a sum reads two products, only one can be fused, and ptxas chooses by the order of the products' readers.
//! 3. It merges [twins](super::twins) first, and the merged product has the readers of both. After a reload it would no
//!    longer know them for twins, so their inputs may not be spilled either.
//! 4. It fuses only within a block of its own, so neither instruction may move past one that may branch.
//! 5. It may join blocks first, by unrolling or by merging branches, and a slab's accesses can keep it from that. No plan
//!    can tell, so where a value has such a [`Crossing`], the search compares the machine code.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

use super::dependence::Dependence;
use super::twins::Twins;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::rounding::{Fold, Rounding};
use crate::code::{Code, Instr, Op, VReg};

pub(super) struct Folding {
    /// The registers that may be neither spilled nor rematerialised.
    pub pinned: FixedBitSet,
    /// The registers on a path from an instruction that yields to one that absorbs, and their twins.
    folded: FixedBitSet,
    /// Those among them that twins write.
    twins: FixedBitSet,
    /// The same number for all those registers whose readers compete for them.
    webs: Vec<usize>,
}

impl Folding {
    pub fn of(code: &Code) -> Self {
        let constants = Constants::find(code);
        let mut folded = folded(code, &constants);
        let mut pinned = &constants.worked_out | &folded;
        if folded.is_clear() {
            return Self { pinned, folded, twins: FixedBitSet::new(), webs: Vec::new() };
        }

        let twins = Twins::of(code);
        let mut webs = UnionFind::new(code.register_bound());
        let mut written_by_twins = code.register_set();
        for (register, twin) in twins.pairs(&folded) {
            written_by_twins.insert(twin.index());
            webs.union(register.index(), twin.index());
            folded.grow_and_insert(twin.index());
        }
        let is_folded = |register: &VReg| folded.contains(register.index());
        let mut results = Vec::new();
        for instr in code.instrs() {
            let mut registers = instr.registers().filter(is_folded);
            let Some(first) = registers.next() else { continue };
            for other in registers {
                webs.union(first.index(), other.index());
            }
            results.extend(&instr.defs);
        }
        pinned.union_with(&folded);
        pinned.union_with(&twins.inputs_of(&results));
        Self { pinned, folded, twins: written_by_twins, webs: webs.into_labeling() }
    }

    /// Returns whether `instr` writes or reads a value that ptxas may fold.
    pub fn involves(&self, instr: &Instr) -> bool {
        instr.registers().any(|register| self.folded.contains(register.index()))
    }

    /// Returns the web in which `instr` is a reader or a twin. All of those must keep their order.
    pub fn web_of(&self, instr: &Instr) -> Option<usize> {
        let read = instr.uses.iter().find(|input| self.folded.contains(input.index()));
        let register = read.or_else(|| instr.defs.iter().find(|result| self.twins.contains(result.index())))?;
        Some(self.webs[register.index()])
    }
}

/// Returns the results of the instructions that write or read a value that ptxas may fold.
pub(crate) fn folded_results(code: &Code) -> Vec<VReg> {
    let folded = folded(code, &Constants::find(code));
    let is_involved = |instr: &&Instr| instr.registers().any(|register| folded.contains(register.index()));
    code.instrs().filter(is_involved).flat_map(|instr| instr.defs.iter().copied()).collect()
}

/// What a value that ptxas may fold has to cross on its way to a reader, at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Crossing {
    Nothing,
    Branch,
    /// It enters or leaves a block of a loop.
    Loop,
}

impl Crossing {
    pub fn of(code: &Arc<Code>) -> Result<Self, Error> {
        let folded = folded(code, &Constants::find(code));
        let is_folded = |register: &VReg| folded.contains(register.index());
        if folded.is_clear() || !code.blocks.iter().any(|block| reads_across_a_branch(&block.instrs, is_folded)) {
            return Ok(Self::Nothing);
        }
        let analysis = Analysis::of(Arc::clone(code))?;
        for &block in code.cfg.order.iter().filter(|&&block| analysis.loop_depth(block) > 0) {
            if analysis.live_in(block).iter().chain(analysis.live_out(block)).any(is_folded) {
                return Ok(Self::Loop);
            }
        }
        Ok(Self::Branch)
    }
}

fn reads_across_a_branch(block: &[Instr], is_folded: impl Fn(&VReg) -> bool) -> bool {
    let mut written_since_branch = FxHashSet::default();
    for instr in block {
        let role = instr.roundings.with_constant;
        let may_fold = role.product.absorbs || role.reciprocal.absorbs || role.passes_on || instr.is_phi();
        if may_fold && instr.uses.iter().any(|input| is_folded(input) && !written_since_branch.contains(input)) {
            return true;
        }
        if instr.may_branch() && !instr.is_debug() {
            written_since_branch.clear();
        }
        written_since_branch.extend(instr.defs.iter().copied().filter(&is_folded));
    }
    false
}

/// Returns the registers that lie on a path from an instruction that yields to one that absorbs.
fn folded(code: &Code, constants: &Constants) -> FixedBitSet {
    let mut roles: Vec<(&Instr, Rounding)> = Vec::new();
    for instr in code.instrs() {
        let reads_constant = instr.uses.iter().any(|input| constants.known.contains(input.index()));
        roles.push((instr, if reads_constant { instr.roundings.with_constant } else { instr.roundings.of_variables }));
    }
    let (forward, backward) = transparent_paths(code, &roles);

    let mut folded = FixedBitSet::new();
    let kinds: [fn(&Rounding) -> Fold; 2] = [|role| role.product, |role| role.reciprocal];
    for kind in kinds {
        let mut yielded = Vec::new();
        let mut absorbed = Vec::new();
        for (instr, role) in &roles {
            if kind(role).yields {
                yielded.extend(&instr.defs);
            }
            if kind(role).absorbs {
                absorbed.extend(&instr.uses);
            }
        }
        folded.union_with(&(&forward.spread(yielded) & &backward.spread(absorbed)));
    }
    // The frame is no real register.
    folded.grow(code.register_bound() + 1);
    folded.remove(code.register_bound());
    folded
}

/// Returns the edges along which ptxas can see a value, from inputs to results and from results to inputs.
fn transparent_paths(code: &Code, roles: &[(&Instr, Rounding)]) -> (Dependence, Dependence) {
    let mut forward = Dependence::default();
    let mut backward = Dependence::default();
    let mut connect = |from: &[VReg], to: &[VReg]| {
        forward.connect(from, to);
        backward.connect(to, from);
    };

    // ptxas keeps a local array in registers where it can, so the whole frame counts as one more register.
    let frame = [VReg::new(code.register_bound())];
    let has_frame = code.instrs().any(|instr| instr.op == Op::SetUpFrame);
    for (instr, role) in roles {
        if role.passes_on {
            connect(&instr.uses, &instr.defs);
        }
        if has_frame && instr.memory().may_reach_frame {
            connect(&instr.uses, &frame);
            connect(&frame, &instr.defs);
        }
    }
    (forward, backward)
}

struct Constants {
    /// The registers whose values ptxas knows.
    known: FixedBitSet,
    /// Those among them that it has to work out. The others are plain numbers, which take no register and no slot.
    worked_out: FixedBitSet,
}

impl Constants {
    fn find(code: &Code) -> Self {
        let definitions = code.definition_counts();
        let mut known = code.register_set();
        let mut worked_out = code.register_set();
        for instr in code.instrs() {
            if !instr.uses.iter().all(|input| known.contains(input.index())) {
                continue;
            }
            let reads_worked_out = instr.uses.iter().any(|input| worked_out.contains(input.index()));
            let is_worked_out =
                instr.roundings.with_constant.is_arithmetic || (reads_worked_out && !instr.memory().is_accessed);
            let moves_numbers = instr.moves_bits() && instr.parameter.is_none() && instr.names().next().is_none();
            if !is_worked_out && !moves_numbers {
                continue;
            }
            for &result in &instr.defs {
                if definitions[result] == 1 {
                    known.insert(result.index());
                    worked_out.set(result.index(), is_worked_out);
                }
            }
        }
        Self { known, worked_out }
    }
}
