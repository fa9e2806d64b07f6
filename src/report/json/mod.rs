//! The formats that users store and read back, as types that serde writes.
//!
//! A struct is an object, and its fields are the keys, in order. An `Option` is written as `null`, unless it is
//! flattened or skipped, which leaves its keys out. `docs/formats.md` says what each key means, and the test in this
//! folder fails when a key is only there or only here.

mod analysis;
mod arrays;
mod check;
mod document;
mod explain;
mod figures;
mod launches;
mod machine;
mod profiled;
mod results;
mod sarif;
mod table;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use analysis::{analysis_json, diff_json};
pub(crate) use check::check_json;
pub(super) use document::{InOrder, compact};
pub(crate) use launches::{launches_json, profile_json};
pub(crate) use results::{results_csv, results_json};
pub(crate) use sarif::analysis_sarif;
pub(crate) use table::{drop_ins_table_json, renames_json, table_json};
