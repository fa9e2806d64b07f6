//! An instruction is `[@[!]predicate] opcode [operand, ...]`. This file takes one apart.
//!
//! [`Parts`] borrows from the source and knows where each part lies. [`Instruction`] is an owned copy of it in one
//! spelling, which is easier to match on and to build.

use std::fmt;

use super::reader::{Kind, Statement, statements};
use super::token::{Span, Token, Tokens};

/// A guard makes an instruction run only where its predicate holds, or only where it does not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard<'a> {
    pub predicate: Token<'a>,
    pub is_negated: bool,
}

/// The parts of one instruction, each with its place in the source.
#[derive(Clone, Debug)]
pub(crate) struct Parts<'a> {
    pub guard: Option<Guard<'a>>,
    /// The opcode includes its qualifiers, each of which may have a space before it.
    pub opcode: Span<'a>,
    pub operands: Operands<'a>,
}

impl<'a> Parts<'a> {
    /// Returns `None` if the statement is not an instruction, or has no opcode.
    pub fn of(statement: Statement<'a>) -> Option<Self> {
        if statement.kind != Kind::Instruction {
            return None;
        }
        let (mut tokens, mut first) = (statement.content.tokens(), statement.first);
        Tokens::skip(&mut tokens, first.text.len());

        let mut guard = None;
        if first.text == "@" {
            let is_negated = tokens.next_if_starts(b'!').is_some();
            guard = Some(Guard { predicate: tokens.next()?, is_negated });
            first = tokens.next()?;
        }

        while tokens.next_if_starts(b'.').is_some() {}
        let opcode = tokens.span(first.offset..tokens.offset());

        Some(Self { guard, opcode, operands: Operands { tokens } })
    }

    /// Returns the opcode without its qualifiers, such as `ld` for `ld.shared.b32`.
    pub fn mnemonic(&self) -> &'a str {
        let first = self.opcode.words().next().unwrap_or_default();
        first.split('.').next().unwrap_or_default()
    }
}

/// An iterator over operands. It splits them at the commas outside brackets, and only when it is asked for them.
#[derive(Clone, Debug)]
pub(crate) struct Operands<'a> {
    pub tokens: Tokens<'a>,
}

impl<'a> Iterator for Operands<'a> {
    type Item = Span<'a>;

    fn next(&mut self) -> Option<Span<'a>> {
        let start = self.tokens.peek()?.offset;
        let mut end = start;
        let mut depth = 0_usize;
        for token in self.tokens.by_ref() {
            match token.text {
                "," if depth == 0 => break,
                "{" | "[" | "(" => depth += 1,
                "}" | "]" | ")" => depth = depth.saturating_sub(1),
                _ => {}
            }
            end = token.end();
        }
        Some(self.tokens.span(start..end))
    }
}

/// Returns the parts of each instruction in `code`.
pub(super) fn instructions_in(code: Span<'_>) -> impl Iterator<Item = Parts<'_>> {
    statements(code).filter_map(Parts::of)
}

/// An owned instruction. It displays without its semicolon.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Instruction {
    /// The guard is `@%p1 ` or `@!%p1 `, with the space, or it is empty.
    pub guard: String,
    pub opcode: String,
    /// Operands are read without their spaces, as in `%r1`, `[a+4]` and `{%r1,%r2}`.
    pub operands: Vec<String>,
}

impl Instruction {
    pub(super) fn unguarded(opcode: &str, operands: &[&str]) -> Self {
        let operands = operands.iter().map(|&operand| operand.to_owned()).collect();
        Self { guard: String::new(), opcode: opcode.to_owned(), operands }
    }
}

impl From<Parts<'_>> for Instruction {
    fn from(parts: Parts<'_>) -> Self {
        let guard = match parts.guard {
            Some(Guard { predicate, is_negated: false }) => format!("@{} ", predicate.text),
            Some(Guard { predicate, is_negated: true }) => format!("@!{} ", predicate.text),
            None => String::new(),
        };
        Self { guard, opcode: parts.opcode.compact(), operands: parts.operands.map(Span::compact).collect() }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} {}", self.guard, self.opcode, self.operands.join(", "))
    }
}

/// Returns the instructions in a piece of inline assembly, whose braces need not match.
pub(crate) fn instructions(text: &str) -> Vec<Instruction> {
    instructions_in(Span::whole(text)).map(Instruction::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_know_where_they_lie() {
        let code = "L: @!%p1 ld.volatile .shared.v2.b32 { a, b }, [c + 4] /* , */ ;";
        let parts = instructions_in(Span::whole(code)).next().unwrap();
        assert_eq!(parts.mnemonic(), "ld");
        assert_eq!(&code[parts.guard.unwrap().predicate.range()], "%p1");
        assert_eq!(&code[parts.opcode.range()], "ld.volatile .shared.v2.b32");
        assert_eq!(parts.operands.map(|operand| &code[operand.range()]).collect::<Vec<_>>(), ["{ a, b }", "[c + 4]"]);
    }

    #[test]
    fn copies_have_one_spelling() {
        let found = instructions("} @ ! p st .b32 [a + 4], 1; { .reg .b32 t; call (r), f, (a, b); ret; @p;");
        let printed: Vec<String> = found.iter().map(Instruction::to_string).collect();
        assert_eq!(printed, ["@!p st.b32 [a+4], 1", "call (r), f, (a,b)", "ret "]);
    }
}
