//! Finds twins: instructions that do the same to the same values, and that ptxas may therefore merge.
//!
//! Values are numbered in one walk over the function. Too many twins only cost a plan some of its choices, so operands
//! count in any order, a change of sign makes no new value, and it does not matter which path leads to an instruction.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::code::{Code, Instr, VReg};

type Values = SmallVec<[usize; 3]>;

#[derive(Default)]
struct ValueClass {
    /// The registers that hold it at some point.
    registers: SmallVec<[VReg; 2]>,
    inputs: Values,
    /// More than one instruction computes it.
    is_repeated: bool,
}

#[derive(Default)]
pub(super) struct Twins {
    values: Vec<ValueClass>,
    /// The values that each register holds at some point.
    held: IndexVec<VReg, Values>,
    /// The value that each register holds at the point that the walk has reached.
    current: FxHashMap<VReg, usize>,
    /// What a register holds where several of its definitions may reach.
    merged: FxHashMap<VReg, usize>,
}

impl Twins {
    pub fn of(code: &Code) -> Self {
        let held = index_vec![Values::new(); code.register_bound()];
        let mut twins = Self { held, ..Self::default() };
        let definitions = code.definition_counts();
        let mut computed = FxHashMap::default();
        for instrs in code.cfg.order.iter().map(|&block| &code.blocks[block].instrs) {
            for instr in instrs {
                twins.number(code, instr, &mut computed);
            }
            for result in instrs.iter().flat_map(|instr| &instr.defs).filter(|&&result| definitions[result] > 1) {
                twins.current.remove(result);
            }
        }
        twins
    }

    /// `computed` has the value that each operation has made of its inputs so far.
    fn number(&mut self, code: &Code, instr: &Instr, computed: &mut FxHashMap<(String, Values), usize>) {
        let mut inputs: Values = instr.uses.iter().map(|&input| self.value_in(input)).collect();
        inputs.sort_unstable();
        let role = instr.roundings.of_variables;
        let keeps_magnitude = role.passes_on && (instr.moves_bits() || (role.is_arithmetic && !instr.has_literal));

        match (&instr.defs[..], &inputs[..]) {
            (&[result], &[input]) if keeps_magnitude => self.put(input, result),
            (&[result], _) if instr.purity.is_movable || role.is_arithmetic => {
                let key = (code.operation_of(instr), inputs.clone());
                let value = *computed.entry(key).or_insert_with(|| self.add(inputs));
                self.values[value].is_repeated |= !self.values[value].registers.is_empty();
                self.put(value, result);
            }
            (results, _) => {
                for &result in results {
                    let value = self.add(Values::new());
                    self.put(value, result);
                }
            }
        }
    }

    fn add(&mut self, inputs: Values) -> usize {
        self.values.push(ValueClass { inputs, ..ValueClass::default() });
        self.values.len() - 1
    }

    fn put(&mut self, value: usize, register: VReg) {
        self.values[value].registers.push(register);
        self.held[register].push(value);
        self.current.insert(register, value);
    }

    fn value_in(&mut self, register: VReg) -> usize {
        if let Some(&value) = self.current.get(&register).or(self.merged.get(&register)) {
            return value;
        }
        let value = self.add(Values::new());
        self.merged.insert(register, value);
        self.put(value, register);
        value
    }

    /// Pairs one of `registers` with each register that a twin writes the same value to.
    pub fn pairs(&self, registers: &FixedBitSet) -> Vec<(VReg, VReg)> {
        let mut pairs = Vec::new();
        for value in self.values.iter().filter(|value| value.is_repeated) {
            if let Some(&first) = value.registers.iter().find(|register| registers.contains(register.index())) {
                pairs.extend(value.registers.iter().map(|&twin| (first, twin)));
            }
        }
        pairs
    }

    /// Returns the registers by which ptxas can tell that the instructions behind `results` have twins.
    pub fn inputs_of(&self, results: &[VReg]) -> FixedBitSet {
        let mut pending: Vec<usize> = results.iter().flat_map(|&result| self.held[result].clone()).collect();
        let mut is_input = FixedBitSet::with_capacity(self.values.len());
        let mut registers = FixedBitSet::with_capacity(self.held.len());
        while let Some(value) = pending.pop() {
            if !self.values[value].is_repeated {
                continue;
            }
            for &input in &self.values[value].inputs {
                if !is_input.put(input) {
                    registers.extend(self.values[input].registers.iter().map(|register| register.index()));
                    pending.push(input);
                }
            }
        }
        registers
    }
}
