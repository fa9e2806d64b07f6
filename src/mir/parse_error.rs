//! The error that says where and why MIR could not be parsed.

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
pub(super) struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

impl SyntaxError {
    pub fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    /// Returns a fault at the start of the piece that is being read. The caller shifts it to where that piece lies.
    pub fn here(message: impl Into<String>) -> Self {
        Self::at(0, message)
    }

    /// Returns the same fault, seen from text that starts `distance` bytes earlier.
    pub fn shifted(self, distance: usize) -> Self {
        Self { offset: self.offset + distance, ..self }
    }
}

impl ParseError {
    /// Returns an error at a byte offset of `source`, which need not be MIR.
    pub(crate) fn at(source: &str, offset: usize, message: &str) -> Self {
        Self::new(source, SyntaxError::at(offset, message))
    }

    pub(super) fn new(source: &str, fault: SyntaxError) -> Self {
        let offset = source.floor_char_boundary(fault.offset);
        let line_start = source[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let lines_above = memchr::memchr_iter(b'\n', &source.as_bytes()[..offset]).count();
        let characters_before = source[line_start..offset].chars().count();
        let line = source[line_start..].lines().next().unwrap_or("");
        Self {
            line: lines_above + 1,
            column: characters_before + 1,
            message: fault.message,
            excerpt: excerpt(line, characters_before),
        }
    }

    /// Returns the line, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// Returns the column in characters, counted from 1.
    pub fn column(&self) -> usize {
        self.column
    }
}

/// Returns the part of `line` around the character at `position`, with a caret under that character.
fn excerpt(line: &str, position: usize) -> String {
    const CONTEXT: usize = 60;
    let skipped = position.saturating_sub(CONTEXT);
    let nearby = line.chars().skip(skipped).take(2 * CONTEXT);
    let shown: String = nearby.map(|c| if c.is_control() { ' ' } else { c }).collect();
    if shown.trim().is_empty() {
        return String::new();
    }
    format!("\n{shown}\n{}^", " ".repeat(position - skipped))
}
