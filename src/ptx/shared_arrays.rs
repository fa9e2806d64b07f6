//! The shared arrays that a piece of PTX declares.

use super::token::integer;
use super::tokens;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedArray {
    pub name: String,
    pub bytes: u64,
    pub align: u64,
    /// An external array without a size gets it from the launch.
    pub is_external: bool,
}

/// Every `.shared` variable in `ptx`, which may be a module or a few statements of inline assembly.
pub(crate) fn shared_arrays(ptx: &str) -> Vec<SharedArray> {
    let mut arrays = Vec::new();
    let mut words = tokens(ptx).map(|token| token.text);
    let (mut previous, mut in_instruction) = (";", false);
    while let Some(word) = words.next() {
        if matches!(previous, ";" | "{" | "}" | ":") {
            in_instruction = !word.starts_with('.');
        }
        // In `ld .shared` and in `.param .u64 .ptr .shared`, the word only says where an address points.
        let may_declare = word.starts_with('.') && !in_instruction && previous != ".ptr";
        if may_declare && qualifiers(word).any(|part| part == "shared") {
            let is_external = previous == ".extern" || qualifiers(word).any(|part| part == "extern");
            let mut declaration = vec![word];
            declaration.extend(words.by_ref().take_while(|&word| word != ";"));
            read_declaration(&declaration, is_external, &mut arrays);
            previous = ";";
        } else {
            previous = word;
        }
    }
    arrays
}

/// PTX needs no space between qualifiers, so one word can hold several.
fn qualifiers(word: &str) -> impl Iterator<Item = &str> {
    word.split('.').skip(1)
}

/// The bytes of one element, as the qualifiers of an instruction or a declaration give them: 16 for `v4` and `f32`.
pub(crate) fn element_bytes<'a>(qualifiers: impl Iterator<Item = &'a str>) -> u64 {
    let (mut lanes, mut bits) = (1, 8);
    for qualifier in qualifiers {
        let digits = qualifier.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let kind = &qualifier[..qualifier.len() - digits.len()];
        let (digits, packed) = digits.strip_suffix("x2").map_or((digits, 1), |digits| (digits, 2));
        match (kind, digits.parse::<u8>()) {
            ("v", Ok(count)) => lanes = u64::from(count),
            ("b" | "s" | "u" | "f" | "bf", Ok(width)) => bits = packed * u64::from(width),
            _ => {}
        }
    }
    lanes * bits / 8
}

/// Reads the words of a declaration such as `.shared .align 4 .f32 a[16][4], b`.
fn read_declaration(words: &[&str], is_external: bool, arrays: &mut Vec<SharedArray>) {
    let first_name = words.iter().position(|word| !word.starts_with('.') && integer(word).is_none());
    let (head, variables) = words.split_at(first_name.unwrap_or(words.len()));
    let element = element_bytes(head.iter().flat_map(|word| qualifiers(word)));
    let align = head.iter().find_map(|word| integer(word)).unwrap_or(element).max(1);
    for variable in variables.split(|&word| word == ",") {
        let Some((name, dimensions)) = variable.split_first() else { continue };
        let mut bytes = if dimensions.starts_with(&["[", "]"]) { 0 } else { element };
        for size in dimensions.iter().filter_map(|word| integer(word)) {
            bytes = bytes.saturating_mul(size);
        }
        arrays.push(SharedArray { name: (*name).to_owned(), bytes, align, is_external });
    }
}
