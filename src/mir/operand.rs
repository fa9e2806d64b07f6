//! One operand of a machine instruction.

use std::borrow::Cow;
use std::ops::Range;

use super::ids::VReg;
use super::quoting::split_name;

/// A byte range of an instruction's text.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The kind of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperandKind {
    /// A virtual register, such as `%7`.
    Virtual(VReg),
    /// A physical register, such as `$vrframe64` or `$noreg`.
    Physical,
    /// An integer; see [`Operand::immediate`].
    Immediate,
    /// A block, such as `%bb.3`, by the number that the block has in the text.
    Block(u32),
    /// A global, such as `@name`; see [`Operand::name`].
    Global,
    /// A symbol, such as `&name`, or the text of inline assembly; see [`Operand::name`].
    Symbol,
    /// Anything else: a float, metadata, a frame index, a jump table, `debug-location !7`.
    Other,
}

/// The bits of [`RawOperand::flags`].
pub(super) mod flag {
    pub const DEF: u8 = 1;
    pub const IMPLICIT: u8 = 2;
    pub const UNDEF: u8 = 4;
    pub const DEBUG: u8 = 8;
    pub const SUBREGISTER: u8 = 16;
    pub const EARLY_CLOBBER: u8 = 32;
    pub const RENAMABLE: u8 = 64;
}

/// An operand as an instruction stores it.
#[derive(Clone, Copy, Debug)]
pub(super) struct RawOperand {
    pub kind: OperandKind,
    pub flags: u8,
    /// The place of its text, which leaves out the flag words in front.
    pub span: Span,
}

/// One operand of an [`Instr`](crate::mir::Instr).
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    pub(super) raw: &'a RawOperand,
    /// The text of the whole instruction.
    pub(super) source: &'a str,
}

impl<'a> Operand<'a> {
    /// Returns its kind.
    pub fn kind(self) -> OperandKind {
        self.raw.kind
    }

    /// Returns its text, without flags such as `killed`.
    pub fn text(self) -> &'a str {
        &self.source[self.raw.span.range()]
    }

    /// Returns the virtual register, if it is one.
    pub fn register(self) -> Option<VReg> {
        match self.raw.kind {
            OperandKind::Virtual(register) => Some(register),
            _ => None,
        }
    }

    /// Returns the integer, if it is one.
    pub fn immediate(self) -> Option<i64> {
        if self.raw.kind != OperandKind::Immediate {
            return None;
        }
        // A comment may follow the number.
        let number = self.text().split(' ').next()?;
        number.parse().ok()
    }

    /// Returns the unquoted name of a global or a symbol.
    pub fn name(self) -> Option<Cow<'a, str>> {
        if !matches!(self.raw.kind, OperandKind::Global | OperandKind::Symbol) {
            return None;
        }
        let (name, _) = split_name(&self.text()[1..]);
        Some(name)
    }

    /// Returns whether the instruction writes this register, on either side of the opcode.
    pub fn is_def(self) -> bool {
        self.has(flag::DEF)
    }

    /// Returns whether it is marked `implicit` or `implicit-def`.
    pub fn is_implicit(self) -> bool {
        self.has(flag::IMPLICIT)
    }

    /// Returns whether it is marked `undef`: named, but its value does not matter.
    pub fn is_undef(self) -> bool {
        self.has(flag::UNDEF)
    }

    pub(crate) fn is_subregister(self) -> bool {
        self.has(flag::SUBREGISTER)
    }

    pub(crate) fn is_early_clobber(self) -> bool {
        self.has(flag::EARLY_CLOBBER)
    }

    /// Returns whether the register allocator chose it.
    pub(crate) fn is_renamable(self) -> bool {
        self.has(flag::RENAMABLE)
    }

    /// Returns the `8` of `@name + 8`.
    pub(crate) fn symbol_offset(self) -> i64 {
        let (_, offset) = split_name(&self.text()[1..]);
        offset.replace(' ', "").parse().unwrap_or(0)
    }

    fn has(self, flags: u8) -> bool {
        self.raw.flags & flags != 0
    }

    /// Returns whether the value is needed. Writing part of a register keeps the rest, so that counts as a read.
    pub(super) fn reads(self) -> bool {
        !self.has(flag::UNDEF | flag::DEBUG) && (!self.is_def() || self.has(flag::SUBREGISTER))
    }
}
