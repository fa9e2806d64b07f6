//! Finds the shared arrays that a piece of PTX declares, and works out their sizes.

use super::declaration::{element_bytes, qualifiers};
use super::reader::{Kind, Statement, statements};
use super::token::{Span, integer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedArray {
    pub name: String,
    pub bytes: u64,
    pub align: u64,
    /// Whether it is declared `.extern`. If it has no size either, the launch gives it one.
    pub is_external: bool,
}

/// Returns every `.shared` variable in `ptx`, which may be a module or a few statements of inline assembly.
pub(crate) fn shared_arrays(ptx: &str) -> Vec<SharedArray> {
    statements(Span::whole(ptx)).flat_map(declared_by).collect()
}

/// Returns a bound on the static shared memory of any one kernel: all arrays of the module, each with the most padding.
pub(crate) fn declared_shared_bytes(ptx: &str) -> u64 {
    let mut total = 0_u64;
    for array in shared_arrays(ptx) {
        total = total.saturating_add(array.bytes).saturating_add(array.align.max(16));
    }
    total
}

/// Returns the shared arrays that one statement declares.
pub(crate) fn declared_by(statement: Statement<'_>) -> Vec<SharedArray> {
    declared_in("shared", statement)
}

/// Returns the variables that one statement declares in local memory.
pub(crate) fn local_variables(statement: Statement<'_>) -> Vec<SharedArray> {
    declared_in("local", statement)
}

fn declared_in(space: &str, statement: Statement<'_>) -> Vec<SharedArray> {
    if statement.kind != Kind::Declaration || !statement.content.text().contains(space) {
        return Vec::new();
    }

    let words: Vec<&str> = statement.content.words().collect();
    let mut previous = "";
    for (index, &word) in words.iter().enumerate() {
        // In `.param .u64 .ptr .shared`, the word only says where an address points.
        if has_qualifier(word, space) && previous != ".ptr" {
            let is_external = previous == ".extern" || has_qualifier(word, "extern");
            return read_variables(&words[index..], is_external);
        }
        previous = word;
    }
    Vec::new()
}

fn has_qualifier(word: &str, wanted: &str) -> bool {
    word.starts_with('.') && qualifiers(word).any(|qualifier| qualifier == wanted)
}

/// Reads the words of a declaration such as `.shared .align 4 .f32 a[16][4], b`.
fn read_variables(words: &[&str], is_external: bool) -> Vec<SharedArray> {
    let first_name = words.iter().position(|word| !word.starts_with('.') && integer(word).is_none());
    let (type_words, variables) = words.split_at(first_name.unwrap_or(words.len()));

    let element = element_bytes(type_words.iter().flat_map(|word| qualifiers(word)));
    // The only number among the words of a type is that of `.align`.
    let align = type_words.iter().find_map(|word| integer(word)).unwrap_or(element).max(1);

    let mut arrays = Vec::new();
    for variable in variables.split(|&word| word == ",") {
        let Some((&name, dimensions)) = variable.split_first() else { continue };
        let mut bytes = if dimensions.starts_with(&["[", "]"]) { 0 } else { element };
        for size in dimensions.iter().filter_map(|word| integer(word)) {
            bytes = bytes.saturating_mul(size);
        }
        arrays.push(SharedArray { name: name.to_owned(), bytes, align, is_external });
    }
    arrays
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_declarations_declare() {
        let ptx = ".extern .shared .align 16 .b8 rest[];
            .entry k(.param .u64 .ptr .shared p) {
                .shared.v2.f32 a[3][2], b;
                .loc 1 2 3
                ld.volatile .shared .u32 r, [a];
            }";
        let arrays = shared_arrays(ptx);
        let found: Vec<_> = arrays.iter().map(|a| (a.name.as_str(), a.bytes, a.align, a.is_external)).collect();
        assert_eq!(found, [("rest", 0, 16, true), ("a", 48, 8, false), ("b", 8, 8, false)]);
    }
}
