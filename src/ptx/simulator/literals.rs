//! The simulator's lexer cuts integers to 32 bits. These functions find the literals that this harms, and respell them.

pub(super) fn is_literal(operand: &str) -> bool {
    operand.starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

/// Returns the value of a decimal or hexadecimal integer, which may have a sign.
pub(super) fn integer(text: &str) -> Option<i128> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => (-1, unsigned),
        None => (1, text),
    };
    let digits = unsigned.strip_suffix('U').unwrap_or(unsigned);
    let magnitude = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
        _ => digits.parse(),
    };
    Some(sign * i128::from(magnitude.ok()?))
}

pub(super) fn fits_32_bits(value: i128) -> bool {
    i32::try_from(value).is_ok()
}

/// Spells 64 bits as a double, of which the lexer reads every bit.
pub(super) fn wide_literal(value: i128) -> String {
    format!("0d{:016X}", value as u64)
}
