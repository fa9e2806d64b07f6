//! What the PTX in `module asm` declares, and what its functions use.

use std::collections::BTreeSet;

use super::outline::bodies;
use super::{SharedArray, instructions, shared_arrays, tokens};

#[derive(Clone, Debug, Default)]
pub(crate) struct ModuleAssembly {
    /// An array that is declared inside a function is named `FUNCTION.ARRAY`.
    pub arrays: Vec<SharedArray>,
    pub functions: Vec<AssemblyFunction>,
}

#[derive(Clone, Debug)]
pub(crate) struct AssemblyFunction {
    pub name: String,
    /// Every word of its body, and the full names of its own arrays.
    pub words: BTreeSet<String>,
    pub accesses_shared: bool,
}

impl ModuleAssembly {
    pub fn read(ptx: &str) -> Self {
        let mut found = Self::default();
        let mut outside_from = 0;
        for (name, range) in bodies(ptx) {
            found.arrays.extend(shared_arrays(ptx.get(outside_from..range.start).unwrap_or_default()));
            outside_from = range.end;
            let body = &ptx[range];
            let mut words: BTreeSet<String> = tokens(body).map(|token| token.text.to_owned()).collect();
            for array in shared_arrays(body) {
                let array = SharedArray { name: format!("{name}.{}", array.name), ..array };
                words.insert(array.name.clone());
                found.arrays.push(array);
            }
            let accesses_shared = instructions(body).iter().any(|instruction| instruction.opcode.contains(".shared"));
            found.functions.push(AssemblyFunction { name: name.to_owned(), words, accesses_shared });
        }
        found.arrays.extend(shared_arrays(&ptx[outside_from..]));
        found
    }

    /// The functions that `is_named` picks, and all that those name in turn.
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
