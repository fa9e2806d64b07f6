//! Reads from straight-line machine code the floating-point formula behind each global store.

use std::collections::{BTreeMap, HashMap};

use regex::Regex;

use crate::common::disassembled;

/// A formula without its sign, in which square brackets mark a product that is rounded by itself.
#[derive(Clone, Debug, PartialEq)]
struct Value {
    is_negative: bool,
    text: String,
}

impl Value {
    fn new(text: impl Into<String>) -> Self {
        Self { is_negative: false, text: text.into() }
    }

    fn times(self, other: Self) -> Self {
        let mut factors = [self.text, other.text];
        factors.sort();
        Self { is_negative: self.is_negative != other.is_negative, text: factors.join("*") }
    }

    fn rounded(self) -> Self {
        Self { text: format!("[{}]", self.text), ..self }
    }

    fn plus(self, other: Self) -> Self {
        let (first, second) = if self.text <= other.text { (self, other) } else { (other, self) };
        // ptxas changes a sign by adding to zero.
        if first.text == ZERO || second.text == ZERO {
            return if first.text == ZERO { second } else { first };
        }
        let sign = if first.is_negative == second.is_negative { '+' } else { '-' };
        Self { is_negative: first.is_negative, text: format!("({}{sign}{})", first.text, second.text) }
    }
}

const ZERO: &str = "0";

/// Returns each kernel's formulas, in the order of its stores. Its loads must be volatile, so that their order is fixed.
///
/// Signs are left out at the top, where ptxas may write `x - x` either way round.
pub fn of_kernels(ptx: &str) -> BTreeMap<String, Vec<String>> {
    let instruction = Regex::new(r"\*/\s+([A-Z][\w.]*) ([^;]*);").unwrap();
    let mut kernels = BTreeMap::new();
    for section in disassembled(ptx, "").split("\n.text.").skip(1) {
        let mut machine = Machine::default();
        for found in instruction.captures_iter(section) {
            // nvdisasm remarks on spills in brackets.
            let operands = found[2].split("(*").next().unwrap().replace(".reuse", "");
            machine.run(&found[1], &operands.split(',').map(str::trim).collect::<Vec<_>>());
        }
        assert!(!machine.stored.is_empty() && machine.stored.iter().all(|text| !text.contains('?')), "{section}");
        kernels.insert(section.split(':').next().unwrap().to_owned(), machine.stored);
    }
    kernels
}

/// A double is kept under the lower of its two words.
#[derive(Default)]
struct Machine {
    registers: HashMap<u32, Value>,
    /// The words of shared, local and generic memory, by the third letter of their opcodes.
    memory: HashMap<(char, u32), Value>,
    loads: usize,
    stored: Vec<String>,
}

fn number(operand: &str) -> Option<u32> {
    operand.trim_start_matches('-').strip_prefix('R')?.parse().ok()
}

impl Machine {
    fn word(&self, register: u32) -> Value {
        self.registers.get(&register).cloned().unwrap_or(Value::new("?"))
    }

    fn read(&self, operand: &str) -> Value {
        let value = match number(operand) {
            Some(register) => self.word(register),
            None => Value::new(if operand.ends_with("RZ") { ZERO } else { "?" }),
        };
        Value { is_negative: value.is_negative != operand.starts_with('-'), ..value }
    }

    fn run(&mut self, opcode: &str, operands: &[&str]) {
        let kind = opcode.split('.').next().unwrap();
        let words = if opcode.contains(".128") { 4 } else { 1 + u32::from(opcode.contains(".64")) };
        let slot = |address: &str, word: u32| {
            let offset = address.split_once("+0x").map_or("0", |(_, digits)| digits.split(']').next().unwrap());
            (kind.chars().nth(2).unwrap_or('G'), u32::from_str_radix(offset, 16).expect(address) / 4 + word)
        };
        let input = |position: usize| self.read(operands[position]);
        let result = match kind {
            "STG" => return self.stored.push(input(1).text),
            // A second body loads the same values again.
            "PMTRIG" => return self.loads = 0,
            "STS" | "STL" | "ST" => {
                for word in 0..words {
                    self.memory.insert(slot(operands[0], word), self.word(number(operands[1]).unwrap_or(255) + word));
                }
                return;
            }
            "LDS" | "LDL" | "LD" => {
                for word in 0..words {
                    self.registers
                        .insert(number(operands[0]).unwrap() + word, self.memory[&slot(operands[1], word)].clone());
                }
                return;
            }
            "LDG" => {
                self.loads += 1;
                Value::new(format!("v{}", self.loads))
            }
            "FADD" | "DADD" => input(1).plus(input(2)),
            "FMUL" | "DMUL" => input(1).times(input(2)).rounded(),
            "FFMA" | "DFMA" if input(3).text == ZERO => input(1).times(input(2)).rounded(),
            "FFMA" | "DFMA" => input(1).times(input(2)).plus(input(3)),
            "MOV" => input(1),
            "IMAD" if opcode.contains(".MOV") => input(3),
            _ => Value::new("?"),
        };
        if let Some(register) = number(operands[0]) {
            self.registers.insert(register, result);
        }
    }
}
