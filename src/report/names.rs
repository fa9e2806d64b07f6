//! How reports name source lines, and functions in full.

use std::path::Path;

use super::text::{printable, shortened};
use crate::ir::Frame;
use crate::symbols::{demangle, last_name};

const WIDEST_INLINED_NAME: usize = 40;
const WIDEST_PATH: usize = 40;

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
