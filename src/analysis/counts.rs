//! How many virtual registers the assembly printer will declare and use.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::Analysis;
use crate::mir::{Function, VReg};
use crate::target::{RegClass, Target};

/// Classes without a register are left out, as they are in the assembly.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// Distinct registers in the emitted instructions.
    pub emitted: BTreeMap<RegClass, u32>,
    /// N of each `.reg .b32 %r<N>`. Numbering starts at 1, so it is one more than the registers numbered.
    pub declared: BTreeMap<RegClass, u32>,
}

impl Counts {
    /// `llvm` is the major version of the llc that will print the function.
    pub fn new(function: &Function, analysis: &Analysis, target: Target, llvm: u32) -> Self {
        let mut emitted = FixedBitSet::with_capacity(function.register_bound());
        for (_, instr) in function.instrs() {
            target.printed_registers(instr, |register| emitted.insert(register.index()));
        }
        let numbered = numbered(function, target, llvm);
        let by_class = |registers: &FixedBitSet, first: u32| {
            let mut counts = BTreeMap::new();
            for class in registers.ones().filter_map(|index| analysis.class(VReg::new(index))) {
                *counts.entry(class).or_insert(first) += 1;
            }
            counts
        };
        Self { emitted: by_class(&emitted, 0), declared: by_class(&numbered, 1) }
    }
}

fn numbered(function: &Function, target: Target, llvm: u32) -> FixedBitSet {
    let mut numbered = FixedBitSet::with_capacity(function.register_bound());
    if target.declares_unused_registers(llvm) {
        numbered.insert_range(..);
    } else if target.declares_registers() {
        let operands = function.instrs().flat_map(|(_, instr)| instr.operands());
        numbered.extend(operands.filter_map(|operand| operand.register()).map(VReg::index));
    }
    numbered
}

/// The name that each register has in the assembly, by its index.
pub(crate) fn assembly_names(function: &Function, analysis: &Analysis, target: Target, llvm: u32) -> Vec<String> {
    let mut names = vec![String::new(); function.register_bound()];
    let mut counts = BTreeMap::new();
    for register in numbered(function, target, llvm).ones() {
        let Some(class) = analysis.class(VReg::new(register)) else { continue };
        let number = counts.entry(class).and_modify(|count| *count += 1).or_insert(1);
        names[register] = format!("{}{number}", target.register_prefix(class));
    }
    names
}
