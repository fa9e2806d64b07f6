//! Which names PTX allows.

/// Found by offering ptxas 13.5 every short identifier, and every word in its own binary.
const RESERVED: [&str; 5] = ["A7", "WARP_SZ", "function_name", "inlined_at", "__tcgen05_tmem_max_col_size"];
const RESERVED_PREFIXES: [&str; 2] = ["__nv_ptx_builtin_ocg_", "$L_"];

/// llc declares these, with a number at the end, inside functions.
const GENERATED_STEMS: [&str; 5] = ["param", "retval", "func_retval", "prototype_", "__local_depot"];

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// llc prints it, and ptxas rejects it.
    Dot,
    /// llc aborts.
    Character,
    Start,
    Reserved,
}

pub(crate) fn flaw(name: &[u8]) -> Option<Flaw> {
    let is_reserved = RESERVED.iter().any(|word| word.as_bytes() == name)
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    match name {
        _ if !name.iter().all(|&byte| is_name_byte(byte) || byte == b'.') => Some(Flaw::Character),
        _ if name.contains(&b'.') => Some(Flaw::Dot),
        [b'0'..=b'9', ..] | [b'_' | b'$'] => Some(Flaw::Start),
        _ => is_reserved.then_some(Flaw::Reserved),
    }
}

/// Where llc declares the same name itself, so that the symbol would be hidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shadow<'a> {
    /// In this function, if it has a parameter of that number.
    Parameter(&'a str, usize),
    /// In any function.
    Generated,
}

pub(crate) fn shadow(name: &str) -> Option<Shadow<'_>> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match (stem.strip_suffix("_param_"), name[stem.len()..].parse()) {
        (Some(function), Ok(number)) => Some(Shadow::Parameter(function, number)),
        (None, Ok(_)) if GENERATED_STEMS.contains(&stem) => Some(Shadow::Generated),
        _ if name == "temp_param_reg" => Some(Shadow::Generated),
        _ => name.strip_suffix("_vararg").map(|function| Shadow::Parameter(function, 0)),
    }
}

/// As llc spells a local symbol.
pub(crate) fn escaped(name: &[u8]) -> String {
    name.iter().map(|&byte| if is_name_byte(byte) { char::from(byte).to_string() } else { "_$_".into() }).collect()
}

/// Names to try in order. None has a flaw or a shadow.
pub(crate) fn replacements(name: &[u8]) -> impl Iterator<Item = String> {
    let mut stem = escaped(name);
    if flaw(stem.as_bytes()).is_some() {
        stem.insert_str(0, "_$_");
    }
    let suffixes = [String::new()].into_iter().chain((1..).map(|number| format!("${number}")));
    suffixes.map(move |suffix| format!("{stem}{suffix}")).filter(|name| shadow(name).is_none())
}
