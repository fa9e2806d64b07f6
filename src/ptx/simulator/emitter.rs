//! Rewrites one function's body, with temporaries, and cures what is wrong with operands of any instruction.

use std::collections::BTreeMap;

use super::cures;
use crate::ptx::program::{Instruction, Statement};

pub(super) fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let digits = digits.strip_suffix('U').unwrap_or(digits);
    let hexadecimal = digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X"));
    Some(sign * i128::from(hexadecimal.map_or_else(|| digits.parse(), |digits| u64::from_str_radix(digits, 16)).ok()?))
}

/// Its lexer cuts integers to 32 bits, but reads all the bits of a double.
pub(super) fn wide_literal(value: i128) -> String {
    format!("0d{:016X}", value as u64)
}

fn is_literal(operand: &str) -> bool {
    operand.starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

/// The bits of the last type in an opcode.
pub(super) fn bits(opcode: &str) -> u32 {
    opcode.rsplit('.').find_map(|part| part.get(1..)?.parse().ok().filter(|&bits| bits >= 8)).unwrap_or(32)
}

#[derive(Default)]
pub(super) struct Emitter {
    body: Vec<Statement>,
    /// Of the instruction being rewritten.
    guard: String,
    /// How many temporaries of each type.
    temporaries: BTreeMap<String, usize>,
    /// The bits of each declared register, or of each prefix that is declared with `<N>`.
    widths: BTreeMap<String, u32>,
    pub jump_tables: BTreeMap<String, Vec<String>>,
}

impl Emitter {
    pub fn rewrite(body: Vec<Statement>, aliases: &[(String, String)]) -> Result<Vec<Statement>, String> {
        let mut emitter = Self::default();
        for statement in body {
            match statement {
                Statement::Directive(words) => emitter.directive(words),
                Statement::Instruction(mut instruction) => {
                    emitter.guard = std::mem::take(&mut instruction.guard);
                    let operands = instruction.operands.iter().enumerate();
                    instruction.operands = operands
                        .map(|(index, operand)| emitter.operand(&instruction, index, operand, aliases))
                        .collect();
                    cures::apply(&mut emitter, &instruction)?;
                }
                other => emitter.body.push(other),
            }
        }
        let declare = |(kind, count): (&String, &usize)| {
            [".reg", &format!(".{kind}"), &format!("%sim_{kind}_"), "<", &(count + 1).to_string(), ">"]
                .map(String::from)
        };
        Ok(emitter
            .temporaries
            .iter()
            .map(|temporary| Statement::Directive(declare(temporary).into()))
            .chain(emitter.body)
            .collect())
    }

    fn directive(&mut self, words: Vec<String>) {
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [".pragma", ..] => return,
            [".branchtargets", targets @ ..] => {
                if let Some(Statement::Label(table)) = self.body.pop() {
                    self.jump_tables.insert(table, targets.iter().step_by(2).map(|&target| target.into()).collect());
                }
                return;
            }
            [".reg", kind, names @ ..] => self.widths.extend(names.iter().map(|&name| (name.to_owned(), bits(kind)))),
            _ => {}
        }
        self.body.push(Statement::Directive(words));
    }

    fn operand(
        &mut self,
        instruction: &Instruction,
        index: usize,
        operand: &str,
        aliases: &[(String, String)],
    ) -> String {
        let opcode = &instruction.opcode;
        let unalias = |name: &str| {
            aliases.iter().find(|(alias, _)| alias == name).map_or(name.to_owned(), |(_, array)| array.clone())
        };
        if let Some(lanes) = operand.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            let lanes: Vec<&str> = lanes.split(',').collect();
            let kind =
                format!("b{}", (bits(opcode) / if opcode.starts_with("mov") { lanes.len() as u32 } else { 1 }).max(16));
            let lane = |&lane: &&str| match lane {
                "_" => self.temporary(&kind),
                _ if is_literal(lane) => {
                    let literal = self.literal(lane, kind == "b64");
                    self.compute(&kind, &format!("mov.{kind}"), &[&literal])
                }
                _ => lane.to_owned(),
            };
            return format!("{{{}}}", lanes.iter().map(lane).collect::<Vec<_>>().join(", "));
        }
        if let Some(address) = operand.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
            let is_global_symbol = opcode.contains(".global") && self.width(base).is_none();
            let base = if is_global_symbol { self.compute("b64", "mov.u64", &[base]) } else { unalias(base) };
            return if offset == "0" { format!("[{base}]") } else { format!("[{base}+{offset}]") };
        }
        let is_wide = bits(opcode) == 64 || (opcode.starts_with("mad.wide") && bits(opcode) == 32 && index == 3);
        if is_literal(operand) { self.literal(operand, is_wide) } else { unalias(operand) }
    }

    fn literal(&mut self, text: &str, is_wide: bool) -> String {
        match integer(text) {
            Some(value) if is_wide && i32::try_from(value).is_err() => {
                self.compute("b64", "mov.b64", &[&wide_literal(value)])
            }
            Some(value) => (value as i32).to_string(),
            None => text.to_owned(),
        }
    }

    pub fn width(&self, register: &str) -> Option<u32> {
        self.widths
            .get(register)
            .or_else(|| self.widths.get(register.trim_end_matches(|c: char| c.is_ascii_digit())))
            .copied()
    }

    pub fn temporary(&mut self, kind: &str) -> String {
        let count = self.temporaries.entry(kind.into()).or_default();
        *count += 1;
        format!("%sim_{kind}_{count}")
    }

    /// Writes a new temporary. That does no harm where the guard is false, so it runs without one.
    pub fn compute(&mut self, kind: &str, opcode: &str, inputs: &[&str]) -> String {
        let result = self.temporary(kind);
        self.push("", opcode, &[&[&*result], inputs].concat());
        result
    }

    /// An instruction under the original's guard.
    pub fn emit(&mut self, opcode: &str, operands: &[&str]) {
        self.push(&self.guard.clone(), opcode, operands);
    }

    /// A branch on `condition`, under the original's guard too.
    pub fn branch_if(&mut self, condition: &str, target: &str) {
        let guard = self.guard.trim().trim_start_matches('@').to_owned();
        let guard = match guard.strip_prefix('!') {
            Some(negated) => self.compute("pred", "not.pred", &[negated]),
            None => guard,
        };
        let both = if guard.is_empty() {
            condition.to_owned()
        } else {
            self.compute("pred", "and.pred", &[condition, &guard])
        };
        self.push(&format!("@{both} "), "bra", &[target]);
    }

    fn push(&mut self, guard: &str, opcode: &str, operands: &[&str]) {
        let operands = operands.iter().map(|&operand| operand.to_owned()).collect();
        self.body.push(Statement::Instruction(Instruction { guard: guard.into(), opcode: opcode.into(), operands }));
    }
}
