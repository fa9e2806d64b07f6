//! Finds the arrays that each register of a function may point into, whichever of its definitions reaches a use.
//!
//! An address is followed through any computation, and into callees. One that goes to memory is not followed: its array
//! stays where it is, so nothing that is loaded can point into an array that moves.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use crate::code::ptx::Effect;
use crate::code::{BlockId, Code, Instr, Term, VReg};

pub(super) type Arrays = BTreeSet<usize>;
pub(super) type Effects = IndexVec<BlockId, Vec<Effect>>;

pub(super) struct Pointers<'a> {
    registers: IndexVec<VReg, Arrays>,
    by_name: &'a FxHashMap<&'a str, usize>,
}

impl<'a> Pointers<'a> {
    pub fn new(
        code: &Code,
        effects: &Effects,
        arguments: &FxHashMap<u32, Arrays>,
        by_name: &'a FxHashMap<&'a str, usize>,
    ) -> Self {
        let mut pointers = Self { registers: index_vec![Arrays::new(); code.register_bound()], by_name };
        let mut readers: IndexVec<VReg, Vec<&Instr>> = index_vec![Vec::new(); code.register_bound()];
        let mut pending: Vec<&Instr> = code.instrs().filter(|instr| !instr.defs.is_empty()).collect();
        for &instr in &pending {
            for &input in &instr.uses {
                readers[input].push(instr);
            }
        }

        pending.reverse();
        while let Some(instr) = pending.pop() {
            let arrays = match effects[instr.id.block][instr.id.index] {
                Effect::Computes => pointers.inputs(instr),
                Effect::Receives(number) => arguments.get(&number).cloned().unwrap_or_default(),
                _ => continue,
            };
            for &result in &instr.defs {
                if !arrays.is_subset(&pointers.registers[result]) {
                    pointers.registers[result].extend(&arrays);
                    pending.extend(&readers[result]);
                }
            }
        }
        pointers
    }

    /// Returns the arrays that any of the instruction's inputs may point into.
    pub fn inputs(&self, instr: &Instr) -> Arrays {
        let named = instr.names().filter_map(|name| self.by_name.get(name));
        named.chain(instr.uses.iter().flat_map(|&input| &self.registers[input])).copied().collect()
    }

    /// Returns the arrays that an access takes the address of as data, or in a form that is not understood.
    pub fn beside_addresses(&self, instr: &Instr) -> Arrays {
        let memory = instr.memory();
        let registers =
            instr.uses.iter().filter(|input| !instr.defs.contains(input)).map(|&input| Term::Register(input));
        let inputs = registers.chain(instr.names().map(|name| Term::Global(name.into(), 0)));
        let others = inputs.filter(|input| !memory.addresses.iter().any(|address| address.base == *input));

        let mut arrays = Arrays::new();
        for term in others.chain(memory.stored.iter().cloned()) {
            match term {
                Term::Register(register) => arrays.extend(&self.registers[register]),
                Term::Global(name, _) => arrays.extend(self.by_name.get(&*name)),
                _ => {}
            }
        }
        arrays
    }
}
