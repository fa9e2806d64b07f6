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

    /// Takes all tokens up to the first that is one of the punctuation `marks`, and returns that one.
    ///
    /// This is several times faster than a search among the tokens, since it does not split the words on the way.
    pub fn skip_to<const N: usize>(&mut self, marks: [u8; N]) -> Option<Token<'a>> {
        let bytes = self.source.as_bytes();
        let is_mark = |byte: u8| marks.contains(&byte);
        loop {
            // Only a comment or a string can hide a mark, so the tokenizer takes over where one of those may start.
            while self.at < bytes.len() && !is_mark(bytes[self.at]) && !matches!(bytes[self.at], b'/' | b'"') {
                self.at += 1;
            }
            let token = self.next()?;
            if is_mark(bytes[token.offset]) {
                return Some(token);
            }
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let rest = &self.source.as_bytes()[self.at..];
            match rest {
                [] => return None,
                [byte, ..] if byte.is_ascii_whitespace() => self.at += 1,
                [b'/', b'/', ..] => self.at += line_length(rest),
                [b'/', b'*', ..] => self.at += block_comment_length(rest),
                _ => {
                    let offset = self.at;
                    self.at += token_length(rest);
                    return Some(Token { text: &self.source[offset..self.at], offset });
                }
            }
        }
    }
}

fn line_length(text: &[u8]) -> usize {
    memchr::memchr(b'\n', text).unwrap_or(text.len())
}

fn block_comment_length(text: &[u8]) -> usize {
    match memchr::memmem::find(&text["/*".len()..], b"*/") {
        Some(inner_length) => inner_length + "/**/".len(),
        None => text.len(),
    }
}

fn token_length(text: &[u8]) -> usize {
    match text {
        [b'"', ..] => string_length(text),
        [byte, ..] if is_word_byte(*byte) => word_length(text),
        _ => 1,
    }
}

/// Bytes beyond ASCII belong to words, so that no token ends inside a character.
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.' | 0x80..)
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match text[length..] {
            [byte, ..] if is_word_byte(byte) => length += 1,
            // `::` joins the parts of a qualifier such as `.shared::cta`; a single colon ends a label.
            [b':', b':', ..] => length += 2,
            _ => return length,
        }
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
