//! Splits text into lines that know where they are.

/// One line of a text.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub offset: usize,
    /// Its text, with the line end.
    pub text: &'a str,
}

impl Line<'_> {
    /// Returns the offset of the next line.
    pub fn end(self) -> usize {
        self.offset + self.text.len()
    }

    /// Returns the offset at which its indentation ends.
    pub fn code_start(self) -> usize {
        self.end() - self.text.trim_ascii_start().len()
    }
}

/// Returns the lines of `text` from the byte `start` on.
pub(super) fn lines_from(text: &str, start: usize) -> impl Iterator<Item = Line<'_>> {
    let mut offset = start;
    std::iter::from_fn(move || {
        let rest = &text[offset..];
        if rest.is_empty() {
            return None;
        }
        let length = memchr::memchr(b'\n', rest.as_bytes()).map_or(rest.len(), |newline| newline + 1);
        let line = Line { offset, text: &rest[..length] };
        offset = line.end();
        Some(line)
    })
}
