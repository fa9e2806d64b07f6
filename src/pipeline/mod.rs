//! Each command's stages, in order. The work is done in the folders that they call.
//!
//! ```text
//! request ─► front ─┬─► inspect ─► judge ─┬─► report
//!                   └─► rewrite ──────────┘
//! ```

mod compile;
mod cures;
mod embedded;
mod survey;
#[cfg(test)]
#[cfg(feature = "llvm")]
mod tests;
mod trials;

pub(crate) use compile::{Compilation, check, compile, compile_to_measure, is_for_nvidia, machine_ir};
pub(crate) use survey::{analyze, diff, survey};
