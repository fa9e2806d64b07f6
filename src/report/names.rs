//! How reports name functions and source lines.

use std::path::Path;

use super::text::{printable, shortened};
use crate::ir::Frame;
use crate::symbols::{demangle, terse_name};

const WIDEST_NAME_IN_TABLE: usize = 60;
const WIDEST_INLINED_NAME: usize = 40;
const WIDEST_PATH: usize = 40;

/// Returns a symbol as its source spells it.
pub(super) fn full_name(symbol: &str) -> String {
    printable(&demangle(symbol).unwrap_or_else(|| symbol.to_owned()))
}

/// Returns a symbol as its source spells it, cut to fit a table.
pub(super) fn display_name(symbol: &str) -> String {
    let name = full_name(symbol);
    if name.chars().count() <= WIDEST_NAME_IN_TABLE {
        return name;
    }

    // What tells long names apart is the function's own name and its template arguments, so those are cut last.
    match terse_name(symbol) {
        Some(terse) if terse.len() > WIDEST_NAME_IN_TABLE => shortened(without_scope(&terse), WIDEST_NAME_IN_TABLE),
        Some(terse) => shortened(&terse, WIDEST_NAME_IN_TABLE),
        None => shortened(&name, WIDEST_NAME_IN_TABLE),
    }
}

/// Returns the `f<b::T>` of `a::f<b::T>`.
fn without_scope(name: &str) -> &str {
    let arguments_start = name.find('<').unwrap_or(name.len());
    match name[..arguments_start].rfind("::") {
        Some(separator) => &name[separator + "::".len()..],
        None => name,
    }
}

/// Returns `file:line`. A long path loses its folders, since headers are known by their name.
pub(super) fn line_of(frame: &Frame) -> String {
    let mut file = frame.file.as_str();
    if file.len() > WIDEST_PATH
        && let Some(name) = Path::new(file).file_name().and_then(|name| name.to_str())
    {
        file = name;
    }
    format!("{}:{}", printable(file), frame.line)
}

/// Returns a line with the calls that it was inlined at, such as `a.h:3 in f, inlined at b.cu:9`.
pub(super) fn place(frames: &[Frame]) -> String {
    let Some((outermost, inlined)) = frames.split_last() else { return String::new() };
    let mut text = String::new();
    for frame in inlined {
        text += &format!("{} in {}, inlined at ", line_of(frame), shortened(&frame.function, WIDEST_INLINED_NAME));
    }
    text + &line_of(outermost)
}
