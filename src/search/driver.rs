//! Runs the search for one kernel.
//!
//! A *round* builds candidates for one register cap, a batch at a time, and ends with a winner or with the reason why
//! there is none. A fixed goal takes one round. `--auto` takes one for each occupancy step, for as long as each step
//! pays. All the rounds draw on one budget of builds.

use super::builder::{Builder, Trial, Verdict};
use super::candidate::Candidate;
use super::goal::{self, Decision, FIXED_ADDRESSES, Goal, Strategy};
use super::kernel::Kernel;
use super::limits::Limits;
use super::ranking::{Ranking, Score};
use super::{gain, order, shortfall};
use crate::Error;
use crate::demote::WORTHWHILE_GAIN;

/// The most candidates that are built for one kernel. Two at a time, that keeps a search within ten plain builds.
pub(crate) const MOST_BUILDS: usize = 10;
/// The size of a batch is fixed, so that the result does not depend on the machine.
const BATCH_SIZE: usize = 2;

/// What the search tried on one kernel, and what it chose.
pub(crate) struct Conclusion<T> {
    /// The limits that the winner meets, or else the first that were tried. It is `None` if nothing was built.
    pub limits: Option<Limits>,
    /// Every trial, in the order in which they were built.
    pub trials: Vec<Trial<T>>,
    /// An index into `trials`, or `None` if the kernel is left alone.
    pub winner: Option<usize>,
    /// What the user should know about the choice.
    pub notes: Vec<String>,
}

/// Searches for the best way to bring `kernel` to `goal`.
///
/// A fixed goal that cannot be reached is an error. `--auto` leaves such a kernel alone instead, and says why.
pub(crate) fn run<B: Builder>(
    kernel: &Kernel<'_>,
    goal: Goal,
    strategy: Strategy,
    builder: &mut B,
) -> Result<Conclusion<B::Output>, Error> {
    let name = kernel.name;
    log::debug!("`{name}` has {} registers, and its goal is {goal:?}", kernel.registers);
    let decision = goal::decide(kernel, goal, strategy).map_err(|error| error.within(format!("`{name}`")))?;
    let (first_limits, strategy) = match decision {
        Decision::Search { cap, strategy } => (Limits::new(kernel, cap), strategy),
        Decision::LeaveAlone(reason) => {
            log::debug!("`{name}` is left alone: {reason}");
            return Ok(Conclusion { limits: None, trials: Vec::new(), winner: None, notes: vec![reason] });
        }
    };

    let mut search = Search { kernel, goal, strategy, builder, trials: Vec::new(), notes: Vec::new() };
    if kernel.has_fixed_addresses {
        search.notes.push(format!("no shared memory is added: {FIXED_ADDRESSES}"));
    }
    search.notes.extend_from_slice(&kernel.caveats);

    let choice = match goal {
        Goal::Auto if kernel.blocks_at(kernel.registers) == Some(0) => search.make_launchable(first_limits)?,
        Goal::Auto => search.climb(first_limits)?,
        Goal::MaxRegisters(_) | Goal::BlocksPerSm(_) => search.round(first_limits)?,
    };

    let Search { trials, mut notes, .. } = search;
    match choice {
        Ok(Winner { index, limits }) => {
            log::debug!("`{name}` gets `{}` at {} registers", trials[index].candidate, limits.registers);
            if let Some(note) = opt_in_note(kernel, trials[index].static_shared(kernel)) {
                notes.push(note);
            }
            Ok(Conclusion { limits: Some(limits), trials, winner: Some(index), notes })
        }
        Err(reason) if goal == Goal::Auto => {
            log::debug!("`{name}` is left alone: {reason}");
            notes.push(reason);
            Ok(Conclusion { limits: Some(first_limits), trials, winner: None, notes })
        }
        Err(reason) => Err(Error::refused(format!("`{name}`: {reason}"))),
    }
}

#[derive(Clone, Copy)]
struct Winner {
    /// An index into [`Search::trials`].
    index: usize,
    limits: Limits,
}

/// A choice is a winner, or the reason why there is none.
type Choice = Result<Winner, String>;

/// An occupancy step under `--auto`.
struct Step {
    winner: Winner,
    /// The winner's predicted speed, where the untouched kernel's is 1.
    gain: f64,
}

impl Step {
    fn prediction(&self) -> String {
        let blocks = self.winner.limits.blocks.unwrap_or(0);
        format!("the cost model predicts {:.3} times the speed at {blocks} blocks per SM", self.gain)
    }
}

/// The state of the search for one kernel.
struct Search<'a, B: Builder> {
    kernel: &'a Kernel<'a>,
    goal: Goal,
    strategy: Strategy,
    builder: &'a mut B,
    /// The trials of all the rounds so far.
    trials: Vec<Trial<B::Output>>,
    notes: Vec<String>,
}

impl<B: Builder> Search<'_, B> {
    /// Takes the first step, which lets the kernel run. One that cannot be launched has no speed to compare steps with.
    fn make_launchable(&mut self, limits: Limits) -> Result<Choice, Error> {
        let choice = self.round(limits)?;
        if choice.is_ok() {
            self.notes.push("it had too many registers to be launched with this block".into());
        }
        Ok(choice)
    }

    /// Takes one occupancy step after another, while each pays and builds are left.
    fn climb(&mut self, first_limits: Limits) -> Result<Choice, Error> {
        let mut reached = match self.try_step(first_limits, 1.0)? {
            Ok(step) => step,
            Err(reason) => return Ok(Err(reason)),
        };

        while self.trials.len() < MOST_BUILDS
            && let Some(limits) = reached.winner.limits.next_step(self.kernel)
        {
            match self.try_step(limits, reached.gain)? {
                Ok(step) => reached = step,
                Err(reason) => {
                    log::debug!("the step to {} registers is not taken: {reason}", limits.registers);
                    break;
                }
            }
        }

        self.notes.push(reached.prediction());
        Ok(Ok(reached.winner))
    }

    /// Runs a round, and returns its winner if that is clearly faster than `gain_so_far`. The inner error says why not.
    fn try_step(&mut self, limits: Limits, gain_so_far: f64) -> Result<Result<Step, String>, Error> {
        let winner = match self.round(limits)? {
            Ok(winner) => winner,
            Err(reason) => return Ok(Err(reason)),
        };

        // A build with a warning wins only if all have one. The cost model cannot see what such a build loses.
        let trial = &self.trials[winner.index];
        if let Some(measurement) = trial.measurement()
            && let Some(warning) = &measurement.added_warning
        {
            return Ok(Err(format!("every build at {} registers is slowed down: {warning}", limits.registers)));
        }

        let step = Step { winner, gain: gain::predict(trial, self.kernel, &limits, self.builder)? };
        if step.gain >= gain_so_far * WORTHWHILE_GAIN {
            log::debug!("{}, which pays", step.prediction());
            Ok(Ok(step))
        } else {
            Ok(Err(format!("{}, which does not pay", step.prediction())))
        }
    }

    /// Builds candidates under `limits` until none is promising or the budget is spent, and chooses among them.
    fn round(&mut self, limits: Limits) -> Result<Choice, Error> {
        log::debug!("searching with the strategy {:?} under {limits:?}", self.strategy);
        let start = self.trials.len();
        loop {
            let batch = self.next_batch(&limits, &self.trials[start..]);
            if batch.is_empty() {
                break;
            }
            let builds = self.builder.build(&batch, &limits)?;
            for (candidate, build) in batch.into_iter().zip(builds) {
                let trial = Trial { candidate, build };
                log_trial(&trial, self.kernel, &limits);
                self.trials.push(trial);
            }
        }

        // Without ptxas a round has a single candidate.
        if self.kernel.measured.is_none() {
            return Ok(Ok(Winner { index: start, limits }));
        }
        let trials = &self.trials[start..];
        let Some(winner) = Ranking::new(trials, self.kernel, &limits).winner() else {
            return Ok(Err(shortfall::explain(trials, self.kernel, limits.registers, self.builder)));
        };
        log::debug!("`{}` ranks first of {} builds: it {}", winner.candidate, trials.len(), winner.score);
        Ok(Ok(Winner { index: start + winner.index, limits }))
    }

    /// Returns the most promising candidates that are not among `tried`, which are the trials of this round.
    fn next_batch(&self, limits: &Limits, tried: &[Trial<B::Output>]) -> Vec<Candidate> {
        let mut batch = Vec::new();
        for candidate in order::proposals(self.kernel, self.goal, self.strategy, limits, tried) {
            let is_tried = tried.iter().any(|trial| trial.candidate == candidate);
            if !is_tried && !batch.contains(&candidate) {
                batch.push(candidate);
            }
        }

        let builds_left = MOST_BUILDS - self.trials.len();
        if builds_left == 0 && !batch.is_empty() {
            log::debug!("all {MOST_BUILDS} builds are spent");
        }
        batch.truncate(BATCH_SIZE.min(builds_left));
        batch
    }
}

/// Returns a note if the added shared memory is what makes the host have to opt in.
fn opt_in_note(kernel: &Kernel<'_>, static_shared: u64) -> Option<String> {
    let launch = &kernel.launch;
    if launch.needs_opt_in(kernel.static_shared) || !launch.needs_opt_in(static_shared) {
        return None;
    }
    Some(format!(
        "static plus dynamic shared memory is now {} bytes, over 48 KiB: the host must set \
         cudaFuncAttributeMaxDynamicSharedMemorySize to {} before the launch",
        static_shared + launch.dynamic_bytes(),
        launch.dynamic_bytes()
    ))
}

fn log_trial<T>(trial: &Trial<T>, kernel: &Kernel<'_>, limits: &Limits) {
    let candidate = trial.candidate;
    match (Score::of(trial, kernel, limits), &trial.build.verdict) {
        (Some(score), _) => log::debug!("`{candidate}` {score}"),
        (None, Verdict::Measured(measurement)) => log::debug!("`{candidate}` misses the limits: {measurement:?}"),
        (None, Verdict::Refused(reason)) => log::debug!("ptxas refuses `{candidate}`: {reason}"),
        (None, Verdict::Unmeasured) => log::debug!("`{candidate}` is built, but there is no ptxas to measure it"),
    }
}
