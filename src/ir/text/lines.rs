//! Recognises the lines of a module as LLVM prints it.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::Error;
use crate::mir::quoting::globals_in;

/// Returns whether the line opens the body of a function.
pub(super) fn is_definition(line: &str) -> bool {
    line.trim_start().starts_with("define ") && line.trim_end().ends_with('{')
}

/// Returns whether the line closes the body of a function.
pub(super) fn is_end_of_body(line: &str) -> bool {
    line.trim() == "}"
}

/// Returns whether the line declares or defines a variable or an alias.
pub(super) fn is_variable(line: &str) -> bool {
    line.trim_start().starts_with('@')
}

pub(super) fn is_metadata(line: &str) -> bool {
    line.trim_start().starts_with('!')
}

/// Returns the first symbol on a line. If the line declares a symbol, it is that one.
pub(super) fn first_symbol(line: &str) -> Option<Cow<'_, str>> {
    let (_, name) = globals_in(line).into_iter().next()?;
    Some(name)
}

/// Maps each symbol to the index of its line, among the lines that `declares` accepts.
pub(super) fn lines_of_symbols(ir: &str, declares: impl Fn(&str) -> bool) -> FxHashMap<Cow<'_, str>, usize> {
    let declarations = ir.lines().enumerate().filter(|(_, line)| declares(line));
    declarations.filter_map(|(index, line)| Some((first_symbol(line)?, index))).collect()
}

/// Returns what follows the first symbol on a line.
pub(super) fn after_first_symbol(line: &str) -> Option<&str> {
    let (name, _) = globals_in(line).into_iter().next()?;
    Some(&line[name.end..])
}

pub(super) fn not_as_printed(function: &str) -> Error {
    Error::input(format!("the embedded IR does not define `{function}` as llc prints it"))
}

/// Follows the parentheses of a line, one character at a time. Those in quoted strings do not count.
#[derive(Default)]
pub(super) struct Nesting {
    pub depth: i32,
    pub in_string: bool,
}

impl Nesting {
    pub fn advance(&mut self, character: char) {
        match character {
            '"' => self.in_string = !self.in_string,
            '(' if !self.in_string => self.depth += 1,
            ')' if !self.in_string => self.depth -= 1,
            _ => {}
        }
    }
}
