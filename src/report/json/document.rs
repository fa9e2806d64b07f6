//! What the JSON documents have in common.

use serde::{Serialize, Serializer};

use crate::ir::Frame;

/// The version of every JSON document. Keys may be added under it, never changed.
pub(super) const SCHEMA: u32 = 1;

/// Prints a document indented, with a final newline.
pub(super) fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("every key is a string or a number") + "\n"
}

/// Prints a document without any white space.
pub(in crate::report) fn compact(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("every key is a string or a number")
}

/// An object whose keys are data, and stay in the order in which they are given.
pub(in crate::report) struct InOrder<'a, V>(pub Vec<(&'a str, V)>);

impl<V: Serialize> Serialize for InOrder<'_, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// A source line. Both keys are `null` where the input has no line information.
#[derive(Serialize)]
pub(super) struct LineJson<'a> {
    file: Option<&'a str>,
    line: Option<u64>,
}

impl<'a> LineJson<'a> {
    pub fn new(line: Option<&'a (String, impl Into<u64> + Copy)>) -> Self {
        Self { file: line.map(|(file, _)| file.as_str()), line: line.map(|&(_, line)| line.into()) }
    }

    pub fn of(frame: Option<&'a Frame>) -> Self {
        Self { file: frame.map(|frame| frame.file.as_str()), line: frame.map(|frame| frame.line.into()) }
    }
}
