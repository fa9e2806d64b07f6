//! Tells which statements of a kernel each of its bodies has for itself, and which they have in common.

use crate::ptx::{self, Function, Kind, Statement};

/// Returns whether the kernel declares a variable that a second body could not have in common with the first.
pub(crate) fn has_variable_in_scope(kernel: &Function) -> bool {
    let is_static = |statement| matches!(space_of(statement), Some("shared" | "global" | "const"));
    with_depths(kernel).any(|(statement, depth)| depth > 0 && is_static(statement))
}

/// Returns each statement of the body, with the number of scopes around it.
pub(super) fn with_depths(function: &Function) -> impl Iterator<Item = (Statement<'_>, usize)> {
    let mut depth = 0_usize;
    ptx::statements(function.body()).map(move |statement| {
        match statement.kind {
            Kind::OpenBrace => depth += 1,
            Kind::CloseBrace => depth = depth.saturating_sub(1),
            _ => {}
        }
        (statement, depth)
    })
}

/// Returns the state space of a declaration.
pub(super) fn space_of(statement: Statement<'_>) -> Option<&str> {
    let words =
        statement.content.words().take_while(|word| statement.kind == Kind::Declaration && word.starts_with('.'));
    words.flat_map(ptx::qualifiers).find(|word| matches!(*word, "shared" | "global" | "const" | "local"))
}

/// Returns whether both bodies have this statement in common, if it stands outside all scopes.
pub(super) fn is_for_whole_kernel(statement: Statement<'_>) -> bool {
    ptx::is_spilling_pragma(statement) || space_of(statement).is_some()
}
