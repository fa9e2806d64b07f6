//! The registers that a function of PTX declares, which give each number its name.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::mir::VReg;
use crate::target::RegClass;

/// The declarations are in the order of their registers' numbers.
#[derive(Debug)]
pub(crate) struct Declarations(pub(super) Vec<Declaration>);

/// One name in a `.reg` directive. Each element of a vector is a register of its own.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub name: Box<str>,
    /// The N of `%r<N>`, which declares `%r0` and those after it.
    pub count: Option<usize>,
    pub lanes: usize,
    pub first: usize,
    pub class: Option<RegClass>,
    /// Whether it is inside a nested scope.
    pub is_nested: bool,
    /// Whether its type is one such as `.f16x2`, which ptxas refuses in a vector with integers.
    pub is_small_float: bool,
}

impl Declaration {
    pub fn len(&self) -> usize {
        self.count.unwrap_or(1).saturating_mul(self.lanes)
    }
}

impl Declarations {
    fn of(&self, register: VReg) -> Option<&Declaration> {
        let after = self.0.partition_point(|declaration| declaration.first <= register.index());
        self.0[..after].last()
    }

    pub(super) fn can_be_in_vector(&self, register: VReg) -> bool {
        self.of(register).is_some_and(|declaration| !declaration.is_small_float)
    }

    pub fn name(&self, register: VReg) -> String {
        let Some(declaration) = self.of(register) else { return register.to_string() };
        let position = register.index() - declaration.first;

        let mut name = declaration.name.to_string();
        if declaration.count.is_some() {
            name += &(position / declaration.lanes).to_string();
        }
        if declaration.lanes > 1 {
            name += [".x", ".y", ".z", ".w"][position % declaration.lanes];
        }
        name
    }

    /// Returns those of `registers` that count as the function's own. The others belong to a piece of inline assembly.
    pub(super) fn outside_nested_scopes(&self, registers: &FixedBitSet) -> FixedBitSet {
        let mut outside = registers.clone();
        for nested in self.0.iter().filter(|declaration| declaration.is_nested) {
            outside.remove_range(nested.first..nested.first + nested.len());
        }
        outside
    }

    /// Counts the registers that are declared outside any nested scope.
    pub fn counts(&self) -> BTreeMap<RegClass, u32> {
        let mut counts = BTreeMap::new();
        for declaration in self.0.iter().filter(|declaration| !declaration.is_nested) {
            if let Some(class) = declaration.class {
                *counts.entry(class).or_default() += declaration.len() as u32;
            }
        }
        counts
    }
}
