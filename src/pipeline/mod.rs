//! The pipeline puts the stages in order. Start with `stages.rs`, which lists them for each command.
//!
//! ```text
//! IR ─ take in ─ declare globals ─ llc -stop-after ─ parse MIR ─ analyse ─┬─ report
//!                                                                         │
//!             PTX + table ─ llc -start-after ─ commit ─ verify ─ passes ──┘
//! ```
//!
//! PTX as input skips both runs of llc: it is parsed, and the edits go straight into its text.

mod analyze;
mod baseline;
mod breaches;
mod budget;
mod check;
mod compile;
mod decoded;
mod demotion;
mod diff;
mod failure;
mod host;
mod input;
mod intake;
mod launched;
mod llc_flags;
mod llvm;
mod machine;
mod messages;
mod options;
mod overlay;
mod ptx_input;
mod recognize;
mod resume;
mod selection;
mod session;
mod settings;
mod stages;
mod survey;
mod threads;
mod too_new;

pub(crate) use analyze::{AfterPass, Analyzed, Detail, FunctionFigures, Saving, Sources, Trial, TrialResult, Wanted};
pub(crate) use baseline::{Baseline, Comparison, Regression};
pub(crate) use breaches::{Breach, breaches};
pub(crate) use budget::Budget;
pub(crate) use check::Checked;
pub(crate) use compile::{Compiled, Emit, Overlaying, Request};
pub(crate) use demotion::{Candidate, Figures, Goal, Launcher, Outcome, Strategy, Tried, TunedFor};
pub(crate) use diff::{Builds, Pair};
pub(crate) use host::launches;
pub use input::Input;
pub(crate) use messages::DEBUG_BUILD;
pub(crate) use options::Options;
pub(crate) use overlay::{OverlaidArray, Overlay};
pub(crate) use settings::{Entry, Settings, nearest};
pub(crate) use stages::{analyze, check, compile, diff, is_for_nvidia, machine_ir};
pub(crate) use survey::{Subject, survey};
