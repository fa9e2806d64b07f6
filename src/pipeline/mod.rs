//! Each command's stages, in order. The work is done in the folders that they call.
//!
//! ```text
//! request ─► front ─┬─► inspect ─► judge ─┬─► report
//!                   └─► rewrite ──────────┘
//! ```

mod compile;
mod cures;
mod embedded;
mod lds_trials;
mod survey;
#[cfg(test)]
#[cfg(feature = "llvm")]
mod tests;
mod trials;

pub(crate) use compile::{Compilation, check, compile, compile_to_measure, machine_ir, settings_may_rewrite};
pub(crate) use survey::{analyze, diff, survey};
