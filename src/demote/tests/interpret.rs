//! Runs a function on a random path, as the ground truth for both the planner and the checker.
//!
//! A value is the history of how it was made, as a hash, so two runs agree only if every operand does.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use crate::mir::{Function, Instr, OperandKind, VReg};

/// These opcodes have no side effects. The list is the interpreter's own, so that it does not rely on the decoder.
const PURE: [&str; 9] = ["MOV_", "INT_PTX_SREG_", "ADD", "MUL_", "MAD_", "FMA_", "SETP_", "I64toV2I32", "I128toV2I64"];
const JOINS: [&str; 2] = ["V2I32toI64", "V2I64toI128"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SymbolicValue {
    Undefined,
    Made(u64),
    Half(Box<SymbolicValue>, usize),
    Flag(Box<SymbolicValue>),
}

fn made(from: impl Hash) -> SymbolicValue {
    let mut hasher = DefaultHasher::new();
    from.hash(&mut hasher);
    SymbolicValue::Made(hasher.finish())
}

/// Runs the last function, and returns the inputs of each instruction with side effects.
pub fn effects(functions: &[Function], seed: u64) -> Vec<SymbolicValue> {
    let mut machine =
        Machine { functions, rng: Rng::with_seed(seed), slots: HashMap::new(), effects: Vec::new(), count: 0 };
    machine.call(functions.len() - 1);
    machine.effects
}

struct Machine<'a> {
    functions: &'a [Function],
    rng: Rng,
    slots: HashMap<i64, SymbolicValue>,
    effects: Vec<SymbolicValue>,
    count: u64,
}

impl Machine<'_> {
    fn call(&mut self, function: usize) {
        const LONGEST_PATH: usize = 10;

        let function = &self.functions[function];
        let mut registers: HashMap<VReg, SymbolicValue> = HashMap::new();
        let mut number = 0;
        for _ in 0..LONGEST_PATH {
            for instr in function.block(function.block_numbered(number)).instrs() {
                let value = |register: VReg| registers.get(&register).cloned().unwrap_or(SymbolicValue::Undefined);
                let results = self.execute(instr, &instr.uses().map(value).collect::<Vec<_>>());
                registers.extend(instr.defs().zip(results));

                match (instr.opcode(), instr.operands().next_back().map(|operand| operand.kind())) {
                    ("CALL_UNI", _) => self.call(0),
                    ("Return", _) => return,
                    (opcode, Some(OperandKind::Block(target))) if opcode == "GOTO" || self.rng.bool() => {
                        number = target;
                        break;
                    }
                    _ => {}
                }
            }
        }
    }

    /// Returns the instruction's results.
    fn execute(&mut self, instr: &Instr, inputs: &[SymbolicValue]) -> Vec<SymbolicValue> {
        let opcode = instr.opcode();
        let offset = || instr.operands().filter_map(|operand| operand.immediate()).next_back().unwrap();
        let is_pure = PURE.iter().chain(&JOINS).any(|start| opcode.starts_with(start));
        match (opcode, inputs) {
            _ if opcode.starts_with("LD_") => vec![self.slots.get(&offset()).cloned().unwrap_or(made("garbage"))],
            // Rows do not overlap, so a lane can go by its row's offset plus its number.
            _ if opcode.starts_with("LDV_") => {
                (0..4).map(|lane| self.slots.get(&(offset() + lane)).cloned().unwrap_or(made("garbage"))).collect()
            }
            (_, [values @ .., _]) if opcode.starts_with("STV_") => {
                self.slots.extend((offset()..).zip(values.iter().cloned()));
                vec![]
            }
            (_, [value, _]) if opcode.starts_with("ST_") => {
                self.slots.insert(offset(), value.clone());
                vec![]
            }
            ("I64toV2I32" | "I128toV2I64", [whole]) if *whole != SymbolicValue::Undefined => {
                (0..2).map(|half| SymbolicValue::Half(whole.clone().into(), half)).collect()
            }
            (_, [SymbolicValue::Half(low, 0), SymbolicValue::Half(high, 1)])
                if JOINS.contains(&opcode) && low == high =>
            {
                vec![*low.clone()]
            }
            ("SELP_b32ii", [predicate]) => vec![SymbolicValue::Flag(predicate.clone().into())],
            ("SETP_i32ri", [SymbolicValue::Flag(predicate)]) => vec![*predicate.clone()],
            ("IMPLICIT_DEF", _) => vec![SymbolicValue::Undefined],
            _ if is_pure && inputs.contains(&SymbolicValue::Undefined) => vec![SymbolicValue::Undefined; 2],
            _ if is_pure => vec![made((instr.text(), inputs))],
            _ => {
                self.effects.extend_from_slice(inputs);
                self.effects.push(made(instr.text()));
                self.count += 1;
                vec![made(self.count)]
            }
        }
    }
}
