//! Finds the arrays that each register of a function may point into, whichever of its definitions reaches a use.
//!
//! An address is followed through any computation, and into callees. One that goes to memory is not followed: its array
//! stays where it is, so nothing that is loaded can point into an array that moves.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lists::Lists;
use crate::code::{Code, Effect, Instr, Term, VReg};

/// A set of arrays, in rising order.
pub(super) type Arrays = SmallVec<[usize; 2]>;

/// Returns whether any of the arrays is new to the set.
pub(super) fn add_arrays(set: &mut Arrays, arrays: &[usize]) -> bool {
    let old_length = set.len();
    for &array in arrays {
        if let Err(place) = set.binary_search(&array) {
            set.insert(place, array);
        }
    }
    set.len() > old_length
}

pub(super) struct Pointers<'a> {
    registers: IndexVec<VReg, Arrays>,
    by_name: &'a FxHashMap<&'a str, usize>,
}

impl<'a> Pointers<'a> {
    pub fn new(code: &Code, arguments: &FxHashMap<u32, Arrays>, by_name: &'a FxHashMap<&'a str, usize>) -> Self {
        let mut pointers = Self { registers: index_vec![Arrays::new(); code.register_bound()], by_name };
        let mut readers = Lists::new(code.register_bound());
        let mut pending = Vec::new();
        let instrs: Vec<&Instr> = code.instrs().collect();
        for (number, instr) in instrs.iter().enumerate().rev() {
            if instr.sharing.effect == Effect::Computes {
                for input in &instr.uses {
                    readers.push(input.index(), number);
                }
            }
            if instr.parameter.is_some() || !instr.details().globals.is_empty() {
                pending.push(number);
            }
        }

        while let Some(instr) = pending.pop().map(|number| instrs[number]) {
            let arrays = match instr.sharing.effect {
                Effect::Computes => pointers.inputs(instr),
                Effect::Receives(number) => arguments.get(&number).cloned().unwrap_or_default(),
                _ => continue,
            };
            for &result in &instr.defs {
                if add_arrays(&mut pointers.registers[result], &arrays) {
                    pending.extend(readers.items(result.index()));
                }
            }
        }
        pointers
    }

    /// Returns the arrays that any of the instruction's inputs may point into.
    pub fn inputs(&self, instr: &Instr) -> Arrays {
        let mut arrays = Arrays::new();
        for name in &instr.details().globals {
            add_arrays(&mut arrays, self.named(name));
        }
        for &input in &instr.uses {
            add_arrays(&mut arrays, &self.registers[input]);
        }
        arrays
    }

    fn named(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], std::slice::from_ref)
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
                Term::Register(register) => _ = add_arrays(&mut arrays, &self.registers[register]),
                Term::Global(name, _) => _ = add_arrays(&mut arrays, self.named(&name)),
                _ => {}
            }
        }
        arrays
    }
}
