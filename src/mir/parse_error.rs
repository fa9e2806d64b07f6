//! Where and why MIR could not be parsed.

/// A syntax error. It displays as `line:column: message` and the offending line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{line}:{column}: {message}{excerpt}")]
pub struct ParseError {
    line: usize,
    column: usize,
    message: String,
    excerpt: String,
}

/// A fault at a byte offset of whatever text was being read.
pub(super) struct Fault {
    pub offset: usize,
    pub message: String,
}

impl Fault {
    pub fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    /// The same fault, seen from text that starts `distance` bytes earlier.
    pub fn shifted(self, distance: usize) -> Self {
        Self { offset: self.offset + distance, ..self }
    }
}

impl ParseError {
    /// For any text that we parse, at a byte offset.
    pub(crate) fn at(source: &str, offset: usize, message: &str) -> Self {
        Self::new(source, Fault::at(offset, message))
    }

    pub(super) fn new(source: &str, fault: Fault) -> Self {
        const CONTEXT: usize = 60;
        let mut offset = fault.offset.min(source.len());
        while !source.is_char_boundary(offset) {
            offset -= 1;
        }
        let line_start = source[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let column = source[line_start..offset].chars().count();
        let skipped = column.saturating_sub(CONTEXT);
        let text = source[line_start..].lines().next().unwrap_or("");
        let shown: String =
            text.chars().skip(skipped).take(2 * CONTEXT).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let excerpt = if shown.trim().is_empty() {
            String::new()
        } else {
            format!("\n{shown}\n{}^", " ".repeat(column - skipped))
        };
        let line = memchr::memchr_iter(b'\n', &source.as_bytes()[..offset]).count() + 1;
        Self { line, column: column + 1, message: fault.message, excerpt }
    }

    /// The line, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The column in characters, counted from 1.
    pub fn column(&self) -> usize {
        self.column
    }
}
