//! Finds the registers that a plan must neither spill, reload nor rematerialise.

use fixedbitset::FixedBitSet;

use super::dependence::Dependence;
use crate::code::rounding::{Fold, Rounding};
use crate::code::{Code, Instr, Op, VReg};

/// Returns the registers of asynchronous instructions, with all that ptxas will coalesce with them.
pub(super) fn asynchronous(code: &Code) -> FixedBitSet {
    let seeds: Vec<VReg> = code.instrs().filter(|instr| instr.is_asynchronous).flat_map(Instr::registers).collect();
    if seeds.is_empty() {
        return FixedBitSet::new();
    }
    let mut copies = Dependence::default();
    for instr in code.instrs().filter(|instr| instr.moves_bits()) {
        copies.connect(&instr.uses, &instr.defs);
        copies.connect(&instr.defs, &instr.uses);
    }
    copies.spread(seeds)
}

/// Returns the registers whose values ptxas may fold into their readers. A spill in between would change the rounding.
///
/// Such a register lies on a path from an instruction that yields to one that absorbs; see [`crate::code::rounding`].
pub(super) fn folded(code: &Code) -> FixedBitSet {
    let constants = Constants::find(code);
    let mut roles: Vec<(&Instr, Rounding)> = Vec::new();
    for instr in code.instrs() {
        let reads_constant = instr.uses.iter().any(|input| constants.known.contains(input.index()));
        roles.push((instr, if reads_constant { instr.roundings.with_constant } else { instr.roundings.of_variables }));
    }
    let (forward, backward) = transparent_paths(code, &roles);

    let mut pinned = constants.worked_out;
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
        pinned.union_with(&(&forward.spread(yielded) & &backward.spread(absorbed)));
    }
    pinned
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
