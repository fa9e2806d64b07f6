//! Connects the search to MIR and the tools.
//!
//! [`crate::search`] decides what is built and what wins. For each candidate, this module plans, rewrites and checks the
//! kernel, resumes llc and runs ptxas. Then it installs the winner in the module.

mod builder;
mod call_tree;
mod demoter;
mod install;
mod outcome;

pub(super) use builder::PRAGMA_VERSION;
pub(super) use call_tree::CallTree;
pub(super) use demoter::{Demoter, confirm_copies};
pub(crate) use outcome::{Figures, Outcome, Progress, Tried};

pub(crate) use crate::search::{Goal, Strategy};
