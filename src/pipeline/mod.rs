//! The one place that puts the stages in order.
//!
//! ```text
//! IR ─ take in ─ declare globals ─ llc -stop-after ─ parse MIR ─ analyse ─┬─ report
//!                                                                         │
//!             PTX + table ─ llc -start-after ─ commit ─ verify ─ passes ──┘
//! ```

mod analyze;
mod budget;
mod check;
mod compile;
mod demotion;
mod diff;
mod failure;
mod host;
mod input;
mod intake;
mod machine;
mod recognize;
mod resume;
mod selection;
mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use analyze::{AfterPass, Analyzed, Detail, FunctionFigures, Saving, Sources, Wanted, analyze};
pub(crate) use budget::{Breach, Budget, breaches};
pub(crate) use check::{Checked, check};
pub(crate) use compile::{Compiled, Emit, Request, compile};
pub(crate) use demotion::{Figures, Goal, Outcome, Strategy, Tried};
pub(crate) use diff::{Builds, Pair, diff};
pub(crate) use host::launches;
pub use input::Input;

use crate::target::{BlockSize, Processor};
use crate::toolchain::Ptxas;
use crate::{Error, mir};

/// What is said wherever a figure comes from a build for debugging.
pub(crate) const DEBUG_BUILD: &str =
    "ptxas's figures are those of a debug build, which is not optimised; line tables alone do not make one";

/// What every job needs to know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub llc: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    pub ptxas_flags: Vec<String>,
    pub gpu: Option<Processor>,
    pub llc_flags: Vec<String>,
    /// Give llc `llc_flags` and nothing else, as a stand-in for it must.
    pub exact_flags: bool,
    pub function: Option<String>,
    pub block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    pub stop_after: Option<String>,
    pub timeout: Option<Duration>,
    pub libraries: Vec<Input>,
    /// Rename visible symbols too.
    pub fix: bool,
    pub specialize: bool,
    pub host: Option<Input>,
    /// Set on intake: what `host` says, by kernel.
    pub launched: BTreeMap<String, host::Launched>,
    /// Set on intake: the IR has been through the passes before instruction selection.
    pub starts_at_selection: bool,
}

impl Options {
    /// Whether the module itself is to be changed before llc gets it.
    pub fn mends(&self) -> bool {
        self.fix || self.specialize || !self.libraries.is_empty()
    }

    pub fn find_ptxas(&self) -> Result<Option<Ptxas>, Error> {
        Ptxas::find(self.ptxas.as_deref(), &self.ptxas_flags, self.timeout)
    }

    /// Whether there is anything to hold against the module's kernels.
    fn describes_launches(&self) -> bool {
        self.function.is_some() || self.block.is_some() || self.dynamic_shared.is_some() || self.host.is_some()
    }
}

pub(crate) fn machine_ir(input: &Input, options: &Options) -> Result<mir::Module, Error> {
    intake::with_taken(input, options, None, |taken| {
        Ok(session::Session::new(&taken.input, &taken.options)?.machine(taken.input.source(), None)?.module)
    })
}

/// For jobs that mostly wait for a tool, and so should not take a thread from the pool that computes.
fn side_by_side<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    // If every thread of the pool slept on a helper that needs the pool, none would ever wake.
    if rayon::current_thread_index().is_some() {
        return (one(), other());
    }
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
    })
}
