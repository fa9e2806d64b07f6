//! Defines the [`Builder`], which the search asks for everything that needs the kernel's code or a tool.

use super::candidate::Candidate;
use super::kernel::Measurement;
use super::limits::Limits;
use super::model::Conditions;
use crate::Error;
use crate::arrays::ArraySet;
use crate::demote::Summary;

/// A builder makes and measures the candidates for one kernel.
pub(crate) trait Builder {
    /// What the builder keeps of a build, so that it can emit the winner. The search never looks inside.
    type Output;

    /// Builds each candidate under `limits`, and returns the builds in the same order. They may run in parallel.
    fn build(&mut self, batch: &[Candidate], limits: &Limits) -> Result<Vec<Build<Self::Output>>, Error>;

    /// Returns whether a build that may never be needed is worth making, if it runs beside one that is needed.
    fn builds_ahead(&self) -> bool;

    /// Returns the bytes of shared memory that these arrays would take.
    fn array_bytes(&self, arrays: ArraySet) -> u64;

    /// Returns the arrays that ptxas has not turned into registers.
    fn kept_arrays(&self) -> Result<ArraySet, Error>;

    /// Has the questions below be about the kernel in which these arrays have moved.
    fn start_from(&mut self, arrays: ArraySet) -> Result<(), Error>;

    /// Returns the most units that the planner counts as live in the untouched kernel.
    fn peak(&self) -> Result<u32, Error>;

    /// Plans the candidate without building it, and returns how many of its values find no room in the slab.
    fn overflow(&self, candidate: Candidate, limits: &Limits) -> Result<usize, Error>;

    /// Returns whether ptxas assembles the untouched kernel under this cap.
    fn accepts_cap(&self, registers: u32) -> bool;

    /// Asks the cost model for the SM's time per finished warp.
    fn cycles_per_warp(&self, conditions: Conditions) -> Result<f64, Error>;
}

/// The result of building one candidate.
pub(crate) struct Build<T> {
    /// What the planner did, if the candidate has a plan.
    pub summary: Option<Summary>,
    pub answer: Answer,
    pub output: T,
}

/// What ptxas said of a build.
#[derive(Debug)]
pub(crate) enum Answer {
    Measured(Measurement),
    /// ptxas refused the build, for this reason.
    Refused(String),
    /// There is no ptxas to ask.
    Unmeasured,
}

/// A trial is a candidate that has been built.
pub(crate) struct Trial<T> {
    pub candidate: Candidate,
    /// The register cap that it was built under.
    pub cap: u32,
    pub build: Build<T>,
}

impl<T> Trial<T> {
    pub fn slab_bytes(&self) -> u64 {
        self.build.summary.map_or(0, |summary| summary.slab_bytes)
    }

    /// Returns whether its plan had values for which the slab had no room.
    pub(super) fn has_overflowed(&self) -> bool {
        self.build.summary.is_some_and(|summary| summary.overflow > 0)
    }

    pub(super) fn measurement(&self) -> Option<&Measurement> {
        match &self.build.answer {
            Answer::Measured(measurement) => Some(measurement),
            Answer::Refused(_) | Answer::Unmeasured => None,
        }
    }
}
