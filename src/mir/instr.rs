//! One machine instruction and its operands.

use std::borrow::Cow;
use std::fmt;

use super::quoting::split_name;
use super::{Text, VReg};

/// A byte range of an instruction's text.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperandKind {
    /// `%7`.
    Virtual(VReg),
    /// `$vrframe64`, `$noreg`.
    Physical,
    /// An integer; see [`Operand::immediate`].
    Immediate,
    /// `%bb.3`, by the number that the block has in the text.
    Block(u32),
    /// `@name`; see [`Operand::name`].
    Global,
    /// `&name`, which is also how inline assembly's text is written; see [`Operand::name`].
    Symbol,
    /// Anything else: a float, metadata, a frame index, a jump table, `debug-location !7`.
    Other,
}

pub(super) mod flag {
    pub const DEF: u8 = 1;
    pub const IMPLICIT: u8 = 2;
    pub const UNDEF: u8 = 4;
    pub const DEBUG: u8 = 8;
    pub const SUBREGISTER: u8 = 16;
    pub const EARLY_CLOBBER: u8 = 32;
    pub const RENAMABLE: u8 = 64;
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RawOperand {
    pub kind: OperandKind,
    pub flags: u8,
    /// Without the flag words in front.
    pub span: Span,
}

/// One operand of an [`Instr`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    raw: &'a RawOperand,
    source: &'a str,
}

impl<'a> Operand<'a> {
    /// What it is.
    pub fn kind(self) -> OperandKind {
        self.raw.kind
    }

    /// Its text, without flags such as `killed`.
    pub fn text(self) -> &'a str {
        &self.source[self.raw.span.range()]
    }

    /// The virtual register, if it is one.
    pub fn register(self) -> Option<VReg> {
        match self.raw.kind {
            OperandKind::Virtual(register) => Some(register),
            _ => None,
        }
    }

    /// The integer, if it is one.
    pub fn immediate(self) -> Option<i64> {
        (self.raw.kind == OperandKind::Immediate).then(|| self.text().split(' ').next()?.parse().ok())?
    }

    /// The unquoted name of a global or a symbol.
    pub fn name(self) -> Option<Cow<'a, str>> {
        matches!(self.raw.kind, OperandKind::Global | OperandKind::Symbol).then(|| split_name(&self.text()[1..]).0)
    }

    /// Whether the instruction writes this register, on either side of the opcode.
    pub fn is_def(self) -> bool {
        self.has(flag::DEF)
    }

    /// Whether it is marked `implicit` or `implicit-def`.
    pub fn is_implicit(self) -> bool {
        self.has(flag::IMPLICIT)
    }

    /// Whether it is marked `undef`: named, but its value does not matter.
    pub fn is_undef(self) -> bool {
        self.has(flag::UNDEF)
    }

    pub(crate) fn is_subregister(self) -> bool {
        self.has(flag::SUBREGISTER)
    }

    pub(crate) fn is_early_clobber(self) -> bool {
        self.has(flag::EARLY_CLOBBER)
    }

    /// Whether the register allocator chose it.
    pub(crate) fn is_renamable(self) -> bool {
        self.has(flag::RENAMABLE)
    }

    /// The `8` of `@name + 8`.
    pub(crate) fn symbol_offset(self) -> i64 {
        split_name(&self.text()[1..]).1.replace(' ', "").parse().unwrap_or(0)
    }

    fn has(self, flags: u8) -> bool {
        self.raw.flags & flags != 0
    }

    /// Writing part of a register keeps the rest, so it reads the register too.
    fn reads(self) -> bool {
        !self.has(flag::UNDEF | flag::DEBUG) && (!self.is_def() || self.has(flag::SUBREGISTER))
    }
}

/// One machine instruction. It displays as its line of MIR.
#[derive(Clone, Debug)]
pub struct Instr {
    /// Comment lines above, indentation and the line end included.
    pub(super) source: Text,
    pub(super) code: Span,
    pub(super) opcode: Span,
    pub(super) memory: Span,
    pub(super) operands: Box<[RawOperand]>,
    /// Its position in the function as parsed; `None` if a pass inserted it.
    pub(super) origin: Option<u32>,
}

impl Instr {
    /// The opcode, such as `ADD32rr`.
    pub fn opcode(&self) -> &str {
        &self.source[self.opcode.range()]
    }

    /// All operands in order, beginning with the definitions left of `=`.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = Operand<'_>> + ExactSizeIterator + Clone {
        self.operands.iter().map(|raw| Operand { raw, source: &self.source })
    }

    /// The virtual registers that it writes.
    pub fn defs(&self) -> impl Iterator<Item = VReg> + '_ {
        self.operands().filter(|operand| operand.is_def()).filter_map(Operand::register)
    }

    /// The virtual registers whose values it needs. `undef` operands and debug instructions need none.
    pub fn uses(&self) -> impl Iterator<Item = VReg> + '_ {
        self.operands().filter(|operand| operand.reads()).filter_map(Operand::register)
    }

    /// Whether it only carries debug information.
    pub fn is_debug(&self) -> bool {
        self.opcode().starts_with("DBG_")
    }

    /// Whether it is a `PHI`.
    pub fn is_phi(&self) -> bool {
        self.opcode() == "PHI"
    }

    /// The text of inline assembly, with `$0` for its operands.
    pub fn inline_asm(&self) -> Option<Cow<'_, str>> {
        self.opcode().starts_with("INLINEASM").then(|| self.operand(0)?.name())?
    }

    pub(crate) fn operand(&self, index: usize) -> Option<Operand<'_>> {
        self.operands.get(index).map(|raw| Operand { raw, source: &self.source })
    }

    /// The text after `::`, which describes its memory accesses.
    pub(crate) fn memory_operands(&self) -> &str {
        &self.source[self.memory.range()]
    }

    /// `debug-location !7`, if it has one.
    pub(crate) fn debug_location(&self) -> Option<&str> {
        self.operands().next_back().map(Operand::text).filter(|text| text.starts_with("debug-location "))
    }

    /// A PHI's inputs, each with the number of the block that it comes from.
    pub(crate) fn phi_inputs(&self) -> impl Iterator<Item = (VReg, u32)> + '_ {
        self.operands().zip(self.operands().skip(1)).filter_map(|(value, block)| match (value.kind(), block.kind()) {
            (OperandKind::Virtual(register), OperandKind::Block(number)) if value.reads() => Some((register, number)),
            _ => None,
        })
    }

    pub(crate) fn origin(&self) -> Option<u32> {
        self.origin
    }

    pub(crate) fn text(&self) -> &str {
        &self.source[self.code.range()]
    }

    /// For readers: without implicit operands, register masks, the location and the memory operands.
    pub(crate) fn brief(&self) -> String {
        let is_noise = |operand: &Operand<'_>| {
            let is_mask = operand.text().starts_with("CustomRegMask");
            operand.is_implicit() || is_mask || operand.text().starts_with("debug-location")
        };
        let mut spans: Vec<_> =
            self.operands().filter(|operand| !is_noise(operand)).map(|o| o.raw.span.range()).collect();
        spans.dedup();
        let inputs = spans.split_off(spans.partition_point(|span| span.start < self.opcode.start as usize));
        let [results, inputs] = [spans, inputs]
            .map(|spans| spans.into_iter().map(|span| &self.source[span]).collect::<Vec<_>>().join(", "));
        let equals = if results.is_empty() { "" } else { " = " };
        format!("{results}{equals}{} {inputs}", self.opcode()).trim_end().to_owned()
    }

    /// For analysis alone: the same text, where each register stands for the virtual registers that `parts` gives it.
    pub(crate) fn with_parts(&self, parts: impl Fn(Operand<'_>) -> Option<std::ops::Range<u32>>) -> Self {
        let mut operands = Vec::new();
        for (index, operand) in self.operands().enumerate() {
            let Some(parts) = parts(operand) else {
                let kind = operand.register().map_or(operand.kind(), |_| OperandKind::Other);
                operands.push(RawOperand { kind, ..*operand.raw });
                continue;
            };
            for (count, part) in parts.enumerate() {
                // Each input of a PHI is followed by its block.
                operands
                    .extend(self.operands.get(index + 1).filter(|_| count > 0 && self.is_phi() && !operand.is_def()));
                let (kind, flags) =
                    (OperandKind::Virtual(VReg::new(part as usize)), operand.raw.flags & !flag::SUBREGISTER);
                operands.push(RawOperand { kind, flags, span: operand.raw.span });
            }
        }
        Self { operands: operands.into(), ..self.clone() }
    }

    /// For analysis alone: its reads of these registers no longer count.
    pub(crate) fn mark_undef(&mut self, is_undefined: impl Fn(VReg) -> bool) {
        for operand in self.operands.iter_mut().filter(|operand| operand.flags & flag::DEF == 0) {
            if matches!(operand.kind, OperandKind::Virtual(register) if is_undefined(register)) {
                operand.flags |= flag::UNDEF;
            }
        }
    }

    /// The same instruction, whose assembly llc will put between these two labels.
    pub(crate) fn between_labels(&self, before: &str, after: &str) -> Self {
        let is_trailer = |operand: &Operand<'_>| {
            const TRAILERS: [&str; 5] = ["debug-location ", "debug-instr-number ", "pcsections ", "mmra ", "cfi-type "];
            TRAILERS.iter().any(|trailer| operand.text().starts_with(trailer))
        };
        let inputs = self.operands().filter(|operand| operand.raw.span.start > self.opcode.start);
        let last = inputs.take_while(|operand| !is_trailer(operand)).last();
        let (end, comma) = last.map_or((self.opcode.end, ""), |last| (last.raw.span.end, ","));
        let (head, tail) = self.text().split_at((end - self.code.start) as usize);
        let gap = if last.is_none() && !tail.is_empty() && !tail.trim_start().starts_with("::") { "," } else { "" };
        let labels = format!("pre-instr-symbol <mcsymbol {before}>, post-instr-symbol <mcsymbol {after}>");
        Self::build(&format!("{head}{comma} {labels}{gap}{tail}"))
    }

    pub(super) fn without_last_use_marks(&self) -> Self {
        let mut code = String::new();
        let mut copied = self.code.start as usize;
        for operand in self.operands() {
            // The marks stand in front of their operand.
            let span = operand.raw.span.range();
            code += &self.source[copied..span.start].replace("killed ", "").replace("dead ", "");
            code += &self.source[span.clone()];
            copied = span.end;
        }
        code += &self.source[copied..self.code.end as usize];
        Self { origin: self.origin, ..Self::build(&code) }
    }

    /// A copy that counts as inserted.
    pub(crate) fn duplicate(&self) -> Self {
        Self::build(self.text())
    }

    /// Parses a line that regroom itself put together.
    pub(crate) fn build(code: &str) -> Self {
        let source = Text::from(format!("    {code}\n"));
        super::parse_instr::parse(source, 0).unwrap_or_else(|fault| panic!("built `{code}`: {}", fault.message))
    }

    /// The same instruction with `replace` applied to each operand that it has an answer for.
    pub(crate) fn with_operands(&self, replace: impl Fn(Operand<'_>) -> Option<String>) -> Self {
        let mut code = String::new();
        let mut copied = self.code.start as usize;
        for operand in self.operands() {
            if let Some(text) = replace(operand) {
                code += &self.source[copied..operand.raw.span.start as usize];
                code += &text;
                copied = operand.raw.span.end as usize;
            }
        }
        code += &self.source[copied..self.code.end as usize];
        Self { origin: self.origin, ..Self::build(&code) }
    }
}

impl fmt::Display for Instr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
