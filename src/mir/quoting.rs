//! The two ways in which MIR quotes a name: LLVM's and YAML's.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;
use std::str::Chars;

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$' | b'-')
}

/// Splits the name at the start of `text`, bare or in LLVM's quotes, from what follows it.
pub(crate) fn split_name(text: &str) -> (Cow<'_, str>, &str) {
    if let Some((quoted, rest)) = text.strip_prefix('"').and_then(|inner| inner.split_once('"')) {
        return (unescape(quoted), rest);
    }
    let length = text.bytes().take_while(|&byte| is_name_byte(byte)).count();
    let (name, rest) = text.split_at(length);
    (name.into(), rest)
}

/// Resolves LLVM's escapes: a backslash stands before two hexadecimal digits or before another backslash.
fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        match escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => {
                bytes.push(byte);
                rest = &escape[2..];
            }
            None => {
                bytes.push(b'\\');
                rest = escape.strip_prefix('\\').unwrap_or(escape);
            }
        }
    }
    bytes.extend_from_slice(rest.as_bytes());
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// Returns `text` in LLVM's quotes.
pub(crate) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        if (byte.is_ascii_graphic() || byte == b' ') && !matches!(byte, b'"' | b'\\') {
            quoted.push(byte as char);
        } else {
            let _ = write!(quoted, "\\{byte:02X}");
        }
    }
    quoted + "\""
}

/// Returns a name as LLVM prints it after `@` or `&`.
pub(crate) fn spell(name: &str) -> Cow<'_, str> {
    let has_plain_bytes = name.bytes().all(|byte| is_name_byte(byte) && byte != b'$');
    let has_plain_start = name.starts_with(|c: char| !c.is_ascii_digit());
    if has_plain_bytes && has_plain_start { name.into() } else { quote(name).into() }
}

/// Returns every `@name` of one line of IR or MIR that is outside strings and comments, with its byte range.
pub(crate) fn globals_in(line: &str) -> Vec<(Range<usize>, Cow<'_, str>)> {
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(distance) = memchr::memchr3(b'@', b'"', b';', &line.as_bytes()[at..]) {
        let start = at + distance;
        match line.as_bytes()[start] {
            b';' => break,
            b'"' => at = line[start + 1..].find('"').map_or(line.len(), |length| start + length + 2),
            _ => {
                let (name, rest) = split_name(&line[start + 1..]);
                at = line.len() - rest.len();
                found.push((start..at, name));
            }
        }
    }
    found
}

/// Returns the value of a one-line YAML scalar, or `None` if its quoting is broken.
pub(super) fn yaml_scalar(text: &str) -> Option<String> {
    if let Some(inner) = text.strip_prefix('\'') {
        return Some(inner.strip_suffix('\'')?.replace("''", "'"));
    }
    let Some(inner) = text.strip_prefix('"') else { return Some(text.to_owned()) };

    let mut chars = inner.strip_suffix('"')?.chars();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        value.push(if c == '\\' { yaml_escape(&mut chars)? } else { c });
    }
    Some(value)
}

/// Reads what follows a backslash in YAML's double quotes.
fn yaml_escape(chars: &mut Chars<'_>) -> Option<char> {
    let digit_count = match chars.next()? {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        other => return Some(other),
    };
    let digits: String = chars.take(digit_count).collect();
    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_round_trips() {
        for name in ["plain", "a_$_b", "2d", "sp ace", "quo\"te", "back\\slash", "größe"] {
            assert_eq!(split_name(&format!("{} + 8", spell(name))), (name.into(), " + 8"));
        }
    }

    #[test]
    fn globals_are_found_outside_strings_and_comments() {
        let found = globals_in(r#"call @f(ptr @"a b", c"@text") ; @comment"#);
        assert_eq!(found, [(5..7, "f".into()), (12..18, "a b".into())]);
    }

    #[test]
    fn yaml_scalars() {
        assert_eq!(yaml_scalar("'it''s'").unwrap(), "it's");
        assert_eq!(yaml_scalar(r#""a\x01\"b""#).unwrap(), "a\u{1}\"b");
        assert_eq!(yaml_scalar("'open"), None);
    }
}
