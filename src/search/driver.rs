//! Runs the search for one kernel.
//!
//! A fixed goal takes one [round](super::rounds). `--auto` takes one for each occupancy step, for as long as the
//! predicted speed rises. All the rounds draw on one budget of builds, so the climb starts no step that it has too few
//! left to settle on, nor one of which the cost model or a plan shows beforehand that it is in vain.

use super::builder::{Builder, Trial};
use super::candidate::Candidate;
use super::goal::{self, Decision, Goal, Strategy};
use super::kernel::Kernel;
use super::limits::Limits;
use super::ranking::{Aim, Score};
use super::rounds::Attempt::{self, Reached, Unmet};
use super::rounds::{Choice, Search, Winner};
use super::{arrays, descent, gain, remarks};
use crate::arrays::ArraySet;
use crate::demote::{PTXAS_OVERHEAD, Policy, WORTHWHILE_GAIN};
use crate::{Error, ErrorKind};

/// How often ptxas may run for one kernel's candidates. With the untouched kernel, that makes eight builds.
pub(crate) const MOST_BUILDS: usize = 7;
/// `--auto` tries another step only while so many builds are left: for the cap, and for two plans to be rid of its spills.
const BUILDS_FOR_A_STEP: usize = 3;
/// ptxas finds registers for a few of the values that a plan has no room for, but not for more than these.
const HOPELESS_OVERFLOW: usize = 2 * PTXAS_OVERHEAD as usize;

/// What the search tried on one kernel, and what it chose.
pub(crate) struct Conclusion<T> {
    /// The limits that the winner meets, or else the first that were tried. It is `None` if nothing was built.
    pub limits: Option<Limits>,
    /// Every trial, in the order in which they were built.
    pub trials: Vec<Trial<T>>,
    /// An index into `trials`, or `None` if the kernel is left alone.
    pub winner: Option<usize>,
    /// Whether each trial was built under those limits, and meets them.
    pub is_eligible: Vec<bool>,
    /// What the user should know about the choice.
    pub notes: Vec<String>,
    /// What the user should hear even where notes are not shown. Each is the rest of a sentence about the kernel.
    pub warnings: Vec<String>,
    /// Why each of the kernel's arrays stays, unless it moves.
    pub array_reasons: Vec<Option<String>>,
    /// Why `--auto` would not take the winner, which reaches a higher step that the user has asked for.
    pub objection: Option<String>,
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
    let start = arrays::move_first(kernel, goal, strategy, builder).map_err(|error| error.about(name))?;
    let (kernel, arrays) = start.moved.as_ref().map_or((kernel, ArraySet::NONE), |(moved, arrays)| (moved, *arrays));
    let (trials, first_limits): (Vec<_>, Vec<_>) = start.trial.into_iter().unzip();
    let with_arrays = first_limits.first().filter(|_| !arrays.is_empty()).map(|&limits| Winner { index: 0, limits });

    let decision = goal::decide(kernel, goal, strategy).map_err(|error| error.about(name))?;
    let mut search =
        Search { kernel, goal, strategy, arrays, builder, trials, notes: Vec::new(), first_limits: None, peak: None };
    let choice = match with_arrays {
        // The second body has the untouched kernel's code, which a plan's cap would make spill.
        Some(winner) if kernel.launch.has_larger_blocks() || goal == Goal::Arrays => Reached(winner),
        Some(winner) => search.pursue_beyond(winner, decision)?,
        None => search.pursue(decision)?,
    };
    let objection = match choice {
        Reached(winner) if goal != Goal::Auto => search.objection_to(winner)?,
        _ => None,
    };

    let first_limits = search.first_limits.or(first_limits.first().copied());
    let Search { trials, notes, .. } = search;
    let mut notes = if trials.is_empty() { notes } else { [remarks::on_rewriting(kernel, &trials), notes].concat() };
    let mut warnings = Vec::new();
    let (winner, limits) = match choice {
        Reached(Winner { index, limits }) => {
            log::debug!("`{name}` gets `{}` at {} registers", trials[index].candidate, limits.registers);
            notes.extend(remarks::for_host(kernel, &trials[index], &limits));
            warnings.extend(remarks::on_idle_cap(kernel, goal, &limits));
            (Some(index), Some(limits))
        }
        Unmet(reason) => {
            log::debug!("`{name}` is left alone: {reason}");
            notes.push(reason);
            (None, first_limits)
        }
    };
    let is_free_of_spills =
        |index: usize| trials[index].measurement().is_some_and(|build| build.executed.spills == 0.0);
    if let Some(limits) = limits.filter(|_| !winner.is_some_and(is_free_of_spills)) {
        warnings.extend(remarks::on_opting_in(kernel, goal, &limits, &trials));
    }
    let meets_limits = |trial: &Trial<_>| {
        limits.is_some_and(|limits| trial.cap == limits.registers && Score::of(trial, kernel, &limits).is_some())
    };
    let is_eligible = trials.iter().map(meets_limits).collect();
    Ok(Conclusion { limits, trials, winner, is_eligible, notes, warnings, array_reasons: start.reasons, objection })
}

/// An occupancy step under `--auto`.
struct OccupancyStep {
    winner: Winner,
    /// The winner's predicted speed, where the untouched kernel's is 1.
    gain: f64,
}

impl OccupancyStep {
    fn prediction(&self) -> String {
        let blocks = self.winner.limits.blocks.unwrap_or(0);
        format!("the cost model predicts {} times the speed at {blocks} blocks per SM", gain::rounded(self.gain))
    }
}

impl<B: Builder> Search<'_, B> {
    /// The choice is the reason for leaving the kernel alone only if that does not fail the goal.
    fn pursue(&mut self, decision: Decision) -> Result<Choice, Error> {
        let kernel = self.kernel;
        if let Goal::StepsDown(steps) = self.goal {
            return self.step_down(steps.into());
        }
        if let Some(step) = self.step_down_if_it_pays()? {
            self.notes.push(format!("it spills heavily, so it gives up blocks: {}", step.prediction()));
            return Ok(Reached(step.winner));
        }
        let limits = match decision {
            Decision::LeaveAlone(reason) => return self.remove_spills(reason, MOST_BUILDS),
            Decision::Search { cap, strategy } => {
                self.strategy = strategy;
                Limits::new(kernel, self.goal, cap)
            }
        };
        match self.goal {
            Goal::Auto if kernel.blocks_at(kernel.registers) == Some(0) => self.make_launchable(limits),
            Goal::Auto => match gain::low_ceiling(kernel, limits, self.builder)? {
                Some(most) => Ok(Unmet(format!(
                    "the cost model predicts at most {} times the speed from more blocks per SM, which does not pay",
                    gain::rounded(most)
                ))),
                None => self.choose_step(limits),
            },
            _ => match self.round(limits, Aim::Cap, MOST_BUILDS)? {
                Reached(winner) => Ok(Reached(winner)),
                Unmet(reason) => Err(Error::refused(reason).about(kernel.name)),
            },
        }
    }

    /// Pursues the goal for a kernel whose arrays have moved. That build wins unless a later one does.
    fn pursue_beyond(&mut self, with_arrays: Winner, decision: Decision) -> Result<Choice, Error> {
        Ok(match self.pursue(decision)? {
            Unmet(reason) => {
                self.notes.extend(self.kernel.spills().then_some(reason));
                Reached(with_arrays)
            }
            reached => reached,
        })
    }

    /// Returns the steps down that are worth a try, or why there are none.
    fn steps_down(&mut self) -> Result<Result<Vec<Limits>, String>, Error> {
        if let Some(reason) = descent::obstacle(self.kernel) {
            return Ok(Err(reason));
        }
        let steps = descent::steps(self.kernel, self.goal, self.builder.peak()?);
        Ok(if steps.is_empty() {
            Err("its launches and its bounds allow it no more registers".into())
        } else {
            Ok(steps)
        })
    }

    /// Takes the step down with this number, or else the last.
    fn step_down(&mut self, number: usize) -> Result<Choice, Error> {
        match self.steps_down()? {
            Ok(steps) => self.round(steps[number.clamp(1, steps.len()) - 1], Aim::Cap, MOST_BUILDS),
            Err(reason) => Ok(Unmet(reason)),
        }
    }

    /// Under `--auto`, weighs the steps down against the same blocks with fewer spills.
    fn step_down_if_it_pays(&mut self) -> Result<Option<OccupancyStep>, Error> {
        let Some(steps) = (self.goal == Goal::Auto).then(|| self.steps_down()).transpose()?.and_then(Result::ok) else {
            return Ok(None);
        };
        let mut to_beat = 1.0;
        if let Reached(winner) = self.remove_spills(String::new(), MOST_BUILDS / 2)? {
            if !self.trials[winner.index].measurement().is_some_and(|build| descent::spills_heavily(&build.executed)) {
                return Ok(None);
            }
            to_beat = self.predict(winner)?.gain.max(1.0);
        }

        let mut taken = None;
        for (position, &limits) in steps.iter().enumerate() {
            // The last step needs a build for its cap alone.
            let most = MOST_BUILDS - (steps.len() - 1 - position);
            if let Reached(winner) = self.round(limits, Aim::Step, most)?
                && self.trials[winner.index].measurement().is_some_and(|build| build.added_warning.is_none())
                && let step = self.predict(winner)?
                && step.gain >= WORTHWHILE_GAIN * to_beat
            {
                to_beat = step.gain;
                taken = Some(step);
            }
        }
        Ok(taken)
    }

    /// Removes the spills of a kernel that keeps its blocks for the reason `why`, with the search's first `most` builds.
    fn remove_spills(&mut self, why: String, most: usize) -> Result<Choice, Error> {
        let is_asked_for = self.goal == Goal::NoSpills;
        let cap = match goal::cap_for_spills(self.kernel, self.goal) {
            Ok(Some(cap)) => cap,
            Ok(None) if is_asked_for => return Ok(Unmet("it has no spills".into())),
            Ok(None) => return Ok(Unmet(why)),
            Err(error) if is_asked_for && error.kind() == ErrorKind::Input => {
                return Err(error.about(self.kernel.name));
            }
            Err(error) => return Ok(Unmet(format!("{why}; its spills stay, because {error}"))),
        };

        // Whatever the goal was, it is met, so this is no step that the user has named.
        let goal = if self.goal == Goal::Auto { Goal::Auto } else { Goal::NoSpills };
        let aim = if is_asked_for { Aim::NoSpills } else { Aim::FewerSpills };
        Ok(match self.round(Limits::new(self.kernel, goal, cap), aim, most)? {
            Unmet(reason) => Unmet(format!("{why}; its spills stay, because {reason}")),
            reached => reached,
        })
    }

    /// Weighs the next occupancy steps against the same blocks without spills.
    fn choose_step(&mut self, first_limits: Limits) -> Result<Choice, Error> {
        let mut gain_in_place = 1.0;
        if let Reached(winner) = self.remove_spills(String::new(), MOST_BUILDS / 2)? {
            gain_in_place = self.predict(winner)?.gain.max(1.0);
        }

        // The builds that are left go to the cap that has been chosen.
        match self.climb(gain_in_place, first_limits)? {
            Reached(step) => {
                let refined = match self.round(step.winner.limits, Aim::Cap, MOST_BUILDS)? {
                    Reached(refined) => refined,
                    Unmet(_) => step.winner,
                };
                let step = self.predict(refined)?;
                self.notes.push(step.prediction());
                Ok(Reached(refined))
            }
            Unmet(why_not) => {
                let choice = self.remove_spills(why_not.clone(), MOST_BUILDS)?;
                if matches!(choice, Reached(_)) {
                    self.notes.push(format!("it keeps its blocks per SM: {why_not}"));
                }
                Ok(choice)
            }
        }
    }

    /// Takes the first step, which lets the kernel run. One that cannot be launched has no speed to compare steps with.
    fn make_launchable(&mut self, limits: Limits) -> Result<Choice, Error> {
        let choice = self.round(limits, Aim::Step, MOST_BUILDS)?;
        if matches!(choice, Reached(_)) {
            self.notes.push("it had too many registers to be launched with this block".into());
        }
        Ok(choice)
    }

    /// Tries one occupancy step after another, while the prediction rises and builds are left.
    ///
    /// Returns the last step that is clearly faster than the one taken before it.
    fn climb(&mut self, gain_in_place: f64, first_limits: Limits) -> Result<Attempt<OccupancyStep>, Error> {
        let mut taken: Option<OccupancyStep> = None;
        let mut first_reason = None;
        let mut highest_gain = gain_in_place;
        let mut next = Some(first_limits);
        while self.builds_spent() + BUILDS_FOR_A_STEP <= MOST_BUILDS
            && let Some(limits) = next.take()
        {
            let reason = match self.try_step(limits)? {
                Reached(step) => {
                    // Two small steps may pay together where neither does alone.
                    if step.gain > highest_gain {
                        highest_gain = step.gain;
                        next = limits.next_step(self.kernel, self.goal);
                    }
                    if step.gain >= WORTHWHILE_GAIN * taken.as_ref().map_or(gain_in_place, |taken| taken.gain) {
                        taken = Some(step);
                        continue;
                    }
                    format!("{}, which does not pay", step.prediction())
                }
                Unmet(reason) => reason,
            };
            log::debug!("the step to {} registers is not taken: {reason}", limits.registers);
            first_reason.get_or_insert(reason);
        }
        Ok(taken
            .map_or_else(|| Unmet(first_reason.unwrap_or_else(|| "no builds are left to try a step".into())), Reached))
    }

    fn predict(&self, winner: Winner) -> Result<OccupancyStep, Error> {
        Ok(OccupancyStep {
            winner,
            gain: gain::predict(&self.trials[winner.index], self.kernel, &winner.limits, self.builder)?,
        })
    }

    /// Returns why `--auto` would not take a winner that has more blocks than the untouched kernel.
    fn objection_to(&self, winner: Winner) -> Result<Option<String>, Error> {
        let before = self.kernel.blocks_at(self.kernel.registers);
        let measurements = self.trials[winner.index].measurement().zip(self.kernel.measured.as_ref());
        let Some((build, untouched)) = measurements.filter(|_| before > Some(0) && winner.limits.blocks > before)
        else {
            return Ok(None);
        };
        let step = self.predict(winner)?;
        // A refit of the cost model needs its predictions for the steps that `--auto` would not take, too.
        log::debug!("{}", step.prediction());
        Ok(if step.gain < WORTHWHILE_GAIN {
            Some(format!("{}, which does not pay", step.prediction()))
        } else if build.adds_local_traffic(untouched) {
            Some("it adds local traffic".into())
        } else {
            build.added_warning.as_ref().map(|warning| format!("ptxas warns: {warning}"))
        })
    }

    /// Runs a round, and predicts its winner's speed.
    fn try_step(&mut self, limits: Limits) -> Result<Attempt<OccupancyStep>, Error> {
        if let Some(values) = self.values_without_room(&limits)? {
            self.first_limits.get_or_insert(limits);
            let cap = limits.registers;
            return Ok(Unmet(format!("at {cap} registers, about {values} values would find no room in shared memory")));
        }
        let winner = match self.round(limits, Aim::Step, MOST_BUILDS)? {
            Reached(winner) => winner,
            Unmet(reason) => return Ok(Unmet(reason)),
        };

        // A build with a warning wins only if all have one. The cost model cannot see what such a build loses.
        let trial = &self.trials[winner.index];
        if let Some(measurement) = trial.measurement()
            && let Some(warning) = &measurement.added_warning
        {
            return Ok(Unmet(format!("every build at {} registers is slowed down: {warning}", limits.registers)));
        }

        Ok(Reached(self.predict(winner)?))
    }

    /// Returns how many values a step would leave to local memory, if those are so many that no build of it could win.
    ///
    /// A plan takes a small part of the time of a run of ptxas, and such a step would use up all the runs that are left.
    fn values_without_room(&mut self, limits: &Limits) -> Result<Option<usize>, Error> {
        let (kernel, peak) = (self.kernel, self.peak()?);
        // Where ptxas needs fewer registers than the planner counts, it may need as many fewer under the cap.
        let overcount = if kernel.spills() { 0 } else { peak.saturating_sub(kernel.registers) };
        let units = limits.registers + overcount;
        if peak <= units || limits.allow_hosting() {
            return Ok(None);
        }
        let overflow = self.builder.overflow(Candidate::planned(units, Policy::CHEAP), limits)?;
        Ok((overflow > HOPELESS_OVERFLOW).then_some(overflow))
    }
}
