//! The tokenizer skips comments and white space, and tells where each token lies in the source.

use std::ops::Range;

/// A token is a word (`ld.shared.b32`, `%tid.x`, `0f3F800000`, `$L__BB0_1`), a string, or one punctuation mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    pub fn end(self) -> usize {
        self.offset + self.text.len()
    }

    pub fn range(self) -> Range<usize> {
        self.offset..self.end()
    }
}

/// A span is a run of whole tokens, with the comments and white space among them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span<'a> {
    /// The source up to the end of the span, so that all offsets count from the start of the source.
    source: &'a str,
    start: usize,
}

impl<'a> Span<'a> {
    pub fn whole(source: &'a str) -> Self {
        Self { source, start: 0 }
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.source.len()
    }

    pub fn text(self) -> &'a str {
        &self.source[self.start..]
    }

    /// Returns the source from `offset` up to where the span starts.
    pub fn since(self, offset: usize) -> &'a str {
        self.source.get(offset..self.start).unwrap_or_default()
    }

    pub fn tokens(self) -> Tokens<'a> {
        Tokens { source: self.source, at: self.start }
    }

    /// Returns the text of each token.
    pub fn words(self) -> impl Iterator<Item = &'a str> + Clone {
        self.tokens().map(|token| token.text)
    }

    /// Returns the text without its comments and white space.
    pub fn compact(self) -> String {
        self.words().collect()
    }
}

pub(crate) fn tokens(text: &str) -> Tokens<'_> {
    Span::whole(text).tokens()
}

/// An iterator over tokens. It is only a position in the source, so a clone of it is the way to look ahead.
#[derive(Clone, Debug)]
pub(crate) struct Tokens<'a> {
    source: &'a str,
    at: usize,
}

impl<'a> Tokens<'a> {
    /// Returns the offset just after the last token that was taken.
    pub fn offset(&self) -> usize {
        self.at
    }

    /// Returns a part of the source. The range must start and end between tokens.
    pub fn span(&self, range: Range<usize>) -> Span<'a> {
        Span { source: &self.source[..range.end], start: range.start }
    }

    /// Returns the offset at which the current line ends.
    pub fn line_end(&self) -> usize {
        self.at + line_length(&self.source.as_bytes()[self.at..])
    }

    /// Returns the source from the next token on.
    #[inline]
    pub fn rest(&mut self) -> &'a [u8] {
        self.skip_gap();
        &self.source.as_bytes()[self.at..]
    }

    /// Passes over `length` bytes of [`Self::rest`], which must be whole tokens.
    pub fn skip(&mut self, length: usize) {
        self.at += length;
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Takes the next token if `is_wanted` accepts it.
    pub fn next_if(&mut self, is_wanted: impl FnOnce(Token<'a>) -> bool) -> Option<Token<'a>> {
        let token = self.peek()?;
        if !is_wanted(token) {
            return None;
        }
        self.at = token.end();
        Some(token)
    }

    /// Takes the next token if it starts with `byte`. Unlike [`Self::next_if`], this does not read one that does not.
    #[inline]
    pub fn next_if_starts(&mut self, byte: u8) -> Option<Token<'a>> {
        let mut ahead = self.clone();
        if ahead.skip_gap()? != byte {
            return None;
        }
        let token = ahead.next();
        *self = ahead;
        token
    }

    /// Takes all tokens up to the first that is one of one or two punctuation `marks`, and returns that one.
    ///
    /// This is many times faster than a search among the tokens, since it does not split the words on the way.
    pub fn skip_to<const N: usize>(&mut self, marks: [u8; N]) -> Option<Token<'a>> {
        const { assert!(N == 1 || N == 2) };
        loop {
            // Only a comment or a string can hide a mark, so the tokenizer takes over where one of those may start.
            let rest = &self.source.as_bytes()[self.at..];
            let length = if N == 1 {
                memchr::memchr3(marks[0], b'/', b'"', rest).unwrap_or(rest.len())
            } else {
                let length = memchr::memchr3(marks[0], marks[N - 1], b'/', rest).unwrap_or(rest.len());
                memchr::memchr(b'"', &rest[..length]).unwrap_or(length)
            };
            self.at += length;

            let token = self.next()?;
            if marks.contains(&token.text.as_bytes()[0]) {
                return Some(token);
            }
        }
    }

    /// Passes over white space, comments and line markers, and returns the first byte of the next token.
    #[inline]
    fn skip_gap(&mut self) -> Option<u8> {
        let bytes = self.source.as_bytes();
        loop {
            let byte = *bytes.get(self.at)?;
            if byte > b'/' {
                return Some(byte);
            }
            match (byte, bytes.get(self.at + 1)) {
                (b' ' | b'\t' | b'\n' | b'\r' | b'\x0C', _) => self.at += 1,
                (b'/', Some(b'/')) => self.at += line_length(&bytes[self.at..]),
                (b'#', _) if is_line_marker(&bytes[self.at..]) => self.at += line_length(&bytes[self.at..]),
                (b'/', Some(b'*')) => self.at += block_comment_length(&bytes[self.at..]),
                _ => return Some(byte),
            }
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        let first = self.skip_gap()?;
        let offset = self.at;
        let rest = &self.source.as_bytes()[offset..];
        self.at += match first {
            _ if IS_WORD_BYTE[usize::from(first)] => word_length(rest),
            b'"' => string_length(rest),
            _ => 1,
        };
        Some(Token { text: &self.source[offset..self.at], offset })
    }
}

fn line_length(text: &[u8]) -> usize {
    memchr::memchr(b'\n', text).unwrap_or(text.len())
}

/// The C preprocessor leaves `# 3 "file"` or `#line 3 "file"`, which ptxas uses only for its own messages.
#[cold]
fn is_line_marker(text: &[u8]) -> bool {
    let rest = text["#".len()..line_length(text)].trim_ascii_start();
    rest.strip_prefix(b"line").unwrap_or(rest).trim_ascii_start().first().is_some_and(u8::is_ascii_digit)
}

fn block_comment_length(text: &[u8]) -> usize {
    match memchr::memmem::find(&text["/*".len()..], b"*/") {
        Some(inner_length) => inner_length + "/**/".len(),
        None => text.len(),
    }
}

/// Bytes beyond ASCII belong to words, so that no token ends inside a character.
const IS_WORD_BYTE: [bool; 256] = {
    let mut table = [false; 256];
    let mut index = 0;
    while index < table.len() {
        let byte = index as u8;
        table[index] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.' | 0x80..);
        index += 1;
    }
    table
};

#[inline]
fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        while text.get(length).is_some_and(|&byte| IS_WORD_BYTE[usize::from(byte)]) {
            length += 1;
        }
        // `::` joins the parts of a qualifier such as `.shared::cta`; a single colon ends a label.
        if !text[length..].starts_with(b"::") {
            return length;
        }
        length += 2;
    }
}

/// A string that is never closed ends with its line.
fn string_length(text: &[u8]) -> usize {
    let mut length = 1;
    loop {
        match text[length..] {
            [] => return length,
            [b'"' | b'\n', ..] => return length + 1,
            [b'\\', escaped, ..] if escaped.is_ascii() => length += 2,
            _ => length += 1,
        }
    }
}

/// Returns the value of an integer constant, which PTX writes as C does.
pub(crate) fn integer(word: &str) -> Option<u64> {
    let word = word.strip_suffix('U').unwrap_or(word);
    let (radix, digits) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &word[2..]),
        [b'0', b'b' | b'B', ..] => (2, &word[2..]),
        [b'0', ..] => (8, word),
        _ => (10, word),
    };
    u64::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_strings_and_marks() {
        let text = "L: @!%p1 ld.shared::cta.b32 %r1, [a+-4]; // x\n/* y */ .pragma \"a\\\"//b\";";
        let found: Vec<_> = tokens(text).map(|token| token.text).collect();
        assert_eq!(found.join(" "), "L : @ ! %p1 ld.shared::cta.b32 %r1 , [ a + - 4 ] ; .pragma \"a\\\"//b\" ;");
    }

    #[test]
    fn skipping_passes_over_marks_in_comments_and_strings() {
        let text = "a / \";\" /* ; */ // ;\n; b";
        let mut rest = tokens(text);
        assert_eq!(rest.skip_to([b';']).map(|mark| mark.offset), text.rfind(';'));
        assert_eq!(rest.skip_to([b';']), None);
    }
}
