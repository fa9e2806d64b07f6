//! Connects the search to a module and the tools.
//!
//! [`crate::search`] decides what is built and what wins. For each candidate, this module plans, rewrites and checks the
//! kernel, and runs ptxas. Then it installs the winners. All that depends on the language is behind [`rewritable`].

mod builder;
mod call_tree;
mod decision;
mod demoter;
mod install;
mod mir_module;
mod mir_slice;
mod neighbours;
mod outcome;
mod ptx_module;
mod rewritable;
#[cfg(test)]
#[cfg(feature = "llvm")]
mod tests;
mod trace;

pub(super) use call_tree::CallTree;
pub(super) use demoter::{Demoter, Outcomes, confirm_copies};
pub(super) use mir_module::MirModule;
pub(crate) use outcome::{Figures, Outcome, Progress, Tried};
pub(super) use ptx_module::{PtxModule, tighten_bounds};
pub(super) use rewritable::PRAGMA_VERSION;

pub(crate) use crate::search::{Candidate, Goal, Launcher, Strategy, TunedFor};
