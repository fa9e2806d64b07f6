//! Making new instructions, and edited copies of old ones.
//!
//! An edit changes the text and parses it again, so the text and the operands agree.

use arcstr::Substr;

use super::instr::Instr;
use super::operand::Operand;
use super::parse_instr;

/// These operands must come last, after any labels.
const TRAILERS: [&str; 5] = ["debug-location ", "debug-instr-number ", "pcsections ", "mmra ", "cfi-type "];

impl Instr {
    /// Parses a line that regroom itself put together.
    pub(crate) fn build(code: &str) -> Self {
        let source = Substr::from(format!("    {code}\n"));
        parse_instr::parse(source, 0).unwrap_or_else(|fault| panic!("built `{code}`: {}", fault.message))
    }

    /// Returns a copy that counts as inserted.
    pub(crate) fn duplicate(&self) -> Self {
        Self::build(self.text())
    }

    /// Returns the same instruction with `replace` applied to each operand that it has an answer for.
    pub(crate) fn with_operands(&self, replace: impl Fn(Operand<'_>) -> Option<String>) -> Self {
        let mut code = String::new();
        let mut copied = self.code.start as usize;
        for operand in self.operands() {
            if let Some(text) = replace(operand) {
                let range = operand.raw.span.range();
                code += &self.source[copied..range.start];
                code += &text;
                copied = range.end;
            }
        }
        code += &self.source[copied..self.code.end as usize];
        Self { origin: self.origin, ..Self::build(&code) }
    }

    /// Returns the same instruction without the marks `killed` and `dead`.
    pub(super) fn without_last_use_marks(&self) -> Self {
        let mut code = String::new();
        let mut copied = self.code.start as usize;
        for operand in self.operands() {
            // The marks stand in front of their operand.
            let range = operand.raw.span.range();
            code += &self.source[copied..range.start].replace("killed ", "").replace("dead ", "");
            code += operand.text();
            copied = range.end;
        }
        code += &self.source[copied..self.code.end as usize];
        Self { origin: self.origin, ..Self::build(&code) }
    }

    /// Returns the same instruction, whose assembly llc will put between these two labels.
    pub(crate) fn between_labels(&self, before: &str, after: &str) -> Self {
        let labels = format!("pre-instr-symbol <mcsymbol {before}>, post-instr-symbol <mcsymbol {after}>");

        let is_trailer = |operand: &Operand<'_>| TRAILERS.iter().any(|trailer| operand.text().starts_with(trailer));
        let inputs = self.operands().filter(|&operand| self.follows_opcode(operand));
        let last_input = inputs.take_while(|operand| !is_trailer(operand)).last();
        let end = last_input.map_or(self.opcode.end, |operand| operand.raw.span.end);
        let (head, tail) = self.text().split_at((end - self.code.start) as usize);

        // The labels are operands, so a comma must part them from any operand next to them.
        let code = if last_input.is_some() {
            format!("{head}, {labels}{tail}")
        } else if tail.is_empty() || tail.trim_start().starts_with("::") {
            format!("{head} {labels}{tail}")
        } else {
            format!("{head} {labels},{tail}")
        };
        Self::build(&code)
    }
}
