//! PTX allows fewer names than LLVM does. This file says what is wrong with a name, and finds a replacement.

/// These were found by offering ptxas 13.5 every short identifier, and every word in its own binary.
const RESERVED: [&str; 5] = ["A7", "WARP_SZ", "function_name", "inlined_at", "__tcgen05_tmem_max_col_size"];
const RESERVED_PREFIXES: [&str; 2] = ["__nv_ptx_builtin_ocg_", "$L_"];

/// llc declares these, with a number at the end, inside functions.
const GENERATED_STEMS: [&str; 5] = ["param", "retval", "func_retval", "prototype_", "__local_depot"];

/// llc writes this for each byte that PTX does not allow in a name.
const ESCAPE: &str = "_$_";

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

/// A flaw is the reason why PTX does not allow a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// The name has a dot, which llc prints and ptxas rejects.
    Dot,
    /// The name has a character on which llc aborts.
    Character,
    /// The name starts with a digit, or is `_` or `$` alone.
    Start,
    /// ptxas or llc keeps the name for itself.
    Reserved,
}

pub(crate) fn flaw(name: &[u8]) -> Option<Flaw> {
    if name.iter().any(|&byte| !is_name_byte(byte) && byte != b'.') {
        Some(Flaw::Character)
    } else if name.contains(&b'.') {
        Some(Flaw::Dot)
    } else if matches!(name, [b'0'..=b'9', ..] | [b'_' | b'$']) {
        Some(Flaw::Start)
    } else if is_reserved(name) {
        Some(Flaw::Reserved)
    } else {
        None
    }
}

fn is_reserved(name: &[u8]) -> bool {
    RESERVED.iter().any(|word| word.as_bytes() == name)
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// A symbol is shadowed where llc declares the same name itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shadow<'a> {
    /// The symbol is shadowed in this function, if that has a parameter of this number.
    Parameter(&'a str, usize),
    /// The symbol may be shadowed in any function.
    Generated,
}

pub(crate) fn shadow(name: &str) -> Option<Shadow<'_>> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    if let Ok(number) = name[stem.len()..].parse() {
        if let Some(function) = stem.strip_suffix("_param_") {
            return Some(Shadow::Parameter(function, number));
        }
        if GENERATED_STEMS.contains(&stem) {
            return Some(Shadow::Generated);
        }
    }
    if name == "temp_param_reg" {
        return Some(Shadow::Generated);
    }
    name.strip_suffix("_vararg").map(|function| Shadow::Parameter(function, 0))
}

/// Spells a name as llc spells that of a local symbol.
pub(crate) fn escaped(name: &[u8]) -> String {
    let mut escaped = String::new();
    for &byte in name {
        if is_name_byte(byte) {
            escaped.push(char::from(byte));
        } else {
            escaped += ESCAPE;
        }
    }
    escaped
}

/// Returns the names to try in place of `name`, in order and without end. None has a flaw or a shadow.
pub(crate) fn replacements(name: &[u8]) -> impl Iterator<Item = String> {
    let mut stem = escaped(name);
    if flaw(stem.as_bytes()).is_some() {
        stem.insert_str(0, ESCAPE);
    }

    let plain = std::iter::once(stem.clone());
    let numbered = (1..).map(move |number| format!("{stem}${number}"));
    plain.chain(numbered).filter(|name| shadow(name).is_none())
}
