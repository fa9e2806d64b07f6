//! Runs the rounds of a search.
//!
//! A *round* builds candidates for one register cap, a batch at a time, and ends with a winner or with the reason why
//! there is none.

use self::Attempt::{Reached, Unmet};
use super::builder::{Answer, Builder, Trial};
use super::candidate::Candidate;
use super::goal::{Goal, Strategy};
use super::kernel::Kernel;
use super::limits::Limits;
use super::order::Round;
use super::ranking::{Aim, Entry, Ranking, Score};
use super::{gain, shortfall};
use crate::Error;
use crate::arrays::ArraySet;

/// The size of a batch is fixed, so that the result does not depend on the machine.
const BATCH_SIZE: usize = 2;
/// `--auto` removes spills only by a build for which the cost model predicts this speed or more.
const NO_LOSS: f64 = 0.995;
/// It prefers a costlier build only if that is predicted to be so much faster.
const NOTICEABLE: f64 = 1.02;

#[derive(Clone, Copy)]
pub(super) struct Winner {
    /// An index into [`Search::trials`].
    pub index: usize,
    pub limits: Limits,
}

/// What an attempt has reached, or the reason why it has not. That is no error, since a kernel may be left alone.
pub(super) enum Attempt<T> {
    Reached(T),
    Unmet(String),
}

pub(super) type Choice = Attempt<Winner>;

/// The state of the search for one kernel.
pub(super) struct Search<'a, B: Builder> {
    pub kernel: &'a Kernel<'a>,
    pub goal: Goal,
    pub strategy: Strategy,
    /// The arrays that have moved in `kernel`.
    pub arrays: ArraySet,
    pub builder: &'a mut B,
    /// The trials of all the rounds so far.
    pub trials: Vec<Trial<B::Output>>,
    pub notes: Vec<String>,
    pub first_limits: Option<Limits>,
    /// The planner's peak, once it has been asked for.
    pub peak: Option<u32>,
}

impl<B: Builder> Search<'_, B> {
    pub fn builds_spent(&self) -> usize {
        self.builds_spent_on(|candidate| !candidate.is_hosted())
    }

    /// The plans with a hosted slab have as many builds again as the others.
    fn builds_spent_on(&self, counts: impl Fn(Candidate) -> bool) -> usize {
        self.trials
            .iter()
            .map(|trial| trial.candidate)
            .filter(|&candidate| counts(candidate))
            .map(Candidate::builds)
            .sum()
    }

    /// Builds candidates under `limits` until none is promising or the search has made `most` builds, and chooses.
    ///
    /// A second round under the same cap goes on from the first.
    pub fn round(&mut self, limits: Limits, aim: Aim, most: usize) -> Result<Choice, Error> {
        self.first_limits.get_or_insert(limits);
        log::debug!("searching with the strategy {:?} under {limits:?}", self.strategy);
        let round = Round {
            kernel: self.kernel,
            aim,
            strategy: self.strategy,
            limits,
            peak: self.peak()?,
            hosts: false,
            arrays: self.arrays,
        };
        self.walk(&round, most)?;
        if limits.allow_hosting() && self.is_short_of_room(&round) {
            self.walk(&Round { hosts: true, ..round }, most)?;
        }

        // Without ptxas a round has a single candidate.
        if self.kernel.measured.is_none()
            && let Some(index) = self.trials.iter().position(|trial| trial.cap == limits.registers)
        {
            return Ok(Reached(Winner { index, limits }));
        }
        let ranking = Ranking::new(&self.trials, self.kernel, &limits, aim);
        let best = match aim.removes_spills() {
            true => self.fastest(ranking.better_than_untouched(self.kernel, aim), &limits)?,
            false => ranking.best(),
        };
        let Some(winner) = best else {
            return Ok(Unmet(match aim.removes_spills() {
                true => shortfall::of_spills(&limits, self.kernel),
                false => shortfall::explain(&self.trials, self.kernel, limits.registers, self.builder),
            }));
        };
        if winner.score.is_barred {
            return Ok(Unmet(format!("every build at {} registers adds local traffic", limits.registers)));
        }
        log::debug!("`{}` ranks first: it {}", winner.candidate, winner.score);
        Ok(Reached(Winner { index: winner.index, limits }))
    }

    /// Returns the first of these builds with fewer spills, unless `--auto` expects another to be faster, or none.
    ///
    /// The cost leaves out that a slab comes out of L1, which the spills that remain and the kernel's loads may need more.
    fn fastest(&self, ranked: Vec<Entry>, limits: &Limits) -> Result<Option<Entry>, Error> {
        if self.goal != Goal::Auto {
            return Ok(ranked.first().copied());
        }
        let (mut fastest, mut to_beat) = (None, NO_LOSS);
        for entry in ranked {
            let speed = gain::predict(&self.trials[entry.index], self.kernel, limits, self.builder)?;
            log::debug!("the cost model predicts {speed:.3} times the speed for `{}`", entry.candidate);
            if speed >= to_beat {
                (fastest, to_beat) = (Some(entry), speed * NOTICEABLE);
            }
        }
        Ok(fastest)
    }

    /// Builds what the round proposes, a batch at a time.
    fn walk(&mut self, round: &Round<'_>, most: usize) -> Result<(), Error> {
        // A step often needs only one build, and `--auto` has few to spare.
        let size = if round.aim == Aim::Step { 1 } else { BATCH_SIZE };
        let width = if self.builder.builds_ahead() { BATCH_SIZE } else { size };
        // A build that was made ahead becomes a trial only in its turn, so it changes nothing but the time.
        let mut ahead = Vec::new();
        loop {
            let batch = self.next_batch(round, most, size);
            if batch.is_empty() {
                return Ok(());
            }
            if !ahead.iter().map(|&(candidate, _)| candidate).eq(batch.iter().copied()) {
                let wider = self.next_batch(round, most, width);
                let builds = self.builder.build(&wider, &round.limits)?;
                ahead = wider.into_iter().zip(builds).collect();
            }
            for (candidate, build) in ahead.drain(..batch.len()) {
                let trial = Trial { candidate, cap: round.limits.registers, build };
                log_trial(&trial, self.kernel, &round.limits);
                self.trials.push(trial);
            }
        }
    }

    /// Returns whether the kernel's own arrays have crowded out the slab in this round.
    fn is_short_of_room(&self, Round { limits, aim, .. }: &Round<'_>) -> bool {
        let has_overflowed = self.trials.iter().any(|trial| trial.cap == limits.registers && trial.has_overflowed());
        match Ranking::new(&self.trials, self.kernel, limits, *aim).best() {
            Some(best) => limits.rows(self.kernel) == 0 || (has_overflowed && best.score.spills > 0.0),
            None => true,
        }
    }

    /// Only a choice among plans needs the planner's peak, which takes an analysis of the kernel.
    pub fn peak(&mut self) -> Result<u32, Error> {
        let has_plans = matches!(self.strategy, Strategy::Best | Strategy::Demote);
        if self.peak.is_none() && has_plans && self.kernel.measured.is_some() {
            self.peak = Some(self.builder.peak()?);
        }
        Ok(self.peak.unwrap_or(0))
    }

    /// Returns the most promising candidates that the round has not tried, as far as builds are left for them.
    fn next_batch(&self, round: &Round<'_>, most: usize, size: usize) -> Vec<Candidate> {
        let of_round = self.trials.iter().filter(|trial| trial.cap == round.limits.registers);
        let tried: Vec<Candidate> = of_round.map(|trial| trial.candidate).collect();
        let proposals = match self.goal {
            Goal::Exactly { candidate, .. } => vec![candidate],
            _ => {
                let ranking = Ranking::new(&self.trials, self.kernel, &round.limits, round.aim);
                round.proposals(&tried, &ranking.among(|candidate| round.includes(candidate)))
            }
        };

        let mut spent = self.builds_spent_on(|candidate| round.includes(candidate));
        let mut batch = Vec::new();
        for candidate in proposals {
            let is_new = !tried.contains(&candidate) && !batch.contains(&candidate);
            if is_new && batch.len() < size && spent + candidate.builds() <= most {
                spent += candidate.builds();
                batch.push(candidate);
            }
        }
        batch
    }
}

fn log_trial<T>(trial: &Trial<T>, kernel: &Kernel<'_>, limits: &Limits) {
    let candidate = trial.candidate;
    match (Score::of(trial, kernel, limits), &trial.build.answer) {
        (Some(score), _) => log::debug!("`{candidate}` {score}"),
        (None, Answer::Measured(measurement)) => log::debug!("`{candidate}` misses the limits: {measurement:?}"),
        (None, Answer::Refused(reason)) => log::debug!("ptxas refuses `{candidate}`: {reason}"),
        (None, Answer::Unmeasured) => log::debug!("`{candidate}` is built, but there is no ptxas to measure it"),
    }
}
