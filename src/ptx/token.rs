//! The tokenizer. Comments and white space are skipped.

/// A word (`ld.shared.b32`, `%tid.x`, `0f3F800000`, `$L__BB0_1`), a string, or one punctuation mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match text[length..] {
            // `::` joins the parts of a qualifier such as `.shared::cta`; a single colon ends a label.
            [b':', b':', ..] if length > 0 => length += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.' | 0x80..) => {
                length += 1
            }
            _ => return length,
        }
    }
}

fn string_length(text: &[u8]) -> usize {
    let mut length = 1;
    while length < text.len() && !matches!(text[length], b'"' | b'\n') {
        length += if text[length] == b'\\' && text.get(length + 1).is_some_and(u8::is_ascii) { 2 } else { 1 };
    }
    (length + 1).min(text.len())
}

/// The value of an integer constant, which PTX writes as C does.
pub(crate) fn integer(word: &str) -> Option<u64> {
    let digits = word.strip_suffix('U').unwrap_or(word);
    let (radix, start) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, 2),
        [b'0', b'b' | b'B', ..] => (2, 2),
        [b'0', ..] => (8, 0),
        _ => (10, 0),
    };
    u64::from_str_radix(&digits[start..], radix).ok()
}

pub(crate) fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> + Clone {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let (offset, rest) = (at, &text[at..]);
            let (length, is_token) = match rest.as_bytes() {
                [] => return None,
                [byte, ..] if byte.is_ascii_whitespace() => (1, false),
                [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), false),
                [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), false),
                [b'"', ..] => (string_length(rest.as_bytes()), true),
                bytes => (word_length(bytes).max(1), true),
            };
            at += length;
            if is_token {
                return Some(Token { text: &rest[..length], offset });
            }
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_strings_and_marks() {
        let text = "L: @!%p1 ld.shared::cta.b32 %r1, [a+-4]; // x\n/* y */ .pragma \"a\\\"//b\";";
        let found: Vec<_> = super::tokens(text).map(|token| token.text).collect();
        assert_eq!(found.join(" "), "L : @ ! %p1 ld.shared::cta.b32 %r1 , [ a + - 4 ] ; .pragma \"a\\\"//b\" ;");
    }
}
