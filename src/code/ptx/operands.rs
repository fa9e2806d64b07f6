//! Reads the operands of one instruction, and looks their names up.

use std::ops::Range;

use super::names::{Names, Symbol};
use crate::mir::VReg;
use crate::ptx::{self, Fault, Token, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// It is a register, a name or a number, or a pair such as `%r1|%p1`.
    Plain,
    /// It is in braces.
    Vector,
    /// It is in parentheses, as the arguments of a call are.
    List,
    /// It has brackets, as in `[%r1+4]` or `table[2]`.
    Address,
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub form: Form,
    /// These are positions in [`Operands::registers`] and in [`Operands::names`].
    pub registers: Range<usize>,
    pub names: Range<usize>,
    /// The sum of its integers.
    pub number: i64,
    /// How many numbers it has, of any kind, and how many sinks (`_`).
    pub literals: usize,
    /// Whether it is no more than a sum or a list of whole registers, names and integers.
    pub is_simple: bool,
    /// Whether it names a part of a register, as in `%r1.h0`.
    pub has_selector: bool,
    /// Whether a square bracket follows its first word, as in `table[2]`.
    pub is_indexed: bool,
}

/// A name that is not a register's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name<'a> {
    pub token: Token<'a>,
    /// This is `None` for a label, a special register, or anything that the module declares.
    pub symbol: Option<Symbol>,
    is_special: bool,
}

/// The operands of an instruction. One value serves a whole function, so that reading allocates nothing.
#[derive(Default)]
pub(super) struct Operands<'a> {
    pub list: Vec<Operand>,
    pub registers: Vec<VReg>,
    pub names: Vec<Name<'a>>,
    /// The closing mark and the offset of each bracket that is open.
    open: Vec<(u8, usize)>,
}

impl<'a> Operands<'a> {
    pub fn registers_of(&self, operand: &Operand) -> &[VReg] {
        &self.registers[operand.registers.clone()]
    }

    pub fn names_of(&self, operand: &Operand) -> &[Name<'a>] {
        &self.names[operand.names.clone()]
    }

    /// Returns the register, if the operand is one register and nothing else.
    pub fn register(&self, operand: &Operand) -> Option<VReg> {
        match self.registers_of(operand) {
            &[register] if operand.form == Form::Plain && operand.has_only_registers() => Some(register),
            _ => None,
        }
    }

    /// Replaces the operands by those in `tokens`.
    pub fn read(&mut self, mut tokens: Tokens<'a>, names: &Names<'_>) -> Result<(), Fault> {
        self.list.clear();
        self.registers.clear();
        self.names.clear();
        self.open.clear();

        if tokens.rest().is_empty() {
            return Ok(());
        }
        loop {
            let has_comma = match self.read_usual_register(&mut tokens, names) {
                Some(has_comma) => has_comma,
                None => self.read_operand(&mut tokens, names)?,
            };
            if !has_comma {
                break;
            }
        }
        match self.open.last() {
            Some(&(_, offset)) => Err(Fault::new(offset, "this bracket is never closed")),
            None => Ok(()),
        }
    }

    /// Reads an operand such as `%r12`, as most are, without the tokenizer. Returns whether a comma follows it.
    fn read_usual_register(&mut self, tokens: &mut Tokens<'a>, names: &Names<'_>) -> Option<bool> {
        let rest = tokens.rest();
        let (register, length) = names.usual_register(rest)?;
        let has_comma = match rest.get(length) {
            Some(b',') => true,
            Some(_) => return None,
            None => false,
        };
        tokens.skip(length + usize::from(has_comma));

        self.registers.push(register);
        let (registers, names) = (self.registers.len(), self.names.len());
        self.list.push(Operand::empty(Form::Plain, registers - 1..registers, names..names));
        Some(has_comma)
    }

    /// Reads any operand, and returns whether a comma follows it.
    fn read_operand(&mut self, tokens: &mut Tokens<'a>, names: &Names<'_>) -> Result<bool, Fault> {
        let Some(first) = tokens.next() else { return Err(Fault::new(tokens.offset(), "expected an operand")) };
        let form = match first.text {
            "," => return Err(Fault::new(first.offset, "expected an operand")),
            "{" => Form::Vector,
            "(" => Form::List,
            _ => Form::Plain,
        };
        let mut operand = Operand::empty(form, self.registers.len()..0, self.names.len()..0);

        let mut is_negative = false;
        let mut follows_value = false;
        let mut next = Some(first);
        while let Some(token) = next {
            let byte = token.text.as_bytes()[0];
            let is_value = byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'_' | b'$' | 0x80..);
            match byte {
                b',' if self.open.is_empty() => break,
                _ if is_value && follows_value => {
                    return Err(Fault::new(token.offset, "expected `,` or `;` before this"));
                }
                b'0'..=b'9' => operand.add_number(token.text, is_negative),
                _ if is_value => {
                    operand.is_simple &= !is_negative;
                    self.add_name(token, names, &mut operand);
                }
                b'{' | b'(' | b'[' => self.open_bracket(token, &mut operand),
                b'}' | b')' | b']' => self.close_bracket(token)?,
                b'.' => (operand.is_simple, operand.has_selector) = (false, true),
                b'+' | b',' | b'-' => {}
                _ => operand.is_simple = false,
            }
            operand.is_indexed |= byte == b'[' && token.offset != first.offset;
            is_negative = byte == b'-' && !is_negative;
            follows_value = is_value || matches!(byte, b'}' | b']');
            next = tokens.next();
        }

        operand.registers.end = self.registers.len();
        operand.names.end = self.names.len();
        self.list.push(operand);
        Ok(next.is_some())
    }

    fn open_bracket(&mut self, token: Token<'_>, operand: &mut Operand) {
        let closing = match token.text {
            "{" => b'}',
            "(" => b')',
            _ => b']',
        };
        if closing == b']' {
            // The index in `table[2]` counts elements, not bytes.
            operand.is_simple &= self.names.len() == operand.names.start;
            operand.form = Form::Address;
        }
        operand.is_simple &= self.open.is_empty();
        self.open.push((closing, token.offset));
    }

    fn close_bracket(&mut self, token: Token<'_>) -> Result<(), Fault> {
        match self.open.pop() {
            Some((closing, _)) if token.text.as_bytes() == [closing] => Ok(()),
            None if token.text == "}" => Err(Fault::new(token.offset, "expected `;` before this")),
            _ => Err(Fault::new(token.offset, format!("this `{}` closes nothing", token.text))),
        }
    }

    fn add_name(&mut self, token: Token<'a>, names: &Names<'_>, operand: &mut Operand) {
        if let Some((register, length)) = names.usual_register(token.text.as_bytes())
            && length == token.text.len()
        {
            self.registers.push(register);
            return;
        }
        let (name, selector) = match token.text.bytes().position(|byte| byte == b'.') {
            Some(dot) => token.text.split_at(dot),
            None => (token.text, ""),
        };
        match names.find(name) {
            Some(Symbol::Register { first, lanes }) => match lane(selector) {
                Some(lane) if lanes > 1 && lane < lanes => self.registers.push(VReg::new(first + lane)),
                _ => {
                    self.registers.extend((first..first + lanes).map(VReg::new));
                    operand.has_selector |= !selector.is_empty();
                    operand.is_simple &= selector.is_empty() && lanes == 1;
                }
            },
            None if matches!(name, "_" | "WARP_SZ") => {
                operand.literals += 1;
                operand.is_simple = false;
            }
            symbol => self.names.push(Name { token, symbol, is_special: symbol.is_none() && names.is_special(name) }),
        }
    }
}

impl Operand {
    fn empty(form: Form, registers: Range<usize>, names: Range<usize>) -> Self {
        Self { form, registers, names, number: 0, literals: 0, is_simple: true, has_selector: false, is_indexed: false }
    }

    pub fn has_only_registers(&self) -> bool {
        self.is_simple && self.literals == 0 && self.names.is_empty()
    }

    /// Returns the value, if the operand is one integer.
    pub fn integer(&self) -> Option<i64> {
        let is_number = self.form == Form::Plain && self.registers.is_empty() && self.names.is_empty();
        if is_number && self.is_simple { Some(self.number) } else { None }
    }

    fn add_number(&mut self, word: &str, is_negative: bool) {
        self.literals += 1;
        match ptx::integer(word) {
            Some(number) if is_negative => self.number = self.number.wrapping_sub(number as i64),
            Some(number) => self.number = self.number.wrapping_add(number as i64),
            None => self.is_simple = false,
        }
    }
}

impl<'a> Name<'a> {
    /// Returns the name without any selector, such as `%tid` for `%tid.x`.
    pub fn stem(&self) -> &'a str {
        self.token.text.split('.').next().unwrap_or_default()
    }

    /// Returns whether the name is spelled as those of special registers are, and nothing declares it.
    pub fn is_special(&self) -> bool {
        self.is_special
    }
}

fn lane(selector: &str) -> Option<usize> {
    match selector {
        ".x" | ".r" => Some(0),
        ".y" | ".g" => Some(1),
        ".z" | ".b" => Some(2),
        ".w" | ".a" => Some(3),
        _ => None,
    }
}
