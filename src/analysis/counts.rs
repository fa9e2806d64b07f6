//! How many virtual registers the assembly printer will declare and use.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::Analysis;
use crate::mir::{Function, VReg};
use crate::target::{RegClass, Target};

/// Classes without a register are left out, as they are in the assembly.
#[derive(Clone, Debug)]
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
        let mut numbered = emitted.clone();
        for (_, instr) in function.instrs() {
            target.printed_registers(instr, |register| emitted.insert(register.index()));
            numbered.extend(instr.operands().filter_map(|operand| operand.register()).map(VReg::index));
        }
        if target.declares_unused_registers(llvm) {
            numbered.insert_range(..);
        }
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
