//! Finds where a function's addresses in shared memory come from, and which arrays its inline assembly declares.
//!
//! Most code reaches shared memory through a variable, whose address ptxas chooses. Some code generators instead count
//! from address 0, where the dynamic shared memory of a kernel without static arrays starts. A new array would lie there.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::code::{Code, Instr, Op, Term, VReg};
use crate::ptx::SharedArray;

/// What a value is computed from. One that has several sources counts as the last of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// It comes from nothing but undefined values, so it is never used as an address.
    Undefined,
    /// It comes from constants and special registers alone.
    Numbers,
    /// It comes from a load, a parameter or a call. It can be a variable's address only if one was stored or passed.
    Memory,
    /// It comes from the address of a shared variable.
    Variable,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedUse {
    /// Each copy of a piece of inline assembly declares its own arrays.
    pub arrays: Vec<SharedArray>,
    /// The first source among the addresses of the function's shared accesses, if it has any.
    pub weakest_address: Option<Source>,
    /// Whether the function stores or passes the address of a shared variable.
    pub passes_address: bool,
}

impl SharedUse {
    /// `variables` has the names of the module's shared variables.
    pub(super) fn of(code: &Code, variables: &FxHashSet<&str>) -> Self {
        let mut found = Self::default();
        let mut arrays = Vec::new();
        let mut is_involved = false;
        for instr in code.instrs() {
            arrays.extend_from_slice(&instr.details().shared_arrays);
            is_involved |=
                !instr.memory().shared_bases.is_empty() || instr.names().any(|name| variables.contains(name));
        }
        if !is_involved && arrays.is_empty() {
            return found;
        }

        let is_variable = |name: &str| variables.contains(name) || arrays.iter().any(|array| array.name == name);
        let sources = Sources::new(code, &is_variable);
        for instr in code.instrs() {
            for bases in &instr.memory().shared_bases {
                if let Some(source) = bases.iter().map(|base| sources.of_term(base, instr)).max() {
                    found.add_address(source);
                }
            }
            for value in &instr.memory().stored {
                found.passes_address |= sources.of_term(value, instr) == Source::Variable;
            }
        }
        Self { arrays, ..found }
    }

    pub(super) fn add_address(&mut self, source: Source) {
        if source != Source::Undefined {
            self.weakest_address = Some(self.weakest_address.map_or(source, |weakest| weakest.min(source)));
        }
    }
}

/// The source of each register, whichever of its definitions reaches a use.
struct Sources<'a> {
    registers: IndexVec<VReg, Source>,
    is_variable: &'a dyn Fn(&str) -> bool,
}

impl<'a> Sources<'a> {
    fn new(code: &Code, is_variable: &'a dyn Fn(&str) -> bool) -> Self {
        let mut sources = Self { registers: index_vec![Source::Undefined; code.register_bound()], is_variable };
        // Each register passes its source on to the results of these instructions.
        let mut readers: IndexVec<VReg, SmallVec<[&Instr; 2]>> = index_vec![SmallVec::new(); code.register_bound()];
        let mut pending = Vec::new();
        for instr in code.instrs() {
            let mut own = Source::Memory;
            if !instr.memory().is_accessed {
                own = sources.of_other_inputs(instr);
                for &input in &instr.uses {
                    own = own.max(sources.registers[input]);
                    readers[input].push(instr);
                }
            }
            // Most inputs have their final source by now, so few registers are visited again.
            for &result in &instr.defs {
                if readers[result].is_empty() {
                    sources.registers[result] = own.max(sources.registers[result]);
                } else {
                    pending.push((result, own));
                }
            }
        }

        while let Some((register, source)) = pending.pop() {
            if sources.registers[register] < source {
                sources.registers[register] = source;
                for reader in &readers[register] {
                    pending.extend(reader.defs.iter().map(|&result| (result, source)));
                }
            }
        }
        sources
    }

    /// Returns the source of the inputs that are not registers.
    fn of_other_inputs(&self, instr: &Instr) -> Source {
        if instr.op == Op::Undefine {
            Source::Undefined
        } else if instr.names().any(self.is_variable) {
            Source::Variable
        } else if instr.is_assembly() || instr.parameter.is_some() || instr.names().next().is_some() {
            Source::Memory
        } else if instr.has_literal || instr.uses.is_empty() {
            Source::Numbers
        } else {
            Source::Undefined
        }
    }

    /// Returns the source of an operand of `instr`.
    fn of_term(&self, term: &Term, instr: &Instr) -> Source {
        match term {
            Term::Undefined => Source::Undefined,
            Term::Number(_) => Source::Numbers,
            Term::Register(register) => self.registers[*register],
            Term::Global(name, _) if (self.is_variable)(name) => Source::Variable,
            Term::Global(..) if !instr.is_assembly() => Source::Memory,
            // The instruction may have computed it from anything that it was given.
            Term::Global(..) | Term::Unknown => {
                let of_registers = instr.uses.iter().map(|&input| self.registers[input]);
                of_registers.fold(self.of_other_inputs(instr), Source::max)
            }
        }
    }
}
