//! Editors and shells save text in several ways. This module turns them all into UTF-8 with LF line ends.
//!
//! It also undoes the escapes that PTX, cubins and MLIR have in their strings.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr;
use regex::bytes::{Captures, Regex};

use crate::Error;

/// Returns the text as UTF-8, without a byte-order mark and with LF line ends. It is borrowed if nothing changed.
///
/// Only a byte-order mark makes a file UTF-16. In any other file, bytes that are not UTF-8 stay as they are.
pub(crate) fn normalized(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut text = Vec::with_capacity(bytes.len());
    decoder.read_to_end(&mut text).expect("reading from memory cannot fail");

    if memchr(b'\r', &text).is_some() {
        // A file that was converted to CRLF twice has two carriage returns on each line. A lone one ends a line only in
        // a file without line feeds, and elsewhere it is part of a string.
        static LINE_END: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\r+\n").expect("the pattern is valid"));
        text = match memchr(b'\n', &text) {
            Some(_) => LINE_END.replace_all(&text, b"\n").into_owned(),
            None => text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect(),
        };
    }
    if text == bytes { Cow::Borrowed(bytes) } else { Cow::Owned(text) }
}

/// Reads a text file that the user has not named, and that regroom can do without.
pub(crate) fn read_beside(path: &Path) -> Option<String> {
    const LARGEST_FILE: u64 = 64 << 20;

    // Files under /proc say that they are empty, and some never end.
    path.metadata().ok().filter(|file| file.is_file() && (1..=LARGEST_FILE).contains(&file.len()))?;
    Some(String::from_utf8_lossy(&normalized(&std::fs::read(path).ok()?)).into_owned())
}

/// Fails if the file called `name` seems to be UTF-16 without a byte-order mark, which [`normalized`] does not decode.
///
/// A parser would otherwise complain of the zero bytes, which the user's editor does not show. The answer is the same
/// before and after [`normalized`].
pub(crate) fn reject_unmarked_utf16(name: impl Display, bytes: &[u8]) -> Result<(), Error> {
    // In UTF-16, an ASCII character has a zero byte after it or before it, according to the byte order.
    if matches!(bytes, [1..0x80, 0, 1..0x80, 0, ..] | [0, 1..0x80, 0, 1..0x80, ..]) {
        return Err(Error::input(format!("{name} seems to be UTF-16 without a byte-order mark; save it as UTF-8")));
    }
    Ok(())
}

/// Undoes the escapes of a string in MLIR, which writes a byte as a backslash and two hexadecimal digits.
pub(crate) fn mlir_unescaped(text: &[u8]) -> Vec<u8> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\(?:\\|([0-9A-F]{2}))").expect("the pattern is valid"));
    let decode = |escape: &Captures<'_>| escape.get(1).and_then(|digits| hex::decode(digits.as_bytes()).ok());
    ESCAPE.replace_all(text, |escape: &Captures<'_>| decode(escape).unwrap_or_else(|| b"\\".to_vec())).into_owned()
}

/// Undoes the escapes of a string in PTX. Compilers write each byte beyond ASCII as three octal digits.
pub(crate) fn unescaped(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        rest = match rest {
            [] => return bytes,
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'));
                rest
            }
            [b'\\', byte @ (b'\\' | b'"'), rest @ ..] | [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn little_endian(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn big_endian(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    }

    #[test]
    fn encodings_and_line_ends() {
        for bytes in [
            "\u{feff}ab ä\r\nc\r\r\n".into(),
            "ab ä\rc\r".into(),
            little_endian("\u{feff}ab ä\r\nc\n"),
            big_endian("\u{feff}ab ä\nc\n"),
        ] {
            assert_eq!(str::from_utf8(&normalized(&bytes)), Ok("ab ä\nc\n"));
            assert!(reject_unmarked_utf16("file", &bytes).is_ok());
        }
    }

    #[test]
    fn clean_text_is_borrowed() {
        for bytes in [&b""[..], b"a\nb", b"a\n\"\r\"\n", b"; Latin-1: \xe4\n"] {
            assert!(matches!(normalized(bytes), Cow::Borrowed(same) if same == bytes));
        }
    }

    #[test]
    fn a_mark_alone_is_an_empty_file() {
        for bytes in ["\u{feff}".into(), little_endian("\u{feff}"), big_endian("\u{feff}")] {
            assert!(normalized(&bytes).is_empty());
        }
    }

    #[test]
    fn bytes_that_are_not_utf8_stay() {
        assert_eq!(&*normalized(b"\xe4\r\n"), b"\xe4\n");
        assert_eq!(&*normalized(b"\xef\xbb\xbf\xe4\n"), b"\xe4\n");
    }

    #[test]
    fn utf16_without_a_mark_is_named_and_not_decoded() {
        for bytes in [little_endian("ab ä\r\nc\n"), big_endian("ab ä\r\nc\n")] {
            assert_eq!(normalized(&bytes), bytes);
            let message = reject_unmarked_utf16("k.ll", &bytes).unwrap_err().to_string();
            assert!(message.starts_with("k.ll seems to be UTF-16 without a byte-order mark"));
        }
    }
}
