//! Scores the builds for one register cap, and picks the winner.
//!
//! A build that ptxas refused, or that misses the limits, has no score and cannot win. The others are compared by these
//! rules, in this order:
//!
//! 1. A build that adds local traffic where the limits forbid that comes last. It guides the search, but cannot win.
//! 2. A build that adds a warning of lost performance loses to any that does not.
//! 3. The build with the lowest [`cost`] wins. Where the aim is to remove spills, those that are left count for more.
//! 4. On a tie, the earlier and simpler build wins.

use std::fmt;

use super::builder::Trial;
use super::candidate::Candidate;
use super::kernel::Kernel;
use super::limits::Limits;
use crate::sass::Executed;

/// These are the issue slots that a word costs on top of its instruction. Local memory is cached in L1 at best, and more
/// resident warps leave less of that to each.
const SHARED_WORD: f64 = 1.0;
const LOCAL_WORD: f64 = 8.0;
/// A user who asks for no spills would give this many more slots to be rid of a word.
const UNWANTED_WORD: f64 = 56.0;
/// A build up to this cost is as good as the untouched kernel, as far as counting can tell.
const SAME_COST: f64 = 1.005;
const WORD_BYTES: f64 = 4.0;

/// What a round of builds is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    /// The user has asked for this cap.
    Cap,
    /// `--auto` tries an occupancy step, and may go on to the next.
    Step,
    /// The user has asked for no spills, and will pay a little for that.
    NoSpills,
    /// The kernel meets its goal already, and loses its spills only if that costs nothing.
    FewerSpills,
}

impl Aim {
    /// Returns whether the kernel is within the cap already, so that a build must beat the untouched one.
    pub fn removes_spills(self) -> bool {
        matches!(self, Self::NoSpills | Self::FewerSpills)
    }
}

/// Returns what a build executes in issue slots, as a multiple of what the `untouched` kernel does.
///
/// Added global and generic accesses count as local ones, because a slab's stores can make ptxas load a value again
/// instead of spilling it.
pub(crate) fn cost(build: &Executed, untouched: &Executed) -> f64 {
    let slots = |build: &Executed| {
        let far = build.local + (build.other - untouched.other).max(0.0);
        let near = (build.shared - untouched.shared).max(0.0);
        build.instructions + (LOCAL_WORD * far + SHARED_WORD * near) / WORD_BYTES
    };
    slots(build) / slots(untouched).max(1.0)
}

/// Returns the part of a build's own cost that is due to its spills.
pub(super) fn share_of_spills(executed: &Executed) -> f64 {
    Score::new(executed, executed).of_spills
}

/// How a build compares with the untouched kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score {
    pub adds_warning: bool,
    /// It adds local traffic, and the limits forbid that.
    pub is_barred: bool,
    pub cost: f64,
    /// The part of the cost that is due to spills, and to added global and generic accesses.
    pub of_spills: f64,
    /// The part that is due to added shared traffic.
    pub of_shared: f64,
    /// The bytes of spills that it executes.
    pub spills: f64,
}

impl Score {
    /// Returns the trial's score, or `None` if it was not measured or misses the limits.
    pub fn of<T>(trial: &Trial<T>, kernel: &Kernel<'_>, limits: &Limits) -> Option<Self> {
        let before = kernel.measured.as_ref()?;
        let measurement = trial.measurement()?;
        if !limits.are_met_by(measurement, kernel) {
            return None;
        }
        Some(Self {
            adds_warning: measurement.added_warning.is_some(),
            is_barred: !limits.may_add_local && measurement.adds_local_traffic(before),
            ..Self::new(&measurement.executed, &before.executed)
        })
    }

    fn new(after: &Executed, before: &Executed) -> Self {
        let without_spills = Executed { local: after.local - after.spills, other: before.other, ..*after };
        let without_slab = Executed { shared: before.shared, ..*after };
        let whole = cost(after, before);
        Self {
            adds_warning: false,
            is_barred: false,
            cost: whole,
            of_spills: whole - cost(&without_spills, before),
            of_shared: whole - cost(&without_slab, before),
            spills: after.spills,
        }
    }

    fn rank(&self, aim: Aim) -> f64 {
        if aim.removes_spills() { self.cost + self.of_spills * UNWANTED_WORD / LOCAL_WORD } else { self.cost }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "costs {:.3}, of which {:.3} is for spills", self.cost, self.of_spills)?;
        if self.adds_warning {
            f.write_str(", and adds a warning")?;
        }
        Ok(())
    }
}

/// An entry stands for a trial that meets the limits.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The trial's position among all those of the search.
    pub index: usize,
    pub candidate: Candidate,
    pub score: Score,
}

/// The trials for one cap that meet its limits, from the best to the worst.
pub(super) struct Ranking(Vec<Entry>);

impl Ranking {
    pub fn new<T>(trials: &[Trial<T>], kernel: &Kernel<'_>, limits: &Limits, aim: Aim) -> Self {
        let mut entries = Vec::new();
        for (index, trial) in trials.iter().enumerate() {
            if trial.cap == limits.registers
                && let Some(score) = Score::of(trial, kernel, limits)
            {
                entries.push(Entry { index, candidate: trial.candidate, score });
            }
        }
        entries.sort_by(|one, other| {
            let flaws = |score: Score| (score.is_barred, score.adds_warning);
            flaws(one.score).cmp(&flaws(other.score)).then(one.score.rank(aim).total_cmp(&other.score.rank(aim)))
        });
        Self(entries)
    }

    /// Keeps the entries whose candidates `are_wanted`.
    pub fn among(mut self, are_wanted: impl Fn(Candidate) -> bool) -> Self {
        self.0.retain(|entry| are_wanted(entry.candidate));
        self
    }

    pub fn best(&self) -> Option<Entry> {
        self.0.first().copied()
    }

    /// Returns the best of the plans that a walk can start from, which need neither the pragma nor a trace.
    pub fn best_plan(&self) -> Option<Entry> {
        let is_plain =
            |candidate: Candidate| candidate.plan().is_some_and(|plan| !plan.follows_trace) && !candidate.has_pragma();
        self.0.iter().find(|entry| is_plain(entry.candidate)).copied()
    }

    /// Returns the entries that spill less than the untouched kernel, at a cost that `aim` allows.
    pub fn better_than_untouched(&self, kernel: &Kernel<'_>, aim: Aim) -> Vec<Entry> {
        let Some(before) = kernel.measured.as_ref().map(|measured| &measured.executed) else { return Vec::new() };
        let untouched = Score::new(before, before);
        let is_better = |Entry { score, .. }: &&Entry| {
            let is_worth_it =
                score.rank(aim) < untouched.rank(aim) && (aim == Aim::NoSpills || score.cost <= SAME_COST);
            !score.adds_warning && !score.is_barred && score.spills < untouched.spills && is_worth_it
        };
        self.0.iter().filter(is_better).copied().collect()
    }
}
