//! Runs a function on a random path, as the ground truth for both the planner and the checker.
//!
//! A value is the history of how it was made, as a hash, so two runs agree only if every operand does.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use crate::mir::{Function, OperandKind, VReg};
use crate::target::nvptx;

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

/// The inputs of each instruction with side effects.
pub fn effects(functions: &[&Function], seed: u64) -> Vec<Value> {
    let mut machine =
        Machine { functions, rng: Rng::with_seed(seed), slots: HashMap::new(), effects: Vec::new(), count: 0 };
    machine.call(functions.len() - 1);
    machine.effects
}

struct Machine<'a> {
    functions: &'a [&'a Function],
    rng: Rng,
    slots: HashMap<i64, Value>,
    effects: Vec<Value>,
    count: u64,
}

impl Machine<'_> {
    fn call(&mut self, function: usize) {
        const LONGEST_PATH: usize = 10;
        let function = self.functions[function];
        let mut registers: HashMap<VReg, Value> = HashMap::new();
        let mut number = 0;
        for _ in 0..LONGEST_PATH {
            for instr in function.block(function.block_numbered(number)).instrs() {
                let inputs: Vec<Value> =
                    instr.uses().map(|r| registers.get(&r).cloned().unwrap_or(Value::Undefined)).collect();
                let offset = || instr.operands().filter_map(|operand| operand.immediate()).next_back().unwrap();
                let results = match (instr.opcode(), &inputs[..]) {
                    (opcode, _) if opcode.starts_with("LD_") => {
                        vec![self.slots.get(&offset()).cloned().unwrap_or(made("garbage"))]
                    }
                    (opcode, [value, _]) if opcode.starts_with("ST_") => {
                        self.slots.insert(offset(), value.clone());
                        vec![]
                    }
                    ("I64toV2I32" | "I128toV2I64", [whole]) if *whole != Value::Undefined => {
                        (0..2).map(|half| Value::Half(whole.clone().into(), half)).collect()
                    }
                    ("V2I32toI64" | "V2I64toI128", [Value::Half(low, 0), Value::Half(high, 1)]) if low == high => {
                        vec![*low.clone()]
                    }
                    ("SELP_b32ii", [predicate]) => vec![Value::Flag(predicate.clone().into())],
                    ("SETP_i32ri", [Value::Flag(predicate)]) => vec![*predicate.clone()],
                    ("IMPLICIT_DEF", _) => vec![Value::Undefined],
                    _ if nvptx::is_movable(instr, true) && inputs.contains(&Value::Undefined) => {
                        vec![Value::Undefined; 2]
                    }
                    _ if nvptx::is_movable(instr, true) => vec![made((instr.text(), &inputs))],
                    _ => {
                        self.effects.extend(inputs.iter().cloned().chain([made(instr.text())]));
                        self.count += 1;
                        vec![made(self.count)]
                    }
                };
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
}
