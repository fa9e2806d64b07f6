//! A thread's arrays in local memory, as the table and `--explain` both list them.

use serde::Serialize;

use crate::arrays::{Array, Index};

#[derive(Serialize)]
pub(super) struct LocalArrayJson<'a> {
    function: &'a str,
    offset: u64,
    bytes: u64,
    index: Index,
    stays_because: Option<&'a str>,
}

pub(super) fn local_array((array, reason): &(Array, Option<String>)) -> LocalArrayJson<'_> {
    let Array { ref function, offset, bytes, index, .. } = *array;
    LocalArrayJson { function, offset, bytes, index, stays_because: reason.as_deref() }
}
