//! A MIR file: the embedded IR module, then one document per function.

use std::fmt;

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

    fn parse_documents(text: &str) -> Result<Self, Fault> {
        let mut starts = document_starts(text);
        let first = starts.first().copied().unwrap_or(text.len());
        let stray = lines(&text[..first]).find(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
        if stray.is_some() || starts.is_empty() {
            return Err(Fault::at(stray.map_or(0, |(offset, _)| offset), "expected `---`, with which MIR starts"));
        }
        starts.push(text.len());

        let has_ir = text[first + 3..].trim_start_matches(' ').starts_with('|');
        let preamble = &text[..starts[usize::from(has_ir)]];
        let ir_start = lines(&preamble[first..]).next().map_or(first, |(_, line)| first + line.len());
        let ir_lines = lines(&preamble[ir_start..]).take_while(|(_, line)| line.starts_with([' ', '\r', '\n']));
        let ir_end = ir_start + ir_lines.map(|(_, line)| line.len()).sum::<usize>();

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
