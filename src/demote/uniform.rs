//! Finds the values that are the same for all the threads of a warp.
//!
//! What derives from constants, kernel parameters and the block's position alone stays in the constant bank or in a
//! uniform register, and costs no register of the thread's. ptxas compiles a callee together with its kernel, so this
//! holds for such arguments too.
//!
//! A reload hides from ptxas that its value is uniform. If a branch depends on that value, ptxas must then expect the
//! warp to diverge, gives up its uniform registers, and guards every shuffle and barrier.
//!
//! A wrong guess here can make a plan worse, never wrong.

use fixedbitset::FixedBitSet;
use log::debug;
use rustc_hash::FxHashSet;

use super::dependence::Dependence;
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Instr, Op, Parameter, Special, VReg, Work};

pub(super) struct Uniform {
    /// These cost no register.
    pub free: FixedBitSet,
    /// The branches that a warp takes as one depend on these.
    pub steering: FixedBitSet,
}

/// The parameters, by function and number, to which some call gives a value of the thread's own.
type Varying<'a> = FxHashSet<(&'a str, u32)>;

/// Callees come first and the kernel last.
pub(super) fn find(functions: &[Analysis]) -> Vec<Uniform> {
    let mut varying = Varying::default();
    let mut found = Vec::new();
    // Callers go first, since they decide which parameters of their callees vary.
    for analysis in functions.iter().rev() {
        let code = &*analysis.code;
        let is_kernel = found.is_empty();
        let uniform = of_function(analysis, &varying, is_kernel);
        add_varying_arguments(code, &uniform.free, &mut varying);
        debug!("{}: {} values are uniform, and count as free", code.name, uniform.free.count_ones(..));
        found.push(uniform);
    }
    found.reverse();
    found
}

fn of_function(analysis: &Analysis, varying: &Varying<'_>, is_kernel: bool) -> Uniform {
    let code = &*analysis.code;
    let (mut forward, mut backward, mut copies) = <(Dependence, Dependence, Dependence)>::default();
    for instr in code.instrs() {
        forward.connect(&instr.uses, &instr.defs);
        backward.connect(&instr.defs, &instr.uses);
        if instr.moves_bits() {
            copies.connect(&instr.uses, &instr.defs);
        }
    }
    let is_computed = |instr: &Instr| instr.purity.is_movable || instr.op == Op::Undefine;

    let diverges = |instr: &Instr| varies(instr, code, varying) || !(is_computed(instr) || is_plain_load(instr));
    let divergent = forward.spread(results_of(code, diverges));
    let all_conditions = code.cfg.order.iter().flat_map(|&block| conditions(code, block));
    let steering = backward.spread(all_conditions.filter(|condition| !divergent.contains(condition.index())).collect());

    // Where the threads may part ways, each keeps its own copy of a value that has several definitions.
    let definitions = code.definition_counts();
    // Only a part of the warp may have entered a callee, so ptxas counts its loops in each thread's own registers.
    let counters = if is_kernel { written_in_uniform_loops(analysis, &divergent) } else { code.register_set() };
    let is_merged = |result: &VReg| definitions[*result] > 1 && !counters.contains(result.index());
    let is_threads_own =
        |instr: &Instr| varies(instr, code, varying) || !is_computed(instr) || instr.defs.iter().any(is_merged);
    // The uniform datapath has no floating-point arithmetic, and that is most of what is too dear to repeat.
    let is_dear = |instr: &Instr| instr.remat_cost(true).is_none() && instr.op != Op::Undefine;

    let mut free = code.register_set();
    free.extend(results_of(code, |instr| instr.op != Op::Undefine).into_iter().map(VReg::index));
    free.difference_with(&forward.spread(results_of(code, is_threads_own)));
    free.difference_with(&copies.spread(results_of(code, is_dear)));
    Uniform { free, steering }
}

fn results_of(code: &Code, is_wanted: impl Fn(&Instr) -> bool) -> Vec<VReg> {
    code.instrs().filter(|instr| is_wanted(instr)).flat_map(|instr| instr.defs.iter().copied()).collect()
}

/// Returns the registers that the block's branches read.
fn conditions(code: &Code, block: BlockId) -> impl Iterator<Item = VReg> {
    let branches = code.blocks[block].instrs.iter().filter(|instr| instr.op == Op::Branch);
    branches.flat_map(|instr| instr.uses.iter().copied())
}

/// A loop is uniform if all the threads of a warp leave it together, and likewise each loop around it.
fn written_in_uniform_loops(analysis: &Analysis, divergent: &FixedBitSet) -> FixedBitSet {
    let code = &*analysis.code;
    let may_leave_apart = |&block: &BlockId| {
        conditions(code, block).any(|condition| divergent.contains(condition.index()))
            && analysis.successors(block).iter().any(|&next| analysis.loops.exits(block, next) > 0)
    };
    let mut is_in_uniform_loop = index_vec::index_vec![false; code.blocks.len()];
    for &header in &code.cfg.order {
        let Some(found) = analysis.loops.headed_by(header) else { continue };
        let is_outside_uniform = analysis.loop_depth(header) == 1 || is_in_uniform_loop[header];
        let is_uniform = is_outside_uniform && !found.blocks.iter().any(may_leave_apart);
        for &block in &found.blocks {
            is_in_uniform_loop[block] = is_uniform;
        }
    }

    let mut written = code.register_set();
    for (at, instr) in code.placed_instrs() {
        if is_in_uniform_loop[at.block] {
            written.extend(instr.defs.iter().map(|result| result.index()));
        }
    }
    written
}

/// Such a load gives all threads the same if they have the same address.
fn is_plain_load(instr: &Instr) -> bool {
    let memory = instr.memory();
    matches!(instr.work, Work::Memory { loads: true, .. } | Work::Shared { loads: true, .. })
        && !memory.may_reach_frame
        && memory.stored.is_empty()
}

/// Returns whether the instruction reads the thread's own position, or a parameter that varies.
fn varies(instr: &Instr, code: &Code, varying: &Varying<'_>) -> bool {
    match instr.parameter {
        Some(Parameter::Loaded(number) | Parameter::Addressed(number)) => {
            varying.contains(&(code.name.as_str(), number))
        }
        _ => matches!(instr.op, Op::ReadSpecial(Special::ThreadIndex(_) | Special::Lane)),
    }
}

fn add_varying_arguments<'a>(code: &'a Code, uniform: &FixedBitSet, varying: &mut Varying<'a>) {
    // The arguments are passed before the call that names their function.
    let mut arguments = Vec::new();
    for instr in code.instrs() {
        if let Op::Call { callee, .. } = &instr.op {
            if let Some(callee) = callee {
                varying.extend(arguments.iter().map(|&number| (&**callee, number)));
            }
            arguments.clear();
        } else if let Some(Parameter::Argument(number)) = instr.parameter
            && instr.uses.iter().any(|input| !uniform.contains(input.index()))
        {
            arguments.push(number);
        }
    }
}
