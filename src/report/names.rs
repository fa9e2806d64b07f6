//! How reports name functions in full, source lines, and places in inlined code.

use std::path::Path;

use super::text::{printable, shortened};
use crate::explain::own_index;
use crate::ir::Frame;
use crate::symbols::{demangle, last_name, terse_name};

const WIDEST_INLINED_NAME: usize = 40;
const WIDEST_PATH: usize = 40;
const WIDEST_CALLEE: usize = 40;

/// Returns a symbol as its source spells it.
pub(super) fn full_name(symbol: &str) -> String {
    printable(&demangle(symbol).unwrap_or_else(|| symbol.to_owned()))
}

/// Returns `file:line`.
pub(super) fn line_of(frame: &Frame) -> String {
    format!("{}:{}", file_name(frame), frame.line)
}

/// A long path loses its folders, since headers are known by their name.
pub(super) fn file_name(frame: &Frame) -> String {
    let mut file = frame.file.as_str();
    if file.len() > WIDEST_PATH
        && let Some(name) = Path::new(file).file_name().and_then(|name| name.to_str())
    {
        file = name;
    }
    printable(file)
}

/// Returns the name of a frame's function. A long one loses its scopes and template arguments first.
pub(super) fn inlined_name(frame: &Frame) -> String {
    if frame.function.chars().count() <= WIDEST_INLINED_NAME {
        return printable(&frame.function);
    }
    shortened(&last_name(&frame.function), WIDEST_INLINED_NAME)
}

/// Returns a line with the calls that it was inlined at, such as `a.h:3 in f, inlined at b.cu:9`.
pub(super) fn place(frames: &[Frame]) -> String {
    let Some((outermost, inlined)) = frames.split_last() else { return String::new() };
    let mut text = String::new();
    for frame in inlined {
        text += &format!("{} in {}, inlined at ", line_of(frame), inlined_name(frame));
    }
    text + &line_of(outermost)
}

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
    match last_name(&name).as_str() {
        "" => format!(", in {}", line_of(called)),
        name => format!(", in {} ({})", shortened(name, WIDEST_CALLEE), line_of(called)),
    }
}
