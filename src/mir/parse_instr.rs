//! Parses one line of a function's body into an [`Instr`].
//!
//! The grammar is `[defs =] flag* OPCODE [operand, ...] [:: memory operands]`.

use arcstr::Substr;
use smallvec::SmallVec;

use super::ids::VReg;
use super::instr::Instr;
use super::operand::{OperandKind, RawOperand, Span, flag};
use super::parse_error::SyntaxError;

type Operands = SmallVec<[RawOperand; 16]>;

/// Register numbers index tables, so one wild number must not exhaust memory.
const MAX_REGISTER: u32 = 1 << 24;

#[rustfmt::skip]
const INSTRUCTION_FLAGS: &[&str] = &[
    "contract", "nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds", "nnan", "ninf", "nsz", "arcp",
    "afn", "reassoc", "nofpexcept", "nomerge", "unpredictable", "noconvergent", "frame-setup", "frame-destroy",
];

/// Returns the flags that a word in front of a register stands for, or `None` if it is no such word.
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
pub(super) fn parse(source: Substr, line_start: usize) -> Result<Instr, SyntaxError> {
    let mut cursor = Cursor { text: source.trim_ascii_end(), at: line_start };
    cursor.skip_spaces();
    let start = cursor.at;

    let mut operands = Operands::new();
    cursor.definitions(&mut operands)?;
    let opcode = cursor.opcode()?;
    cursor.inputs(&mut operands)?;
    let memory = cursor.memory_operands();

    if source[opcode.range()].starts_with("DBG_") {
        mark_as_debug(&mut operands)?;
    }
    let code = Span::new(start, source[..cursor.at].trim_ascii_end().len());
    Ok(Instr { code, opcode, memory, operands: operands.as_slice().into(), origin: None, source })
}

fn mark_as_debug(operands: &mut [RawOperand]) -> Result<(), SyntaxError> {
    for operand in operands {
        if operand.flags & flag::DEF != 0 {
            return Err(SyntaxError::at(operand.span.start as usize, "a debug instruction cannot define a register"));
        }
        operand.flags |= flag::DEBUG;
    }
    Ok(())
}

/// A position in an instruction's text. The methods that are named after a part of the grammar move past that part.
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

    /// Moves past `token` and the spaces after it if it comes next, and returns whether it did.
    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.at += token.len();
            self.skip_spaces();
        }
        found
    }

    fn peek_word(&self) -> &'a str {
        let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
        let length = self.rest().iter().take_while(is_in_word).count();
        self.text.get(self.at..self.at + length).unwrap_or("")
    }

    /// Reads the registers left of `=`, if there are any.
    fn definitions(&mut self, operands: &mut Operands) -> Result<(), SyntaxError> {
        let starts_with_register =
            matches!(self.peek(), Some(b'%' | b'$')) || register_flag(self.peek_word()).is_some();
        if !starts_with_register {
            return Ok(());
        }

        self.operand_list(operands)?;
        for operand in operands {
            if !matches!(operand.kind, OperandKind::Virtual(_) | OperandKind::Physical) {
                return Err(SyntaxError::at(operand.span.start as usize, "expected a register"));
            }
            operand.flags |= flag::DEF;
        }
        if !self.eat("=") {
            return Err(SyntaxError::at(self.at, "expected `=` after the defined registers"));
        }
        Ok(())
    }

    /// Reads the opcode, and skips the flags in front of it.
    fn opcode(&mut self) -> Result<Span, SyntaxError> {
        loop {
            let start = self.at;
            let word = self.peek_word();
            if !word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                return Err(SyntaxError::at(start, "expected an opcode"));
            }
            self.eat(word);

            // Most opcodes start with a capital, which saves the search of the list.
            let is_flag = word.as_bytes()[0].is_ascii_lowercase() && INSTRUCTION_FLAGS.contains(&word);
            if !is_flag {
                return Ok(Span::new(start, start + word.len()));
            }
        }
    }

    /// Reads the operands right of the opcode, if there are any.
    fn inputs(&mut self, operands: &mut Operands) -> Result<(), SyntaxError> {
        if !self.at_end_of_operands() {
            self.operand_list(operands)?;
        }
        if self.peek() == Some(b'=') {
            return Err(SyntaxError::at(self.at, "unexpected `=`"));
        }
        Ok(())
    }

    /// Takes the rest of the line if it starts with `::`.
    fn memory_operands(&mut self) -> Span {
        if !self.eat("::") {
            return Span::default();
        }
        let start = self.at;
        self.at = self.text.len();
        Span::new(start, self.at)
    }

    /// Returns whether a list of operands ends here. A `;` starts a comment, and a lone `{` opens a bundle.
    fn at_end_of_operands(&self) -> bool {
        matches!(self.rest(), [] | [b'=' | b';', ..] | [b':', b':', ..] | [b'{'])
    }

    fn operand_list(&mut self, operands: &mut Operands) -> Result<(), SyntaxError> {
        loop {
            operands.push(self.operand()?);
            if !self.eat(",") {
                return Ok(());
            }
        }
    }

    fn operand(&mut self) -> Result<RawOperand, SyntaxError> {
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
        let kind = classify(text, &mut flags).map_err(|fault| fault.shifted(start))?;
        Ok(RawOperand { kind, flags, span: Span::new(start, start + text.len()) })
    }

    /// Moves to the first separator that is outside brackets, strings and comments.
    fn skip_operand(&mut self) -> Result<(), SyntaxError> {
        let mut depth = 0_usize;
        let mut outermost_bracket = self.at;
        while let Some(byte) = self.peek() {
            match byte {
                b'"' => self.skip_to(b"\"", "string")?,
                b'/' if self.rest().starts_with(b"/*") => self.skip_to(b"*/", "comment")?,
                b'(' | b'<' => {
                    if depth == 0 {
                        outermost_bracket = self.at;
                    }
                    depth += 1;
                }
                b')' | b'>' if depth == 0 => return Err(SyntaxError::at(self.at, "this bracket closes nothing")),
                b')' | b'>' => depth -= 1,
                b',' if depth == 0 => break,
                b'=' | b';' | b':' | b'{' if depth == 0 && self.at_end_of_operands() => break,
                _ => {}
            }
            self.at += 1;
        }

        if depth > 0 {
            return Err(SyntaxError::at(outermost_bracket, "this bracket is never closed"));
        }
        Ok(())
    }

    /// Moves from the first byte of a string or a comment to the last byte of its `closer`.
    fn skip_to(&mut self, closer: &[u8], what: &str) -> Result<(), SyntaxError> {
        let Some(length) = self.rest()[1..].windows(closer.len()).position(|window| window == closer) else {
            return Err(SyntaxError::at(self.at, format!("this {what} is never closed")));
        };
        self.at += length + closer.len();
        Ok(())
    }
}

/// Splits the decimal number at the start of `text` from what follows.
pub(super) fn split_number(text: &str) -> Option<(u32, &str)> {
    let mut number = 0_u32;
    let mut length = 0;
    for digit in text.bytes().take_while(u8::is_ascii_digit) {
        number = number.checked_mul(10)?.checked_add(u32::from(digit - b'0'))?;
        length += 1;
    }
    if length == 0 { None } else { Some((number, &text[length..])) }
}

pub(super) fn register_number(number: u32) -> Result<VReg, SyntaxError> {
    if number < MAX_REGISTER {
        Ok(VReg::new(number as usize))
    } else {
        Err(SyntaxError::here(format!("register numbers must be below {MAX_REGISTER}")))
    }
}

/// Returns the kind of the operand `text`, and adds to `flags` what its spelling shows.
fn classify(text: &str, flags: &mut u8) -> Result<OperandKind, SyntaxError> {
    const NOT_REGISTERS: [&str; 7] =
        ["%stack.", "%fixed-stack.", "%const.", "%jump-table.", "%ir.", "%ir-block.", "%subreg."];
    match text.as_bytes() {
        [] => Err(SyntaxError::here("expected an operand")),
        [b'%', b'0'..=b'9', ..] => virtual_register(text, flags).map(OperandKind::Virtual),
        [b'%', b'b', b'b', b'.', ..] => {
            let (number, _) =
                split_number(&text["%bb.".len()..]).ok_or_else(|| SyntaxError::here("expected a block number"))?;
            Ok(OperandKind::Block(number))
        }
        [b'%', ..] if NOT_REGISTERS.iter().any(|prefix| text.starts_with(prefix)) => Ok(OperandKind::Other),
        [b'%', ..] => Err(SyntaxError::here("expected a numbered register, as llc prints them")),
        [b'$', ..] => Ok(OperandKind::Physical),
        [b'@', ..] => Ok(OperandKind::Global),
        [b'&', ..] => Ok(OperandKind::Symbol),
        [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
            let length = 1 + text[1..].bytes().take_while(u8::is_ascii_digit).count();
            let rest = text[length..].trim_ascii_start();
            if !rest.is_empty() && !rest.starts_with("/*") {
                return Err(SyntaxError::here("expected `,` after the number"));
            }
            Ok(OperandKind::Immediate)
        }
        _ => Ok(OperandKind::Other),
    }
}

/// Reads `%7`, which a sub-register (`.sub0`), a class (`:b32`) and a note in parentheses may follow.
fn virtual_register(text: &str, flags: &mut u8) -> Result<VReg, SyntaxError> {
    // A number that overflows is reported below, like any other that is too large.
    let (number, rest) = split_number(&text[1..]).unwrap_or((u32::MAX, ""));
    match rest.as_bytes() {
        [b'.', ..] => *flags |= flag::SUBREGISTER,
        [] | [b':' | b'(', ..] => {}
        _ => return Err(SyntaxError::here(format!("expected `,` after `%{number}`"))),
    }

    let mut before_note = rest.bytes().take_while(|&byte| byte != b'(');
    if before_note.any(|byte| byte == b' ') {
        return Err(SyntaxError::here(format!("expected `,` or `=` after `%{number}`")));
    }
    register_number(number)
}
