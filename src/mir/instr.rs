//! One machine instruction, and the questions that can be asked of it.

use std::borrow::Cow;
use std::fmt;

use arcstr::Substr;

use super::ids::VReg;
use super::operand::{Operand, OperandKind, RawOperand, Span};

/// One machine instruction. It displays as its line of MIR.
#[derive(Clone, Debug)]
pub struct Instr {
    /// The whole line, with its indentation, its line end and the comment lines above it.
    pub(super) source: Substr,
    /// The place of the instruction itself in `source`.
    pub(super) code: Span,
    pub(super) opcode: Span,
    /// The place of the text after `::`.
    pub(super) memory: Span,
    pub(super) operands: Box<[RawOperand]>,
    /// Its position in the function as parsed, or `None` if a pass inserted it.
    pub(super) origin: Option<u32>,
}

impl Instr {
    /// Returns the opcode, such as `ADD32rr`.
    pub fn opcode(&self) -> &str {
        &self.source[self.opcode.range()]
    }

    /// Returns all operands in order, beginning with the definitions left of `=`.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = Operand<'_>> + ExactSizeIterator + Clone {
        self.operands.iter().map(|raw| Operand { raw, source: &self.source })
    }

    /// Returns the virtual registers that it writes.
    pub fn defs(&self) -> impl Iterator<Item = VReg> + '_ {
        self.operands().filter(|operand| operand.is_def()).filter_map(Operand::register)
    }

    /// Returns the virtual registers whose values it needs. `undef` operands and debug instructions need none.
    pub fn uses(&self) -> impl Iterator<Item = VReg> + '_ {
        self.operands().filter(|operand| operand.reads()).filter_map(Operand::register)
    }

    /// Returns whether it only carries debug information.
    pub fn is_debug(&self) -> bool {
        self.opcode().starts_with("DBG_")
    }

    /// Returns whether it is a `PHI`.
    pub fn is_phi(&self) -> bool {
        self.opcode() == "PHI"
    }

    /// Returns the text of inline assembly, with `$0` for its operands.
    pub fn inline_asm(&self) -> Option<Cow<'_, str>> {
        if !self.opcode().starts_with("INLINEASM") {
            return None;
        }
        self.operand(0)?.name()
    }

    pub(crate) fn operand(&self, index: usize) -> Option<Operand<'_>> {
        self.operands.get(index).map(|raw| Operand { raw, source: &self.source })
    }

    /// Returns the text after `::`, which describes its memory accesses, as in `(load (s32) from %ir.p, addrspace 1)`.
    ///
    /// It is empty if llc recorded none, as for inline assembly and calls, which may access memory all the same.
    pub fn memory_operands(&self) -> &str {
        &self.source[self.memory.range()]
    }

    /// Returns its last operand if that is a location, such as `debug-location !7`.
    pub(crate) fn debug_location(&self) -> Option<&str> {
        let last = self.operands().next_back()?.text();
        last.starts_with("debug-location ").then_some(last)
    }

    /// Returns a PHI's inputs, each with the number of the block that it comes from.
    pub(crate) fn phi_inputs(&self) -> impl Iterator<Item = (VReg, u32)> + '_ {
        let neighbours = self.operands().zip(self.operands().skip(1));
        neighbours.filter_map(|(value, block)| match (value.kind(), block.kind()) {
            (OperandKind::Virtual(register), OperandKind::Block(number)) if value.reads() => Some((register, number)),
            _ => None,
        })
    }

    /// Returns its position in the function as parsed, or `None` if a pass inserted it.
    pub(crate) fn origin(&self) -> Option<u32> {
        self.origin
    }

    /// Returns its text, without indentation or comments.
    pub(crate) fn text(&self) -> &str {
        &self.source[self.code.range()]
    }

    /// Returns the same as [`Self::text`], as a handle that shares the memory of the source.
    pub(crate) fn shared_text(&self) -> Substr {
        self.source.substr(self.code.range())
    }

    /// Returns a short form for people, without implicit operands, register masks, the location and memory operands.
    pub(crate) fn brief(&self) -> String {
        let mut results = Vec::new();
        let mut inputs = Vec::new();
        for operand in self.operands() {
            let text = operand.text();
            if operand.is_implicit() || text.starts_with("CustomRegMask") || text.starts_with("debug-location") {
                continue;
            }
            if self.follows_opcode(operand) {
                inputs.push(text);
            } else {
                results.push(text);
            }
        }

        let equals = if results.is_empty() { "" } else { " = " };
        let brief = format!("{}{equals}{} {}", results.join(", "), self.opcode(), inputs.join(", "));
        brief.trim_end().to_owned()
    }

    pub(super) fn follows_opcode(&self, operand: Operand<'_>) -> bool {
        operand.raw.span.start > self.opcode.start
    }
}

impl fmt::Display for Instr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
