//! Connects the search to a module and the tools.
//!
//! [`crate::search`] decides what is built and what wins. For each candidate, this module plans, rewrites and checks the
//! kernel, and runs ptxas. Then it installs the winners.

mod arrays;
mod builder;
mod decision;
mod demoter;
mod install;
mod neighbours;
mod outcome;
mod pragma;
mod selected;
mod trace;

pub(super) use demoter::{Demoter, Searches, needs_assembly};
pub(super) use install::{Outcomes, confirm_copies, install};
pub(crate) use outcome::{Figures, Outcome, Progress, SecondBody, Tried};
pub(crate) use pragma::{PRAGMA, PRAGMA_VERSION};
pub(super) use selected::Undemoted;
