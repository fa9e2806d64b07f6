//! Text as editors and shells save it.

use std::borrow::Cow;

/// UTF-8 without a byte-order mark and with LF line ends, from UTF-8 or UTF-16 with any. Other bytes stay as they are.
pub(crate) fn normalized(bytes: &[u8]) -> Cow<'_, [u8]> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    let decoded = match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => Cow::Borrowed(rest),
        [0xFF, 0xFE, rest @ ..] | rest @ [1..0x80, 0, 1..0x80, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] | rest @ [0, 1..0x80, 0, 1..0x80, ..] => utf16(rest, u16::from_be_bytes),
        _ => Cow::Borrowed(bytes),
    };
    // In a file with LF line ends, a carriage return can only be part of a string.
    let has_lf_ends = memchr::memchr2(b'\r', b'\n', &decoded).is_none_or(|first| decoded[first] == b'\n');
    if has_lf_ends && memchr::memmem::find(&decoded, b"\r\n").is_none() {
        return decoded;
    }
    let has_lf = decoded.contains(&b'\n');
    let mut unified = Vec::with_capacity(decoded.len());
    for &byte in decoded.iter() {
        while byte == b'\n' && unified.last() == Some(&b'\r') {
            unified.pop();
        }
        unified.push(if byte == b'\r' && !has_lf { b'\n' } else { byte });
    }
    Cow::Owned(unified)
}

#[cfg(test)]
mod tests {
    #[test]
    fn encodings_and_line_ends() {
        let wide = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        for bytes in [
            "\u{feff}ab ä\r\nc\r\r\n".into(),
            "ab ä\rc\r".into(),
            wide(u16::to_le_bytes, "\u{feff}ab ä\r\nc\n"),
            wide(u16::to_le_bytes, "ab ä\nc\n"),
            wide(u16::to_be_bytes, "\u{feff}ab ä\nc\n"),
        ] {
            assert_eq!(str::from_utf8(&super::normalized(&bytes)), Ok("ab ä\nc\n"));
        }
        assert_eq!(&*super::normalized(b"a\n\"\r\"\n"), b"a\n\"\r\"\n");
    }
}
