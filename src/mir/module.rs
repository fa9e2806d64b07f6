//! A MIR file: the embedded IR module, then one document per function.

use std::fmt;
use std::ops::Range;

use rayon::prelude::*;

use super::parse_error::Fault;
use super::parse_function::{self, lines};
use super::{Function, ParseError, Text};

/// A parsed MIR file. It displays as the text that it was parsed from.
#[derive(Clone, Debug)]
pub struct Module {
    /// Comments, and the `--- |` that opens the IR.
    opening: Text,
    /// The embedded IR, still indented.
    ir: Text,
    closing: Text,
    pub(crate) functions: Vec<Function>,
}

impl Module {
    /// Parses MIR as llc prints it with `-stop-after`.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Self::parse_documents(text).map_err(|fault| ParseError::new(text, fault))
    }

    /// The embedded IR of a text that is yet to be parsed.
    pub(crate) fn ir_of(text: &str) -> &str {
        let first = memchr::memmem::find(text.as_bytes(), b"\n---").map_or(text.len(), |newline| newline + 1);
        &text[ir_range(text, if text.starts_with("---") { 0 } else { first })]
    }

    fn parse_documents(text: &str) -> Result<Self, Fault> {
        let mut starts = document_starts(text);
        let first = starts.first().copied().unwrap_or(text.len());
        let stray = lines(&text[..first]).find(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
        if stray.is_some() || starts.is_empty() {
            return Err(Fault::at(stray.map_or(0, |(offset, _)| offset), "expected `---`, with which MIR starts"));
        }
        starts.push(text.len());

        let has_ir = opens_ir(&text[first..]);
        let preamble = &text[..starts[usize::from(has_ir)]];
        let Range { start: ir_start, end: ir_end } = ir_range(text, first);

        let documents = starts[usize::from(has_ir)..].par_windows(2);
        let functions: Vec<_> = documents
            .map(|range| parse_function::parse(&text[range[0]..range[1]]).map_err(|fault| fault.shifted(range[0])))
            .collect();
        let functions = functions.into_iter().collect::<Result<Vec<_>, _>>()?;

        // llc closes every document, so an open one after a closed one means that the file was cut short.
        let closed = |text: &str| text.lines().any(|line| line.starts_with("..."));
        let last_is_open = functions.last().is_some_and(|last| !closed(&last.footer));
        if last_is_open && closed(&preamble[ir_end..]) {
            return Err(Fault::at(text.trim_end().len(), "the file ends inside a function; was it cut short?"));
        }
        let (opening, ir, closing) = (&preamble[..ir_start], &preamble[ir_start..ir_end], &preamble[ir_end..]);
        Ok(Self { opening: opening.into(), ir: ir.into(), closing: closing.into(), functions })
    }

    /// Its functions, in the order of the module.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The embedded IR with its indentation; empty if the file has none.
    pub(crate) fn ir(&self) -> &str {
        &self.ir
    }

    pub(crate) fn with_functions(&self, functions: Vec<Function>) -> Self {
        Self { opening: self.opening.clone(), ir: self.ir.clone(), closing: self.closing.clone(), functions }
    }

    pub(crate) fn set_ir(&mut self, ir: String) {
        self.ir = ir.into();
    }
}

fn opens_ir(document: &str) -> bool {
    document.strip_prefix("---").is_some_and(|rest| rest.trim_start_matches(' ').starts_with('|'))
}

/// The indented lines of the document that starts at `first`; empty if that is a function.
fn ir_range(text: &str, first: usize) -> Range<usize> {
    let mut lines = lines(&text[first..]).map(|(_, line)| line);
    let Some(opening) = lines.next().filter(|line| opens_ir(line)) else { return first..first };
    let start = first + opening.len();
    start..start + lines.take_while(|line| line.starts_with([' ', '\r', '\n'])).map(str::len).sum::<usize>()
}

pub(super) fn document_starts(text: &str) -> Vec<usize> {
    let later = memchr::memmem::find_iter(text.as_bytes(), b"\n---").map(|newline| newline + 1);
    text.starts_with("---").then_some(0).into_iter().chain(later).collect()
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.opening, self.ir, self.closing)?;
        self.functions.iter().try_for_each(|function| function.fmt(f))
    }
}
