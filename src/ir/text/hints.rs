//! Searches the text of a module for what it says about the machine that it is for.

use memchr::memmem;

use crate::ir::plain::Hints;

/// AMDGPU's code generator makes these intrinsics of branches.
pub(in crate::ir) const LOWERING_MARKS: [&str; 3] = ["llvm.amdgcn.if", "llvm.amdgcn.loop", "llvm.amdgcn.end.cf"];

pub(in crate::ir) fn hints_of_text(text: &[u8]) -> Hints {
    let triple = values_of(text, "target triple").next();
    let cpus = values_of(text, "\"target-cpu\"").collect();
    let feature_lists: Vec<String> = values_of(text, "\"target-features\"").collect();

    let mut hints = Hints::new(triple, cpus, &feature_lists);
    hints.has_full_debug_info = asks_for_full_debug_info(text);

    let is_for_nvptx = hints.triple.as_ref().is_some_and(|triple| triple.starts_with("nvptx"));
    if !is_for_nvptx {
        hints.has_amdgpu_kernel = mentions(text, "amdgpu_kernel ");
        hints.may_be_lowered = LOWERING_MARKS.iter().any(|mark| mentions(text, mark));
    }
    hints
}

/// Returns whether a compile unit in `text` has the emission kind `FullDebug`, by name or by number.
pub(in crate::ir) fn asks_for_full_debug_info(text: &[u8]) -> bool {
    const FIELD: &str = "emissionKind:";
    let mut kinds = memmem::find_iter(text, FIELD).map(|at| text[at + FIELD.len()..].trim_ascii_start());
    kinds.any(|kind| kind.starts_with(b"FullDebug") || kind.starts_with(b"1"))
}

/// Returns whether a `;` precedes this position on its line.
fn is_in_comment(text: &[u8], at: usize) -> bool {
    memchr::memrchr2(b'\n', b';', &text[..at]).is_some_and(|found| text[found] == b';')
}

/// Returns what follows each `word` that is not in a comment.
fn after_each<'a>(text: &'a [u8], word: &'a str) -> impl Iterator<Item = &'a [u8]> {
    memmem::find_iter(text, word).filter(|&at| !is_in_comment(text, at)).map(|at| &text[at + word.len()..])
}

fn mentions(text: &[u8], word: &str) -> bool {
    after_each(text, word).next().is_some()
}

/// Returns the `value` of each `key = "value"`.
fn values_of<'a>(text: &'a [u8], key: &'a str) -> impl Iterator<Item = String> {
    after_each(text, key).filter_map(|rest| {
        let value = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start().strip_prefix(b"\"")?;
        let end = memchr::memchr(b'"', value)?;
        Some(String::from_utf8_lossy(&value[..end]).into_owned())
    })
}
