//! A place is where a piece of text starts in the user's file, so that an error can give its line and column.

use std::fmt::Display;
use std::sync::Arc;

use crate::Error;

/// An excerpt shows this many characters on each side of the fault.
const CONTEXT: usize = 60;

/// What is wrong at an offset in some text.
#[derive(Debug)]
pub(crate) struct Fault {
    pub offset: usize,
    pub message: String,
}

impl Fault {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    file: Arc<str>,
    /// Lines and columns count from 1.
    line: usize,
    column: usize,
}

impl Place {
    pub fn start_of(file: &str) -> Self {
        Self { file: file.into(), line: 1, column: 1 }
    }

    /// Returns the place just after `text`, which starts here.
    pub fn after(&self, text: &str) -> Self {
        let line = self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let column = match text.rsplit_once('\n') {
            Some((_, last)) => 1 + last.chars().count(),
            None => self.column + text.chars().count(),
        };
        Self { file: Arc::clone(&self.file), line, column }
    }

    /// Makes the error for a fault at `offset` in `text`, which starts here.
    pub fn error(&self, text: &str, offset: usize, message: impl Display) -> Error {
        let (before, after) = text.split_at(offset);
        let Self { file, line, column } = self.after(before);

        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let mut before: Vec<char> = before.chars().rev().take_while(|&c| c != '\n').take(CONTEXT).collect();
        before.reverse();
        let indent = " ".repeat(before.len());
        let after = after.chars().take_while(|&c| c != '\n').take(CONTEXT);
        let excerpt: String = before.into_iter().chain(after).map(printable).collect();
        Error::input(format!("{file}:{line}:{column}: {message}\n{excerpt}\n{indent}^"))
    }
}
