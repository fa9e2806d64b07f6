//! The values that cost ptxas no register of the thread's.
//!
//! What derives from constants, kernel parameters and the block's position alone stays in the constant bank or in a
//! uniform register. ptxas compiles a callee together with its kernel, so this holds for such arguments too. A wrong
//! guess here can make a plan worse, never wrong.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use crate::mir::{Function, Instr, VReg};
use crate::target::nvptx;

/// For each function; callees come first and the kernel last.
pub(super) fn find(functions: &[&Function]) -> Vec<FixedBitSet> {
    // The parameters, by their symbols, that some call gives a value of the thread's own.
    let mut varying = FxHashSet::default();
    let analyse = |(index, function): (usize, &&Function)| {
        let uniform = uniform_registers(function, index + 1 == functions.len(), &varying);
        let mut arguments = Vec::new();
        for (_, instr) in function.instrs() {
            if let Some(callee) = nvptx::callee(instr).map(|callee| callee.name().unwrap_or_default()) {
                varying.extend(arguments.drain(..).map(|number: String| format!("{callee}_param_{number}")));
            } else if instr.uses().any(|register| !uniform.contains(register.index())) {
                arguments.extend(
                    instr.operands().filter_map(|operand| Some(operand.name()?.strip_prefix("param")?.to_owned())),
                );
            }
        }
        uniform
    };
    let mut found: Vec<_> = functions.iter().enumerate().rev().map(analyse).collect();
    found.reverse();
    found
}

fn uniform_registers(function: &Function, in_kernel: bool, varying: &FxHashSet<String>) -> FixedBitSet {
    let keeps_uniform = |instr: &Instr| {
        let reads_varying = instr.operands().filter_map(|operand| operand.name()).any(|name| varying.contains(&*name));
        nvptx::recompute_cost(instr, true).is_some() && !nvptx::varies_by_thread(instr) && (in_kernel || !reads_varying)
    };
    let mut definitions = vec![0_u32; function.register_bound()];
    function.instrs().flat_map(|(_, instr)| instr.defs()).for_each(|register| definitions[register.index()] += 1);
    let mut uniform = FixedBitSet::with_capacity(definitions.len());
    for (_, instr) in function.instrs().filter(|(_, instr)| keeps_uniform(instr)) {
        if instr.uses().all(|input| uniform.contains(input.index())) {
            uniform.extend(instr.defs().map(VReg::index).filter(|&result| definitions[result] == 1));
        }
    }
    uniform
}
