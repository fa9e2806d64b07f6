//! Describes, respells and writes instructions of PTX for a user's pass.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::emit::{added_name, unused_prefix};
use super::sharing::parts_of;
use crate::Error;
use crate::code::facts::{Facts, Renaming};
use crate::code::function::Code;
use crate::code::instr::Instr;
use crate::mir::VReg;
use crate::ptx::{self, Token};
use crate::target::RegClass;

/// This matches a reference to an operand of inline assembly, as `$0` or `${0}`, or the escape `$$`.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\$|([0-9]+)|\{([0-9]+)\})").expect("valid pattern"));

/// A function's registers, with those that new instructions have added.
pub(crate) struct Registers<'a> {
    code: &'a Code,
    prefix: String,
    pub added: Vec<RegClass>,
}

impl<'a> Registers<'a> {
    pub fn new(code: &'a Code, function: &ptx::Function) -> Self {
        Self { code, prefix: unused_prefix(function), added: Vec::new() }
    }

    pub fn class(&self, register: VReg) -> Result<RegClass, Error> {
        let class = match register.index().checked_sub(self.code.register_bound()) {
            Some(position) => self.added.get(position).copied(),
            None => self.code.classes[register].filter(|_| !self.code.confined.contains(register.index())),
        };
        class.ok_or_else(|| Error::refused(format!("{} is not a register that new code can name", self.name(register))))
    }

    pub fn name(&self, register: VReg) -> String {
        match register.index().checked_sub(self.code.register_bound()) {
            Some(position) => added_name(&self.prefix, position),
            None => self.code.register_name(register),
        }
    }

    fn add(&mut self, class: RegClass) -> VReg {
        self.added.push(class);
        VReg::new(self.code.register_bound() + self.added.len() - 1)
    }

    pub fn facts(&self, instr: &Instr) -> Facts {
        let mut facts = Facts::of_model(instr);
        if let Some(instruction) = ptx::instructions(&instr.text).first() {
            facts.read(instruction, |name| instr.uses.iter().copied().find(|&input| self.name(input) == name));
        }
        // To the model, a guarded instruction also reads its results.
        if instr.guard.is_some() && !instr.is_asynchronous {
            let words = words(instr);
            let is_input = |name: &str| words.iter().any(|(token, is_result)| !is_result && token.text == name);
            facts.inputs.retain(|&input| !instr.defs.contains(&input) || is_input(&self.name(input)));
        }
        facts
    }

    /// Returns the instruction's text with other registers.
    pub fn respelled(&self, instr: &Instr, renamings: &[Renaming]) -> String {
        let mut text = instr.text.to_string();
        for (token, is_result) in words(instr).into_iter().rev() {
            if let Some(new) = Renaming::find(renamings, is_result, |old| self.name(old) == token.text) {
                text.replace_range(token.range(), &self.name(new));
            }
        }
        text
    }
}

/// Returns the words of the guard and of the operands, each with whether it stands among the results.
fn words(instr: &Instr) -> Vec<(Token<'_>, bool)> {
    let Some(parts) = parts_of(instr) else { return Vec::new() };
    let mut words = Vec::from_iter(parts.guard.map(|guard| (guard.predicate, false)));
    for (position, operand) in parts.operands.enumerate() {
        let is_result = position == 0 && !instr.defs.is_empty();
        words.extend(operand.tokens().map(|token| (token, is_result)));
    }
    words
}

/// Appends instructions to a list. [`Builder`](crate::pass::Builder) documents the methods.
pub(crate) struct Emitter<'e, 'a> {
    pub registers: &'e mut Registers<'a>,
    pub lines: &'e mut Vec<String>,
}

impl Emitter<'_, '_> {
    pub fn constant(&mut self, value: i32) -> VReg {
        self.define(RegClass::B32, "mov.b32", &value.to_string())
    }

    pub fn add(&mut self, left: VReg, right: VReg) -> Result<VReg, Error> {
        let class = if self.registers.class(left)? == RegClass::B64 { RegClass::B64 } else { RegClass::B32 };
        let inputs = format!("{}, {}", self.expect(left, class)?, self.expect(right, class)?);
        Ok(self.define(class, &format!("add.s{}", bits(class)), &inputs))
    }

    pub fn copy(&mut self, into: VReg, from: VReg) -> Result<(), Error> {
        let (class, other) = (self.registers.class(into)?, self.registers.class(from)?);
        // Floats and bits of one size are the same to a move.
        let from = self.expect(from, if bits(other) == bits(class) { other } else { class })?;
        let kind = if class == RegClass::Pred { "pred".to_owned() } else { format!("b{}", bits(class)) };
        self.lines.push(format!("mov.{kind} \t{}, {from};", self.registers.name(into)));
        Ok(())
    }

    pub fn thread_index(&mut self) -> VReg {
        let mut index = self.define(RegClass::B32, "mov.u32", "%tid.z");
        for axis in ["y", "x"] {
            let size = self.define(RegClass::B32, "mov.u32", &format!("%ntid.{axis}"));
            let position = self.define(RegClass::B32, "mov.u32", &format!("%tid.{axis}"));
            let inputs = [index, size, position].map(|input| self.registers.name(input)).join(", ");
            index = self.define(RegClass::B32, "mad.lo.s32", &inputs);
        }
        index
    }

    pub fn shared_address(&mut self, array: &str, index: VReg, stride: u32) -> Result<VReg, Error> {
        let index = self.expect(index, RegClass::B32)?;
        // An array that a function declares goes by `FUNCTION::NAME` where its own name is not unique.
        let start = self.define(RegClass::B32, "mov.u32", array.rsplit("::").next().unwrap_or(array));
        Ok(self.define(RegClass::B32, "mad.lo.s32", &format!("{index}, {stride}, {}", self.registers.name(start))))
    }

    pub fn load_shared(&mut self, class: RegClass, address: VReg, offset: u32) -> Result<VReg, Error> {
        let value = self.registers.add(class);
        self.load_shared_into(value, address, offset)?;
        Ok(value)
    }

    pub fn load_shared_into(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        let place = format!("[{}+{offset}]", self.expect(address, RegClass::B32)?);
        let name = self.registers.name(value);
        let line = match self.registers.class(value)? {
            RegClass::Pred => {
                let word = self.load_shared(RegClass::B32, address, offset)?;
                format!("setp.ne.b32 \t{name}, {}, 0;", self.registers.name(word))
            }
            RegClass::B128 => {
                let halves = self.halves();
                self.lines.push(format!("ld.volatile.shared.v2.b64 \t{halves}, {place};"));
                format!("mov.b128 \t{name}, {halves};")
            }
            class => format!("ld.volatile.shared.b{} \t{name}, {place};", bits(class)),
        };
        self.lines.push(line);
        Ok(())
    }

    pub fn store_shared(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        let place = format!("[{}+{offset}]", self.expect(address, RegClass::B32)?);
        let name = self.registers.name(value);
        let line = match self.registers.class(value)? {
            RegClass::Pred => {
                let word = self.define(RegClass::B32, "selp.b32", &format!("1, 0, {name}"));
                return self.store_shared(word, address, offset);
            }
            RegClass::B128 => {
                let halves = self.halves();
                self.lines.push(format!("mov.b128 \t{halves}, {name};"));
                format!("st.volatile.shared.v2.b64 \t{place}, {halves};")
            }
            class => format!("st.volatile.shared.b{} \t{place}, {name};", bits(class)),
        };
        self.lines.push(line);
        Ok(())
    }

    pub fn inline_ptx(&mut self, text: &str, outputs: &[RegClass], inputs: &[VReg]) -> Result<Vec<VReg>, Error> {
        for &input in inputs {
            self.registers.class(input)?;
        }
        let outputs: Vec<VReg> = outputs.iter().map(|&class| self.registers.add(class)).collect();
        let operands = [&outputs[..], inputs].concat();

        let mut unknown = None;
        let line = REFERENCE.replace_all(text, |reference: &Captures<'_>| {
            let Some(number) = reference.get(1).or(reference.get(2)) else { return "$".to_owned() };
            match number.as_str().parse().ok().and_then(|number: usize| operands.get(number)) {
                Some(&register) => self.registers.name(register),
                None => unknown.insert(reference[0].to_owned()).clone(),
            }
        });
        if let Some(reference) = unknown {
            return Err(Error::refused(format!("`{reference}` names no operand of `{text}`")));
        }
        self.lines.push(line.into_owned());
        Ok(outputs)
    }

    /// Returns a vector of two new 64-bit registers.
    fn halves(&mut self) -> String {
        let [low, high] = [self.registers.add(RegClass::B64), self.registers.add(RegClass::B64)];
        format!("{{{}, {}}}", self.registers.name(low), self.registers.name(high))
    }

    fn define(&mut self, class: RegClass, opcode: &str, inputs: &str) -> VReg {
        let register = self.registers.add(class);
        self.lines.push(format!("{opcode} \t{}, {inputs};", self.registers.name(register)));
        register
    }

    /// Returns the name of a register that has the `wanted` class.
    fn expect(&self, register: VReg, wanted: RegClass) -> Result<String, Error> {
        let (name, class) = (self.registers.name(register), self.registers.class(register)?);
        if class != wanted {
            return Err(Error::refused(format!("{name} is {} where {} is needed", class.name(), wanted.name())));
        }
        Ok(name)
    }
}

fn bits(class: RegClass) -> u32 {
    if class == RegClass::B16 { 16 } else { 32 * class.units() }
}
