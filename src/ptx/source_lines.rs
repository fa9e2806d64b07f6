//! Reads what `.loc`, `.file` and the debug sections say about the source.

use rustc_hash::FxHashMap;

use super::module::Module;
use super::reader::Kind;
use super::token::{Span, integer, tokens};
use crate::text::unescaped;

/// A file's number, a line and a column.
pub(crate) type Position = [u64; 3];

/// One `.loc` directive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loc<'a> {
    pub text: &'a str,
    pub position: Position,
    /// The label of the inlined function's name in `.debug_str`, and an offset from it.
    pub function: Option<(&'a str, u64)>,
    /// The index of the directive for the call that it was inlined at.
    pub caller: Option<usize>,
    /// The position of the outermost such call, or else its own.
    pub outermost: Position,
    /// The index of the directive that has the true line, which is mostly its own.
    ///
    /// LLVM can count the line up for each line of a block of inline assembly, as if the source spelled the block out.
    pub stands_for: usize,
}

/// The `.loc` directives of one function, in order.
#[derive(Default)]
pub(crate) struct Locs<'a> {
    pub all: Vec<Loc<'a>>,
    /// `inlined_at` means the latest directive with that position.
    latest: FxHashMap<Position, usize>,
    /// Where the last directive ends.
    end: usize,
    /// The first directive in the block of inline assembly that the last one is in.
    first_in_assembly: Option<usize>,
}

impl<'a> Locs<'a> {
    /// Adds the next directive, and returns its index. It returns `None` if the directive lacks its numbers.
    pub fn add(&mut self, directive: Span<'a>) -> Option<usize> {
        let mut words = directive.words().skip(1);
        let own = position(&mut words)?;
        let (text, stands_for) = (directive.text(), self.with_true_line(directive, own));
        let mut loc = Loc { text, position: own, function: None, caller: None, outermost: own, stands_for };
        while let Some(word) = words.next() {
            match (word, &mut loc.function) {
                ("function_name", function) => *function = Some((words.next()?, 0)),
                ("+", Some((_, offset))) => *offset = integer(words.next()?)?,
                ("inlined_at", _) => loc.caller = self.latest.get(&position(&mut words)?).copied(),
                _ => {}
            }
        }
        loc.outermost = loc.caller.map_or(own, |caller| self.all[caller].outermost);
        self.latest.insert(loc.position, self.all.len());
        self.all.push(loc);
        Some(self.all.len() - 1)
    }

    /// Returns the index of the directive whose line holds for the next one.
    fn with_true_line(&mut self, directive: Span<'a>, [file, line, column]: Position) -> usize {
        let own = self.all.len();
        let before = directive.since(std::mem::replace(&mut self.end, directive.range().end));
        let (begin, end) = (before.rfind("// begin inline asm"), before.rfind("// end inline asm"));
        if begin.is_some() || end.is_some() {
            self.first_in_assembly = (begin > end).then_some(own);
        }
        let is_counted_from = |&first: &usize| {
            self.all
                .get(first)
                .is_some_and(|Loc { position, .. }| [position[0], position[2]] == [file, column] && position[1] < line)
        };
        self.first_in_assembly.filter(is_counted_from).unwrap_or(own)
    }

    /// Returns the directive at `index`, and then those of the calls that it was inlined at.
    pub fn chain(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.all[index].caller)
    }
}

fn position<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Position> {
    Some([integer(words.next()?)?, integer(words.next()?)?, integer(words.next()?)?])
}

/// The names that a module's `.loc` directives refer to.
pub(crate) struct SourceNames<'a> {
    pub files: FxHashMap<u64, String>,
    strings: Section<'a>,
}

impl<'a> SourceNames<'a> {
    pub fn of(module: &'a Module) -> Self {
        let mut files = FxHashMap::default();
        for (_, text) in module.statements().filter(|(_, text)| text.starts_with(".file")) {
            let mut words = tokens(text).map(|token| token.text).skip(1);
            let Some(number) = words.next().and_then(integer) else { continue };
            // llc can give the folder as a string of its own.
            let parts = words.filter_map(|word| word.strip_prefix('"')?.strip_suffix('"'));
            let path: std::path::PathBuf =
                parts.map(|part| String::from_utf8_lossy(&unescaped(part.as_bytes())).into_owned()).collect();
            files.insert(number, path.display().to_string());
        }
        Self { files, strings: Section::read(module, ".debug_str") }
    }

    /// Returns the symbol of an inlined function.
    pub fn function(&self, (label, offset): (&str, u64)) -> Option<String> {
        let start = if label == ".debug_str" { 0 } else { *self.strings.labels.get(label)? };
        let bytes = self.strings.bytes.get(start.checked_add(usize::try_from(offset).ok()?)?..)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }
}

/// A debug section that consists of bytes alone.
#[derive(Default)]
struct Section<'a> {
    bytes: Vec<u8>,
    labels: FxHashMap<&'a str, usize>,
}

impl<'a> Section<'a> {
    fn read(module: &'a Module, name: &str) -> Self {
        let mut section = Self::default();
        for (_, text) in module.statements().filter(|(kind, _)| *kind == Kind::Section) {
            let mut words = tokens(text).map(|token| token.text).skip(1).peekable();
            if words.next() != Some(name) {
                continue;
            }
            while let Some(word) = words.next() {
                if words.peek() == Some(&":") {
                    section.labels.insert(word, section.bytes.len());
                } else if let Some(number) = integer(word) {
                    section.bytes.push(number as u8);
                }
            }
        }
        section
    }
}

impl Module {
    /// Returns whether the debug information describes variables or types, and not only lines and inlined calls.
    pub fn has_full_debug_info(&self) -> bool {
        /// These are DWARF's tags for a compile unit, an inlined subroutine and a subprogram.
        const TAGS_OF_LINE_TABLES: [u64; 3] = [0x11, 0x1d, 0x2e];

        // The abbreviations are numbers of seven bits to a byte: a code, a tag, a flag, and pairs until two zeros.
        let bytes = Section::read(self, ".debug_abbrev").bytes;
        let mut numbers = bytes.split_inclusive(|byte| byte & 0x80 == 0).map(|digits| {
            digits.iter().rev().fold(0_u64, |number, digit| number.wrapping_shl(7) | u64::from(digit & 0x7f))
        });
        while numbers.next().is_some_and(|code| code != 0) {
            if !numbers.next().is_some_and(|tag| TAGS_OF_LINE_TABLES.contains(&tag)) {
                return true;
            }
            let _has_children = numbers.next();
            while let (Some(attribute), Some(form)) = (numbers.next(), numbers.next())
                && (attribute, form) != (0, 0)
            {}
        }
        false
    }
}
