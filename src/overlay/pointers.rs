//! Finds the arrays that each register of a function may point into, whichever of its definitions reaches a use.
//!
//! An address is followed through any computation, and into callees. One that goes to memory is not followed: its array
//! stays where it is, so nothing that is loaded can point into an array that moves.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use crate::code::ptx::{Effect, tells_threads_apart};
use crate::code::{BlockId, Code, Instr, Term, VReg};

pub(super) type Arrays = BTreeSet<usize>;
pub(super) type Effects = IndexVec<BlockId, Vec<Effect>>;

/// What is known of a register or of an argument.
#[derive(Clone, Default)]
pub(super) struct Value {
    pub arrays: Arrays,
    /// It is computed from the thread's own position. Other values may differ between threads too.
    pub varies: bool,
}

impl Value {
    /// Returns whether that has told it anything new.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let before = (self.arrays.len(), self.varies);
        self.arrays.extend(&other.arrays);
        self.varies |= other.varies;
        before != (self.arrays.len(), self.varies)
    }
}

pub(super) struct Pointers<'a> {
    registers: IndexVec<VReg, Value>,
    by_name: &'a FxHashMap<&'a str, usize>,
}

impl<'a> Pointers<'a> {
    pub fn new(
        code: &Code,
        effects: &Effects,
        arguments: &FxHashMap<u32, Value>,
        by_name: &'a FxHashMap<&'a str, usize>,
    ) -> Self {
        let mut pointers = Self { registers: index_vec![Value::default(); code.register_bound()], by_name };
        let mut readers: IndexVec<VReg, Vec<&Instr>> = index_vec![Vec::new(); code.register_bound()];
        let mut pending: Vec<&Instr> = code.instrs().filter(|instr| !instr.defs.is_empty()).collect();
        for &instr in &pending {
            for &input in &instr.uses {
                readers[input].push(instr);
            }
        }

        pending.reverse();
        while let Some(instr) = pending.pop() {
            let mut value = pointers.inputs(instr);
            value.varies |= tells_threads_apart(instr);
            match effects[instr.id.block][instr.id.index] {
                Effect::Computes => {}
                Effect::Receives(number) => value = arguments.get(&number).cloned().unwrap_or_default(),
                Effect::Barrier { .. } => value = Value::default(),
                _ => value.arrays.clear(),
            }
            for &result in &instr.defs {
                if pointers.registers[result].absorb(&value) {
                    pending.extend(&readers[result]);
                }
            }
        }
        pointers
    }

    /// Returns what is known of all the instruction's inputs together.
    pub fn inputs(&self, instr: &Instr) -> Value {
        let mut value =
            Value { arrays: instr.names().filter_map(|name| self.by_name.get(name).copied()).collect(), varies: false };
        for &input in &instr.uses {
            value.absorb(&self.registers[input]);
        }
        value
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
                Term::Register(register) => arrays.extend(&self.registers[register].arrays),
                Term::Global(name, _) => arrays.extend(self.by_name.get(&*name)),
                _ => {}
            }
        }
        arrays
    }
}
