//! What the JSON documents have in common.

use serde_json::{Map, Value};

use crate::target::RegClass;

/// The version of every JSON document. Keys may be added under it, never changed.
pub(super) const SCHEMA: u32 = 1;

/// Prints a document indented, with a final newline.
pub(super) fn pretty(document: &Value) -> String {
    format!("{document:#}\n")
}

/// Returns an object with a key for each class whose count is above 0.
pub(super) fn by_class(counts: impl IntoIterator<Item = (RegClass, u32)>) -> Map<String, Value> {
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(class, count)| (class.name().into(), count.into()))
        .collect()
}
