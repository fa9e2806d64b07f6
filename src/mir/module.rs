//! A MIR file: the embedded IR module, then one document per function.

use std::fmt;
use std::ops::Range;

use arcstr::Substr;
use rayon::prelude::*;

use super::function::Function;
use super::lines::lines_from;
use super::parse_error::{ParseError, SyntaxError};
use super::parse_function;

/// A parsed MIR file. It displays as the text that it was parsed from.
#[derive(Clone, Debug)]
pub struct Module {
    /// The comments at the top, and the `--- |` that opens the IR.
    opening: Substr,
    /// The embedded IR, still indented.
    ir: Substr,
    /// The text between the IR and the first function.
    closing: Substr,
    pub(crate) functions: Vec<Function>,
}

impl Module {
    /// Parses MIR as llc prints it with `-stop-after`.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Self::parse_documents(text).map_err(|fault| ParseError::new(text, fault))
    }

    /// Returns the embedded IR of a text that is yet to be parsed.
    pub(crate) fn ir_of(text: &str) -> &str {
        match document_starts(text).next() {
            Some(first) => &text[ir_range(text, first)],
            None => "",
        }
    }

    fn parse_documents(text: &str) -> Result<Self, SyntaxError> {
        // Each document lies between two neighbours of this list.
        let mut bounds: Vec<usize> = document_starts(text).collect();
        check_start(text, bounds.first().copied())?;
        bounds.push(text.len());

        let ir = ir_range(text, bounds[0]);
        let function_bounds = if opens_ir(&text[bounds[0]..]) { &bounds[1..] } else { &bounds[..] };
        let module = Self {
            opening: text[..ir.start].into(),
            closing: text[ir.end..function_bounds[0]].into(),
            ir: text[ir].into(),
            functions: parse_functions(text, function_bounds)?,
        };

        // llc closes every document, so an open one after a closed one means that the file was cut short.
        let last_is_open = module.functions.last().is_some_and(|last| !closes_document(&last.footer));
        if last_is_open && closes_document(&module.closing) {
            return Err(SyntaxError::at(text.trim_end().len(), "the file ends inside a function; was it cut short?"));
        }
        Ok(module)
    }

    /// Returns its functions, in the order of the module.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Returns the embedded IR with its indentation. It is empty if the file has none.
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

/// Returns the offset of each `---` that opens a document.
fn document_starts(text: &str) -> impl Iterator<Item = usize> {
    let on_first_line = text.starts_with("---").then_some(0);
    let on_later_lines = memchr::memmem::find_iter(text.as_bytes(), b"\n---").map(|newline| newline + 1);
    on_first_line.into_iter().chain(on_later_lines)
}

/// Checks that there is a document, and that only comments and blank lines come before it.
fn check_start(text: &str, first_document: Option<usize>) -> Result<(), SyntaxError> {
    const EXPECTED: &str = "expected `---`, with which MIR starts";
    for line in lines_from(&text[..first_document.unwrap_or(text.len())], 0) {
        if !line.text.trim().is_empty() && !line.text.starts_with('#') {
            return Err(SyntaxError::at(line.offset, EXPECTED));
        }
    }
    if first_document.is_none() {
        return Err(SyntaxError::at(0, EXPECTED));
    }
    Ok(())
}

/// Parses the documents between `bounds` in parallel.
fn parse_functions(text: &str, bounds: &[usize]) -> Result<Vec<Function>, SyntaxError> {
    let parse = |start, end| parse_function::parse(&text[start..end]).map_err(|fault| fault.shifted(start));
    // All results are gathered first, so that the fault reported is always the earliest.
    let results: Vec<_> = bounds.par_windows(2).map(|pair| parse(pair[0], pair[1])).collect();
    results.into_iter().collect()
}

fn opens_ir(document: &str) -> bool {
    document.strip_prefix("---").is_some_and(|rest| rest.trim_start_matches(' ').starts_with('|'))
}

fn closes_document(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("..."))
}

/// Returns the indented lines of the document that starts at `first`, or an empty range if that is a function.
fn ir_range(text: &str, first: usize) -> Range<usize> {
    let mut lines = lines_from(text, first);
    let start = match lines.next() {
        Some(opening) if opens_ir(opening.text) => opening.end(),
        _ => return first..first,
    };
    let first_outside = lines.find(|line| !line.text.starts_with([' ', '\r', '\n']));
    start..first_outside.map_or(text.len(), |line| line.offset)
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.opening, self.ir, self.closing)?;
        for function in &self.functions {
            function.fmt(f)?;
        }
        Ok(())
    }
}
