//! Proves that a function's addresses in shared memory come from variables, and finds the arrays that its inline
//! assembly declares.
//!
//! Most code reaches shared memory through a variable, whose address ptxas chooses. Some code generators instead count
//! from address 0, where the dynamic shared memory of a kernel without static arrays starts. A new array would lie there.
//! So an address counts as a bare number unless it comes from a variable on every path. One that was loaded from memory
//! or returned by a call is not followed.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::code::{AddressRole, BlockId, Code, Instr, Op, Parameter, Term, VReg};
use crate::ptx::SharedArray;
use crate::target::RegClass;

/// When a value comes from a shared variable's address: if any of these parameters of its function does.
///
/// Each parameter has a bit. So a sum is the union of its terms' origins, and a choice is their intersection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin(u64);

impl Origin {
    /// It comes from a variable whatever the parameters are, or it is undefined and so never used as an address.
    pub const VARIABLE: Self = Self(u64::MAX);
    /// It may be a bare number.
    pub const UNKNOWN: Self = Self(0);

    fn of_parameter(number: u32) -> Self {
        // The last bit belongs to no parameter, so that no sum of parameters is taken for a variable.
        if number < u64::BITS - 1 { Self(1 << number) } else { Self::UNKNOWN }
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Returns whether it comes from a variable, given the `parameters` that do.
    pub fn is_variable(self, parameters: Self) -> bool {
        self == Self::VARIABLE || self.0 & parameters.0 != 0
    }
}

/// A direct call, with the origin of each argument by its number.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub callee: usize,
    arguments: FxHashMap<u32, Origin>,
}

impl Call {
    /// Returns the callee's parameters that come from a variable, given the caller's that do.
    pub fn passes(&self, parameters: Origin) -> Origin {
        let addresses = self.arguments.iter().filter(|(_, origin)| origin.is_variable(parameters));
        addresses.map(|(&number, _)| Origin::of_parameter(number)).fold(Origin::UNKNOWN, Origin::plus)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedUse {
    /// Each copy of a piece of inline assembly declares its own arrays.
    pub arrays: Vec<SharedArray>,
    /// The different origins of the addresses of its shared accesses.
    pub(super) addresses: Vec<Origin>,
    pub(super) calls: Vec<Call>,
}

impl SharedUse {
    /// `variables` has the names of the module's shared variables, and `functions` the index of each function.
    pub(super) fn of(code: &Code, variables: &FxHashSet<&str>, functions: &FxHashMap<&str, usize>) -> Self {
        let mut arrays = Vec::new();
        let mut is_involved = false;
        for instr in code.instrs() {
            arrays.extend_from_slice(&instr.details().shared_arrays);
            is_involved |= !instr.memory().shared_bases.is_empty() || instr.callee().is_some();
        }
        if !is_involved {
            return Self { arrays, ..Self::default() };
        }

        let is_variable = |name: &str| variables.contains(name) || arrays.iter().any(|array| array.name == name);
        let mut origins = Origins::new(code, &is_variable);
        let mut addresses = Vec::new();
        let mut calls = Vec::new();
        let mut arguments = FxHashMap::default();
        for &block in &code.cfg.order {
            origins.walk(block, |origins, instr| {
                let memory = instr.memory();
                for bases in &memory.shared_bases {
                    addresses.extend(bases.iter().map(|base| origins.of_term(base, instr)).reduce(Origin::plus));
                }
                if let Some(Parameter::Argument(number)) = instr.parameter.filter(|_| memory.is_accessed) {
                    let stored = memory.stored.iter().map(|value| origins.of_term(value, instr)).reduce(Origin::or);
                    let origin = arguments.entry(number).or_insert(Origin::VARIABLE);
                    *origin = origin.or(stored.unwrap_or(Origin::UNKNOWN));
                }
                if matches!(instr.op, Op::Call { .. }) {
                    let arguments = std::mem::take(&mut arguments);
                    let callee = instr.callee().and_then(|name| functions.get(name));
                    calls.extend(callee.map(|&callee| Call { callee, arguments }));
                }
            });
        }
        addresses.sort_unstable();
        addresses.dedup();
        Self { arrays, addresses, calls }
    }
}

/// The origin of each register, at the point that a walk through one block has reached.
struct Origins<'a> {
    code: &'a Code,
    /// What each register holds on entry to a block, whichever other block has written it last.
    on_entry: IndexVec<VReg, Origin>,
    /// What the walk has written to each register, and in which of all walks it did.
    written: IndexVec<VReg, (usize, Origin)>,
    walks: usize,
    is_variable: &'a dyn Fn(&str) -> bool,
}

impl<'a> Origins<'a> {
    /// Starts from the hope that every register comes from a variable, and gives that up where a definition refutes it.
    fn new(code: &'a Code, is_variable: &'a dyn Fn(&str) -> bool) -> Self {
        let on_entry = index_vec![Origin::VARIABLE; code.register_bound()];
        let written = index_vec![(0, Origin::UNKNOWN); code.register_bound()];
        let mut origins = Self { code, on_entry, written, walks: 0, is_variable };

        // Blocks go by their position in the order of the control flow.
        let order = &code.cfg.order;
        let mut readers: IndexVec<VReg, SmallVec<[usize; 2]>> = index_vec![SmallVec::new(); code.register_bound()];
        let mut last_writer: IndexVec<VReg, Option<usize>> = index_vec![None; code.register_bound()];
        for (position, &block) in order.iter().enumerate() {
            for instr in &code.blocks[block].instrs {
                for &input in &instr.uses {
                    // What is read before any write is a parameter that came in a register.
                    if last_writer[input].is_none() && !instr.is_phi() {
                        origins.on_entry[input] = Origin::UNKNOWN;
                    }
                    if last_writer[input] != Some(position) && readers[input].last() != Some(&position) {
                        readers[input].push(position);
                    }
                }
                for &result in &instr.defs {
                    last_writer[result] = Some(position);
                }
            }
        }

        let mut pending: BTreeSet<usize> = (0..order.len()).collect();
        while let Some(position) = pending.pop_first() {
            origins.walk(order[position], |_, _| {});
            for &result in code.blocks[order[position]].instrs.iter().flat_map(|instr| &instr.defs) {
                let merged = origins.on_entry[result].or(origins.of(result));
                if std::mem::replace(&mut origins.on_entry[result], merged) != merged {
                    pending.extend(&readers[result]);
                }
            }
        }
        origins
    }

    /// Calls `visit` just before each instruction of `block`.
    fn walk(&mut self, block: BlockId, mut visit: impl FnMut(&Self, &Instr)) {
        self.walks += 1;
        for instr in &self.code.blocks[block].instrs {
            visit(self, instr);
            let origin = self.of_results(instr);
            for &result in &instr.defs {
                let origin = if instr.guard.is_some() { origin.or(self.of(result)) } else { origin };
                self.written[result] = (self.walks, origin);
            }
        }
    }

    fn of(&self, register: VReg) -> Origin {
        match self.written[register] {
            (walk, origin) if walk == self.walks => origin,
            _ => self.on_entry[register],
        }
    }

    fn of_results(&self, instr: &Instr) -> Origin {
        if let Some(Parameter::Loaded(number)) = instr.parameter {
            return Origin::of_parameter(number);
        }
        if instr.memory().is_accessed || !instr.memory().addresses.is_empty() {
            return Origin::UNKNOWN;
        }
        match (&instr.op, instr.address_role) {
            // A generic address in shared memory was made from a shared one, which counts as an access of its own.
            (Op::Undefine | Op::Copy(Term::Undefined), _) | (_, AddressRole::Converts) => Origin::VARIABLE,
            (Op::Phi(_), _) => self.inputs(instr).fold(Origin::VARIABLE, Origin::or),
            (Op::MultiplyAdd(terms), _) => self.of_term(&terms[2], instr),
            (_, AddressRole::Loses) => Origin::UNKNOWN,
            (_, AddressRole::Subtracts) if self.inputs(instr).nth(1) == Some(Origin::VARIABLE) => Origin::UNKNOWN,
            _ => self.of_all_inputs(instr),
        }
    }

    /// Returns the origins of the registers that `instr` computes from.
    fn inputs(&self, instr: &Instr) -> impl Iterator<Item = Origin> {
        // The old value of a guarded write is the other choice, and no term of the new one.
        let is_old_value = |register: &VReg| instr.guard.is_some() && instr.defs.contains(register);
        let is_predicate = |&register: &VReg| self.code.classes[register] == Some(RegClass::Pred);
        let inputs = instr.uses.iter().filter(move |input| !is_old_value(input) && !is_predicate(input));
        inputs.map(|&input| self.of(input))
    }

    /// Returns the origin of what `instr` may compute from anything that it is given.
    fn of_all_inputs(&self, instr: &Instr) -> Origin {
        match instr.address_role {
            AddressRole::Converts => Origin::VARIABLE,
            AddressRole::Chooses if instr.has_literal => Origin::UNKNOWN,
            AddressRole::Chooses => self.inputs(instr).fold(Origin::VARIABLE, Origin::or),
            _ if instr.names().any(self.is_variable) => Origin::VARIABLE,
            _ => self.inputs(instr).fold(Origin::UNKNOWN, Origin::plus),
        }
    }

    /// Returns the origin of an operand of `instr`.
    fn of_term(&self, term: &Term, instr: &Instr) -> Origin {
        match term {
            Term::Undefined => Origin::VARIABLE,
            Term::Number(_) => Origin::UNKNOWN,
            Term::Register(register) => self.of(*register),
            Term::Global(name, _) if (self.is_variable)(name) => Origin::VARIABLE,
            Term::Global(..) if !instr.is_assembly() => Origin::UNKNOWN,
            Term::Global(..) | Term::Unknown => self.of_all_inputs(instr),
        }
    }
}
