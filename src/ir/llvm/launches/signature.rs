//! Reads what a mangled C++ name says about a function's parameters.

use crate::symbols::demangle;

/// A parameter of a built-in type or a pointer type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scalar {
    /// The width is `None` where it depends on the platform.
    pub bits: Option<u32>,
    pub is_unsigned: bool,
    pub is_float: bool,
}

/// Returns one element for each parameter, which is `None` if the parameter may be a structure.
pub(super) fn parameters(symbol: &str) -> Option<Vec<Option<Scalar>>> {
    let signature = demangle(symbol)?;
    Some(parameter_types(&signature)?.into_iter().map(scalar).collect())
}

/// Splits the list of parameters with which a demangled name ends.
///
/// The name is scanned backwards, because what comes before the list may have parentheses too.
fn parameter_types(signature: &str) -> Option<Vec<&str>> {
    let text = signature.strip_suffix(')')?;
    let mut types = Vec::new();
    let mut end = text.len();
    let mut depth = 0;
    for (index, character) in text.char_indices().rev() {
        match character {
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            _ => {}
        }

        let opens_list = depth < 0;
        if opens_list || (depth == 0 && character == ',') {
            let ty = &text[index + 1..end];
            if !ty.is_empty() {
                types.push(ty.trim());
            }
            end = index;
        }
        if opens_list {
            types.reverse();
            return Some(types);
        }
    }
    None
}

fn scalar(ty: &str) -> Option<Scalar> {
    let bits = match ty.trim_start_matches("unsigned ").trim_start_matches("signed ") {
        "bool" | "char" => Some(8),
        "short" => Some(16),
        "int" | "float" => Some(32),
        "long long" | "double" => Some(64),
        "long" => None,
        pointer if pointer.ends_with('*') => None,
        _ => return None,
    };
    Some(Scalar { bits, is_unsigned: ty.starts_with("unsigned "), is_float: matches!(ty, "float" | "double") })
}
