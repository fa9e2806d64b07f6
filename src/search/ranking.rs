//! Scores the builds for one register cap, and picks the winner.
//!
//! A build that ptxas refused, or that misses the limits, has no score and cannot win. The others are compared by these
//! rules, in this order:
//!
//! 1. A build that adds a warning of lost performance loses to any that does not.
//! 2. The winner leaves no more traffic in local memory than the better of NVIDIA's two ways, the cap and the pragma.
//! 3. The build that adds the least weighted traffic wins.
//! 4. On a tie, the earlier and simpler build wins.

use std::fmt;

use super::builder::Trial;
use super::candidate::Candidate;
use super::kernel::Kernel;
use super::limits::Limits;

/// Local memory is cached in L1 at best, and more resident warps leave less of that to each.
const LOCAL_TO_SHARED_COST: u32 = 16;

/// What a build adds to the untouched kernel. Traffic is in bytes, and a saving counts as nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score {
    pub adds_warning: bool,
    pub local: u32,
    pub shared: u32,
    /// The added traffic of global and generic accesses.
    pub other: u32,
}

impl Score {
    /// Returns the trial's score, or `None` if it was not measured or misses the limits.
    pub fn of<T>(trial: &Trial<T>, kernel: &Kernel<'_>, limits: &Limits) -> Option<Self> {
        let before = kernel.measured.as_ref()?;
        let after = trial.measurement()?;
        if !limits.are_met_by(after, kernel) {
            return None;
        }
        Some(Self {
            adds_warning: after.added_warning.is_some(),
            local: after.local_traffic.saturating_sub(before.local_traffic),
            shared: after.shared_traffic.saturating_sub(before.shared_traffic),
            other: after.other_traffic.saturating_sub(before.other_traffic),
        })
    }

    /// Returns the traffic that counts as spills to local memory.
    ///
    /// Other accesses are among it, because a slab's stores can make ptxas load a value again instead of spilling it.
    pub fn spills(&self) -> u32 {
        self.local + self.other
    }

    fn weighted_traffic(&self) -> u32 {
        LOCAL_TO_SHARED_COST * self.spills() + self.shared
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { adds_warning, local, shared, other } = self;
        write!(f, "adds {local} local, {shared} shared and {other} other bytes, weighted {}", self.weighted_traffic())?;
        if *adds_warning {
            f.write_str(", and a warning")?;
        }
        Ok(())
    }
}

/// An entry stands for a trial that meets the limits.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The trial's position among those for this cap.
    pub index: usize,
    pub candidate: Candidate,
    pub score: Score,
}

/// The trials that meet the limits, from the best to the worst by every rule but the second.
pub(super) struct Ranking(Vec<Entry>);

impl Ranking {
    pub fn new<T>(trials: &[Trial<T>], kernel: &Kernel<'_>, limits: &Limits) -> Self {
        let mut entries = Vec::new();
        for (index, trial) in trials.iter().enumerate() {
            if let Some(score) = Score::of(trial, kernel, limits) {
                entries.push(Entry { index, candidate: trial.candidate, score });
            }
        }
        entries.sort_by_key(|entry| (entry.score.adds_warning, entry.score.weighted_traffic(), entry.index));
        Self(entries)
    }

    pub fn best(&self) -> Option<Entry> {
        self.0.first().copied()
    }

    /// Returns the best of the plans that do without the pragma.
    pub fn best_plan(&self) -> Option<Entry> {
        self.0.iter().find(|entry| entry.candidate.plan.is_some() && !entry.candidate.pragma).copied()
    }

    /// Returns the best entry that leaves no more in local memory than NVIDIA's better way does.
    pub fn winner(&self) -> Option<Entry> {
        // Warnings are compared first, so a way that adds one sets no bound for a build that does not.
        let local_use = |entry: &Entry| (entry.score.adds_warning, entry.score.local);
        let nvidias_ways = self.0.iter().filter(|entry| entry.candidate.plan.is_none());
        let Some(bound) = nvidias_ways.map(local_use).min() else {
            return self.best();
        };

        for entry in &self.0 {
            if local_use(entry) <= bound {
                return Some(*entry);
            }
            log::debug!("`{}` is passed over: it has more local traffic than NVIDIA's better way", entry.candidate);
        }
        None
    }
}
