//! One line of a function's body to an [`Instr`].
//!
//! The grammar is `[defs =] flag* OPCODE [operand, ...] [:: memory operands]`.

use smallvec::SmallVec;

use super::instr::{RawOperand, Span, flag};
use super::parse_error::Fault;
use super::{Instr, OperandKind, Text, VReg};

/// Register numbers index tables, so one wild number must not exhaust memory.
const MAX_REGISTER: u32 = 1 << 24;

#[rustfmt::skip]
const INSTRUCTION_FLAGS: &[&str] = &[
    "contract", "nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds", "nnan", "ninf", "nsz", "arcp",
    "afn", "reassoc", "nofpexcept", "nomerge", "unpredictable", "noconvergent", "frame-setup", "frame-destroy",
];

fn register_flag(word: &str) -> Option<u8> {
    Some(match word {
        "def" => flag::DEF,
        "implicit" => flag::IMPLICIT,
        "implicit-def" => flag::IMPLICIT | flag::DEF,
        "undef" => flag::UNDEF,
        "debug-use" => flag::DEBUG,
        "early-clobber" => flag::EARLY_CLOBBER,
        "renamable" => flag::RENAMABLE,
        "dead" | "killed" | "internal" => 0,
        _ => return None,
    })
}

/// Parses the line of `source` that begins at byte `line_start`; what comes before is comments and blank lines.
pub(super) fn parse(source: Text, line_start: usize) -> Result<Instr, Fault> {
    let mut cursor = Cursor { text: source.trim_ascii_end(), at: line_start };
    cursor.skip_spaces();
    let start = cursor.at;
    let mut operands = SmallVec::<[RawOperand; 16]>::new();

    if matches!(cursor.peek(), Some(b'%' | b'$')) || register_flag(cursor.peek_word()).is_some() {
        cursor.operand_list(&mut operands)?;
        for operand in &mut operands {
            if !matches!(operand.kind, OperandKind::Virtual(_) | OperandKind::Physical) {
                return Err(Fault::at(operand.span.start as usize, "expected a register"));
            }
            operand.flags |= flag::DEF;
        }
        if !cursor.eat("=") {
            return Err(Fault::at(cursor.at, "expected `=` after the defined registers"));
        }
    }

    let opcode = cursor.opcode()?;
    if !cursor.at_end_of_operands() {
        cursor.operand_list(&mut operands)?;
    }
    if cursor.peek() == Some(b'=') {
        return Err(Fault::at(cursor.at, "unexpected `=`"));
    }
    let mut memory = Span::default();
    if cursor.eat("::") {
        memory = span(cursor.at, cursor.text.len());
        cursor.at = cursor.text.len();
    }
    if source[opcode.range()].starts_with("DBG_") {
        if let Some(result) = operands.iter().find(|operand| operand.flags & flag::DEF != 0) {
            return Err(Fault::at(result.span.start as usize, "a debug instruction cannot define a register"));
        }
        operands.iter_mut().for_each(|operand| operand.flags |= flag::DEBUG);
    }
    let code = span(start, source[..cursor.at].trim_ascii_end().len());
    Ok(Instr { code, opcode, memory, operands: operands.as_slice().into(), origin: None, source })
}

fn span(start: usize, end: usize) -> Span {
    Span { start: start as u32, end: end as u32 }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn skip_spaces(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t')) {
            self.at += 1;
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.at += token.len();
            self.skip_spaces();
        }
        found
    }

    fn peek_word(&self) -> &'a str {
        let length =
            self.rest().iter().take_while(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'.')).count();
        self.text.get(self.at..self.at + length).unwrap_or("")
    }

    fn opcode(&mut self) -> Result<Span, Fault> {
        loop {
            let (start, word) = (self.at, self.peek_word());
            if !word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                return Err(Fault::at(start, "expected an opcode"));
            }
            self.eat(word);
            if !word.as_bytes()[0].is_ascii_lowercase() || !INSTRUCTION_FLAGS.contains(&word) {
                return Ok(span(start, start + word.len()));
            }
        }
    }

    /// A lone `{` opens a bundle.
    fn at_end_of_operands(&self) -> bool {
        matches!(self.rest(), [] | [b'=' | b';', ..] | [b':', b':', ..] | [b'{'])
    }

    fn operand_list(&mut self, operands: &mut SmallVec<[RawOperand; 16]>) -> Result<(), Fault> {
        loop {
            operands.push(self.operand()?);
            if !self.eat(",") {
                return Ok(());
            }
        }
    }

    fn operand(&mut self) -> Result<RawOperand, Fault> {
        let mut flags = 0;
        while self.peek().is_some_and(|byte| byte.is_ascii_lowercase()) {
            let word = self.peek_word();
            let Some(flag) = register_flag(word) else { break };
            flags |= flag;
            self.eat(word);
        }
        let start = self.at;
        self.skip_operand()?;
        let text = self.text[start..self.at].trim_ascii_end();
        let kind = classify(text, &mut flags).map_err(|message| Fault::at(start, message))?;
        Ok(RawOperand { kind, flags, span: span(start, start + text.len()) })
    }

    /// Moves to the first separator that is outside brackets, strings and comments.
    fn skip_operand(&mut self) -> Result<(), Fault> {
        let (mut depth, mut opened) = (0_usize, self.at);
        while let Some(byte) = self.peek() {
            match byte {
                b'"' => self.skip_to(b"\"", "string")?,
                b'/' if self.rest().starts_with(b"/*") => self.skip_to(b"*/", "comment")?,
                b'(' | b'<' => {
                    opened = if depth == 0 { self.at } else { opened };
                    depth += 1;
                }
                b')' | b'>' => {
                    depth = depth.checked_sub(1).ok_or_else(|| Fault::at(self.at, "this bracket closes nothing"))?;
                }
                b',' if depth == 0 => break,
                b'=' | b';' | b':' | b'{' if depth == 0 && self.at_end_of_operands() => break,
                _ => {}
            }
            self.at += 1;
        }
        if depth == 0 { Ok(()) } else { Err(Fault::at(opened, "this bracket is never closed")) }
    }

    /// Stops on the last byte of `closer`.
    fn skip_to(&mut self, closer: &[u8], what: &str) -> Result<(), Fault> {
        let length = self.rest()[1..].windows(closer.len()).position(|window| window == closer);
        self.at += length.ok_or_else(|| Fault::at(self.at, format!("this {what} is never closed")))? + closer.len();
        Ok(())
    }
}

/// Splits the decimal number at the start of `text` from what follows.
pub(super) fn split_number(text: &str) -> Option<(u32, &str)> {
    let (mut number, mut length) = (0_u32, 0);
    for digit in text.bytes().take_while(u8::is_ascii_digit) {
        (number, length) = (number.checked_mul(10)?.checked_add((digit - b'0').into())?, length + 1);
    }
    (length > 0).then(|| (number, &text[length..]))
}

pub(super) fn register_number(number: u32) -> Result<VReg, String> {
    if number < MAX_REGISTER {
        Ok(VReg::new(number as usize))
    } else {
        Err(format!("register numbers must be below {MAX_REGISTER}"))
    }
}

fn classify(text: &str, flags: &mut u8) -> Result<OperandKind, String> {
    const NOT_REGISTERS: [&str; 7] =
        ["%stack.", "%fixed-stack.", "%const.", "%jump-table.", "%ir.", "%ir-block.", "%subreg."];
    Ok(match text.as_bytes() {
        [] => return Err("expected an operand".into()),
        [b'%', b'0'..=b'9', ..] => {
            let (number, rest) = split_number(&text[1..]).unwrap_or((u32::MAX, ""));
            match rest.as_bytes() {
                [b'.', ..] => *flags |= flag::SUBREGISTER,
                [] | [b':' | b'(', ..] => {}
                _ => return Err(format!("expected `,` after `%{number}`")),
            }
            if rest.bytes().take_while(|&byte| byte != b'(').any(|byte| byte == b' ') {
                return Err(format!("expected `,` or `=` after `%{number}`"));
            }
            OperandKind::Virtual(register_number(number)?)
        }
        [b'%', b'b', b'b', b'.', ..] => {
            OperandKind::Block(split_number(&text[4..]).ok_or("expected a block number")?.0)
        }
        [b'%', ..] if NOT_REGISTERS.iter().any(|prefix| text.starts_with(prefix)) => OperandKind::Other,
        [b'%', ..] => return Err("expected a numbered register, as llc prints them".into()),
        [b'$', ..] => OperandKind::Physical,
        [b'@', ..] => OperandKind::Global,
        [b'&', ..] => OperandKind::Symbol,
        [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
            let rest = text[1 + text[1..].bytes().take_while(u8::is_ascii_digit).count()..].trim_ascii_start();
            if !rest.is_empty() && !rest.starts_with("/*") {
                return Err("expected `,` after the number".into());
            }
            OperandKind::Immediate
        }
        _ => OperandKind::Other,
    })
}
