//! Counts the virtual registers that the assembly printer will declare and use.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};

use crate::code::{Code, VReg};
use crate::target::{RegClass, Target};

/// Classes without a register are left out, as they are in the assembly.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// The number of distinct registers in the emitted instructions.
    pub emitted: BTreeMap<RegClass, u32>,
    /// The N of each `.reg .b32 %r<N>`. Numbering starts at 1, so it is one more than the registers numbered.
    pub declared: BTreeMap<RegClass, u32>,
}

impl Counts {
    /// `llvm` is the major version of the llc that will print the function.
    pub fn new(code: &Code, target: Target, llvm: u32) -> Self {
        let emitted = count_by_class(code, &code.printed);
        if let Some(declarations) = &code.declared {
            return Self { emitted, declared: declarations.counts() };
        }

        let mut declared = count_by_class(code, &numbered(code, target, llvm));
        for count in declared.values_mut() {
            *count += 1;
        }
        Self { emitted, declared }
    }
}

fn count_by_class(code: &Code, registers: &FixedBitSet) -> BTreeMap<RegClass, u32> {
    let mut counts = BTreeMap::new();
    for register in registers.ones().map(VReg::new) {
        if let Some(class) = code.classes[register] {
            *counts.entry(class).or_default() += 1;
        }
    }
    counts
}

/// Returns the registers that llc gives a number in the assembly.
fn numbered(code: &Code, target: Target, llvm: u32) -> FixedBitSet {
    let mut numbered = code.named.clone();
    if target.declares_unused_registers(llvm) {
        numbered.insert_range(..);
    }
    numbered
}

/// Returns the name that each register has in the assembly.
pub(crate) fn assembly_names(code: &Code, target: Target, llvm: u32) -> IndexVec<VReg, String> {
    if code.declared.is_some() {
        return code.classes.indices().map(|register| code.register_name(register)).collect();
    }
    let mut names = index_vec![String::new(); code.register_bound()];
    let mut counts: BTreeMap<RegClass, u32> = BTreeMap::new();
    for register in numbered(code, target, llvm).ones().map(VReg::new) {
        let Some(class) = code.classes[register] else { continue };
        let number = counts.entry(class).or_default();
        *number += 1;
        names[register] = format!("{}{number}", target.register_prefix(class));
    }
    names
}
