//! The one place that puts the stages in order.
//!
//! ```text
//! IR ─ declare globals ─ llc -stop-after ─ parse MIR ─ analyse ─┬─ report
//!                                                               │
//!   PTX + table ─ llc -start-after ─ commit ─ verify ─ passes ──┘
//! ```

mod analyze;
mod budget;
mod compile;
mod demotion;
mod diff;
mod input;
mod machine;
mod resume;
mod session;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use analyze::{AfterPass, Analyzed, Detail, FunctionFigures, Sources, Wanted, analyze};
pub(crate) use budget::{Breach, Budget, breaches};
pub(crate) use compile::{Compiled, Request, compile};
pub(crate) use demotion::{Figures, Goal, Outcome, Strategy, Tried};
pub(crate) use diff::{Builds, Pair, before_and_after, diff};
pub use input::Input;

use crate::target::BlockSize;
use crate::target::gpu::Gpu;
use crate::{Error, mir};

/// What every job needs to know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub llc: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    pub gpu: Option<Gpu>,
    pub llc_flags: Vec<String>,
    /// Give llc `llc_flags` and nothing else, as a stand-in for it must.
    pub exact_flags: bool,
    pub function: Option<String>,
    pub block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    pub stop_after: Option<String>,
    pub timeout: Option<Duration>,
}

pub(crate) fn machine_ir(input: &Input, options: &Options) -> Result<mir::Module, Error> {
    Ok(session::Session::new(input, options)?.machine(input.source(), None)?.module)
}
