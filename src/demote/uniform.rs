//! Finds the values that cost ptxas no register of the thread's.
//!
//! What derives from constants, kernel parameters and the block's position alone stays in the constant bank or in a
//! uniform register. ptxas compiles a callee together with its kernel, so this holds for such arguments too. A wrong
//! guess here can make a plan worse, never wrong.

use fixedbitset::FixedBitSet;
use log::debug;
use rustc_hash::FxHashSet;

use crate::code::{Code, Instr, Op, Parameter, Special};

/// The parameters, by function and number, to which some call gives a value of the thread's own.
type Varying<'a> = FxHashSet<(&'a str, u32)>;

/// Returns the uniform registers of each function. Callees come first and the kernel last.
pub(super) fn find(functions: &[&Code]) -> Vec<FixedBitSet> {
    let mut varying = Varying::default();
    let mut found = Vec::new();
    // Callers go first, since they decide which parameters of their callees vary.
    for code in functions.iter().rev() {
        let uniform = uniform_registers(code, &varying);
        add_varying_arguments(code, &uniform, &mut varying);
        debug!("{}: {} values are uniform, and count as free", code.name, uniform.count_ones(..));
        found.push(uniform);
    }
    found.reverse();
    found
}

fn uniform_registers(code: &Code, varying: &Varying<'_>) -> FixedBitSet {
    let definitions = code.definition_counts();
    let mut uniform = code.register_set();
    for instr in code.instrs() {
        let has_uniform_inputs = instr.uses.iter().all(|input| uniform.contains(input.index()));
        if !has_uniform_inputs || instr.remat_cost(true).is_none() || varies(instr, code, varying) {
            continue;
        }
        for &result in &instr.defs {
            if definitions[result] == 1 {
                uniform.insert(result.index());
            }
        }
    }
    uniform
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
