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
pub enum Value {
    Undefined,
    Made(u64),
    Half(Box<Value>, usize),
    Flag(Box<Value>),
}

fn made(from: impl Hash) -> Value {
    let mut hasher = DefaultHasher::new();
    from.hash(&mut hasher);
    Value::Made(hasher.finish())
}

/// Runs the last function, and returns the inputs of each instruction with side effects.
pub fn effects(functions: &[Function], seed: u64) -> Vec<Value> {
    let mut machine =
        Machine { functions, rng: Rng::with_seed(seed), slots: HashMap::new(), effects: Vec::new(), count: 0 };
    machine.call(functions.len() - 1);
    machine.effects
}

struct Machine<'a> {
    functions: &'a [Function],
    rng: Rng,
    slots: HashMap<i64, Value>,
    effects: Vec<Value>,
    count: u64,
}

impl Machine<'_> {
    fn call(&mut self, function: usize) {
        const LONGEST_PATH: usize = 10;

        let function = &self.functions[function];
        let mut registers: HashMap<VReg, Value> = HashMap::new();
        let mut number = 0;
        for _ in 0..LONGEST_PATH {
            for instr in function.block(function.block_numbered(number)).instrs() {
                let value = |register: VReg| registers.get(&register).cloned().unwrap_or(Value::Undefined);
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
    fn execute(&mut self, instr: &Instr, inputs: &[Value]) -> Vec<Value> {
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
            ("I64toV2I32" | "I128toV2I64", [whole]) if *whole != Value::Undefined => {
                (0..2).map(|half| Value::Half(whole.clone().into(), half)).collect()
            }
            (_, [Value::Half(low, 0), Value::Half(high, 1)]) if JOINS.contains(&opcode) && low == high => {
                vec![*low.clone()]
            }
            ("SELP_b32ii", [predicate]) => vec![Value::Flag(predicate.clone().into())],
            ("SETP_i32ri", [Value::Flag(predicate)]) => vec![*predicate.clone()],
            ("IMPLICIT_DEF", _) => vec![Value::Undefined],
            _ if is_pure && inputs.contains(&Value::Undefined) => vec![Value::Undefined; 2],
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
