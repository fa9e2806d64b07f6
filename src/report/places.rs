//! How reports name a place in inlined code: by the user's own line first.

use super::names::{line_of, place};
use super::text::shortened;
use crate::explain::own_index;
use crate::ir::Frame;
use crate::symbols::terse_name;

const WIDEST_CALLEE: usize = 40;

/// Returns the user's own line, and the library function that it calls, such as `a.cu:9, in Sum (block.cuh:330)`.
pub(super) fn own_place(frames: &[Frame]) -> String {
    let own = own_index(frames);
    let Some(frame) = frames.get(own) else { return String::new() };
    line_of(frame) + &through_library(&frames[..own])
}

/// Does the same, with each call that the user's line was itself inlined at.
pub(super) fn own_place_with_callers(frames: &[Frame]) -> String {
    let (library, own) = frames.split_at(own_index(frames));
    place(own) + &through_library(library)
}

fn through_library(library: &[Frame]) -> String {
    let Some(called) = library.last() else { return String::new() };
    let name = terse_name(&called.function).unwrap_or_else(|| called.function.clone());
    match without_scope_and_arguments(&name).as_str() {
        "" => format!(", in {}", line_of(called)),
        name => format!(", in {} ({})", shortened(name, WIDEST_CALLEE), line_of(called)),
    }
}

/// Returns the `Sum` of `cub::BlockScan<int, 4>::Sum<8>`.
fn without_scope_and_arguments(name: &str) -> String {
    let mut depth = 0_u32;
    let mut outside = String::new();
    for character in name.chars() {
        match character {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => outside.push(character),
            _ => {}
        }
    }
    outside.rsplit("::").next().unwrap_or_default().to_owned()
}
