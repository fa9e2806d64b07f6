//! An IR module can hold PTX in `module asm`. This file reads what that declares, and what its functions use.

use std::collections::BTreeSet;

use super::instruction::Parts;
use super::reader::{Function, Item, items, statements};
use super::shared_arrays::{SharedArray, declared_by};

#[derive(Clone, Debug, Default)]
pub(crate) struct ModuleAssembly {
    /// An array that is declared inside a function is named `FUNCTION.ARRAY`.
    pub arrays: Vec<SharedArray>,
    pub functions: Vec<AssemblyFunction>,
}

#[derive(Clone, Debug)]
pub(crate) struct AssemblyFunction {
    pub name: String,
    /// Every word of the body, and the full names of the function's own arrays.
    pub words: BTreeSet<String>,
    pub accesses_shared: bool,
}

impl ModuleAssembly {
    pub fn read(ptx: &str) -> Self {
        let mut assembly = Self::default();
        for item in items(ptx) {
            match item {
                Item::Statement(statement) => assembly.arrays.extend(declared_by(statement)),
                Item::Function(function) => assembly.add_function(function),
            }
        }
        assembly
    }

    fn add_function(&mut self, function: Function<'_>) {
        let name = function.name();
        let mut words: BTreeSet<String> = function.body.words().map(String::from).collect();
        let mut accesses_shared = false;
        for statement in statements(function.body) {
            for mut array in declared_by(statement) {
                array.name = format!("{name}.{}", array.name);
                words.insert(array.name.clone());
                self.arrays.push(array);
            }
            if let Some(instruction) = Parts::of(statement) {
                accesses_shared |= instruction.opcode.words().any(|word| word.contains(".shared"));
            }
        }
        self.functions.push(AssemblyFunction { name: name.to_owned(), words, accesses_shared });
    }

    /// Returns the functions that `is_named` picks, and all that those name in turn.
    pub fn reached(&self, is_named: impl Fn(&str) -> bool) -> Vec<&AssemblyFunction> {
        let (mut reached, mut others): (Vec<_>, Vec<_>) =
            self.functions.iter().partition(|function| is_named(&function.name));

        let mut next = 0;
        while let Some(&caller) = reached.get(next) {
            reached.extend(others.extract_if(.., |function| caller.words.contains(&function.name)));
            next += 1;
        }
        reached
    }
}
