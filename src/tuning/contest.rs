//! Decides which candidates run together, and which of them win. It runs nothing itself.
//!
//! In round *n*, every kernel has its *n*th candidate, so the rounds do not grow with the kernels. A profile still gives
//! each kernel's own time. The untouched build runs before and after every other, and their mean is what that is compared
//! with, which takes a steady drift of the clocks out.
//!
//! The best of eight noisy times looks better than it is. So the rounds only nominate, and the nominees' gains are then
//! measured afresh, together.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// A smaller gain would not outlast a change of the inputs, even where the times have no spread at all.
const LEAST_GAIN: f64 = 0.01;
/// The nominees are compared with the untouched build this often.
const CONFIRMATIONS: usize = 3;
/// The noise is this many standard deviations of one comparison, which makes about three of the confirmations' mean.
const DEVIATIONS: f64 = 2.0;

/// The candidate that each kernel has in one build, both by their indices. Any other kernel is untouched.
pub(super) type Lineup = BTreeMap<usize, usize>;

/// One run of the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    /// The launches of each kernel in the contest, and the microseconds of all those launches.
    pub kernels: Vec<(u64, f64)>,
    /// The microseconds of all kernels, whether they are in the contest or not.
    pub total_us: f64,
}

/// The runs of one lineup, between two sets of runs of the untouched build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Comparison {
    pub lineup: Lineup,
    pub before: Vec<Run>,
    /// The error says how the build or a run has failed.
    pub during: Result<Vec<Run>, String>,
    pub after: Vec<Run>,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// The round with this number, of so many.
    Round(usize, usize),
    Narrowing,
    Confirming,
}

/// Builds and times a lineup. The error is one that no candidate is to blame for.
pub(super) type Bench<'a> = &'a mut dyn FnMut(&Lineup, Phase) -> Result<Comparison>;

/// A time that was measured against the untouched build's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gain {
    pub speedup: f64,
    /// A speed-up within this share of 1 may be chance.
    pub noise: f64,
}

/// What came of one kernel.
#[derive(Debug, Default)]
pub(super) struct Standing {
    /// Its time in one run of the untouched build.
    pub untouched_us: f64,
    pub winner: Option<usize>,
    /// The gain of the winner, or else of the candidate that came nearest.
    pub gain: Option<Gain>,
    /// Each candidate that has failed, with the way in which it did.
    pub dropped: BTreeMap<usize, String>,
}

pub(super) struct Verdict {
    pub kernels: Vec<Standing>,
    pub untouched_us: f64,
    /// What the winners gain together, in the time of all kernels. It is `None` if there is no winner.
    pub in_all: Option<Gain>,
}

/// Finds each kernel's winner among so many `candidates`.
pub(super) fn hold(candidates: &[usize], bench: Bench<'_>) -> Result<Verdict> {
    let kernels = candidates.iter().map(|_| Standing::default()).collect();
    let mut contest = Contest { bench, comparisons: Vec::new(), kernels };
    let rounds = candidates.iter().copied().max().unwrap_or(0);
    for round in 0..rounds {
        let lineup = (0..candidates.len()).filter(|&kernel| round < candidates[kernel]).map(|kernel| (kernel, round));
        contest.try_lineup(lineup.collect(), Phase::Round(round + 1, rounds))?;
    }
    let winners = contest.confirm()?;
    Ok(contest.verdict(&winners))
}

struct Contest<'a> {
    bench: Bench<'a>,
    comparisons: Vec<Comparison>,
    kernels: Vec<Standing>,
}

/// What is timed: one launch of the kernel with this index, or all kernels.
#[derive(Clone, Copy)]
enum Subject {
    Kernel(usize),
    All,
}

impl Contest<'_> {
    /// Times a lineup, and returns whether it ran. If not, its halves are tried, until the candidates at fault are alone.
    fn try_lineup(&mut self, mut lineup: Lineup, phase: Phase) -> Result<bool> {
        let mut comparison = (self.bench)(&lineup, phase)?;
        if comparison.has_lost_launches() {
            comparison.during = Err("the program launched fewer kernels".into());
        }
        let failure = comparison.during.as_ref().err().cloned();
        self.comparisons.push(comparison);
        let Some(failure) = failure else { return Ok(true) };

        let kernels = Vec::from_iter(lineup.keys().copied());
        if let [kernel] = kernels[..] {
            self.kernels[kernel].dropped.insert(lineup[&kernel], failure);
        } else {
            let second_half = lineup.split_off(&kernels[kernels.len() / 2]);
            self.try_lineup(lineup, Phase::Narrowing)?;
            self.try_lineup(second_half, Phase::Narrowing)?;
        }
        Ok(false)
    }

    /// Returns the winners, which have run together.
    fn confirm(&mut self) -> Result<Lineup> {
        let rounds_end = self.comparisons.len();
        let mut is_out = vec![false; self.kernels.len()];
        loop {
            let mut nominees = Lineup::new();
            for kernel in (0..self.kernels.len()).filter(|&kernel| !is_out[kernel]) {
                nominees.extend(self.nominee(kernel, rounds_end).map(|candidate| (kernel, candidate)));
            }
            let confirmed = |(&kernel, &candidate)| self.gains(kernel, candidate, rounds_end..).len();
            let Some(fewest) = nominees.iter().map(confirmed).min() else { return Ok(nominees) };

            if fewest >= CONFIRMATIONS {
                for (&kernel, &candidate) in &nominees {
                    let gains = self.gains(kernel, candidate, rounds_end..);
                    let gain = self.gain(Subject::Kernel(kernel), &gains);
                    is_out[kernel] = !gain.is_clear() || gains.iter().any(|&gain| gain <= 0.0);
                    self.kernels[kernel].gain = Some(gain);
                }
                if nominees.keys().any(|&kernel| is_out[kernel]) {
                    continue;
                }
                if self.comparisons[rounds_end..].iter().any(|done| done.lineup == nominees && done.during.is_ok()) {
                    return Ok(nominees);
                }
            }

            // If the nominees fail together and none fails alone, the last kernel, which has the least time, gives way.
            if !self.try_lineup(nominees.clone(), Phase::Confirming)?
                && nominees.iter().all(|(&kernel, candidate)| !self.kernels[kernel].dropped.contains_key(candidate))
                && let Some((kernel, candidate)) = nominees.pop_last()
            {
                self.kernels[kernel]
                    .dropped
                    .insert(candidate, "the program failed with it and the other winners".into());
            }
        }
    }

    /// Returns the kernel's fastest candidate in the rounds, if it may well be faster than the untouched kernel.
    fn nominee(&mut self, kernel: usize, rounds_end: usize) -> Option<usize> {
        let rounds = &self.comparisons[..rounds_end];
        let tried =
            rounds.iter().filter_map(|done| Some((*done.lineup.get(&kernel)?, done.gain(Subject::Kernel(kernel))?)));
        let standing = tried.filter(|(candidate, _)| !self.kernels[kernel].dropped.contains_key(candidate));
        let Some((candidate, best)) = standing.max_by(|one, other| one.1.total_cmp(&other.1)) else {
            self.kernels[kernel].gain = None;
            return None;
        };
        let gain = Gain { speedup: best.exp(), noise: DEVIATIONS * deviation(rounds, Subject::Kernel(kernel)) };
        self.kernels[kernel].gain = Some(gain);
        // The bar is lower than the one that follows, since a true gain may have met bad luck here.
        Gain { noise: gain.noise / 2.0, ..gain }.is_clear().then_some(candidate)
    }

    /// Returns the candidate's gain in each of these comparisons that has it.
    fn gains(&self, kernel: usize, candidate: usize, among: std::ops::RangeFrom<usize>) -> Vec<f64> {
        let with_it = self.comparisons[among].iter().filter(|done| done.lineup.get(&kernel) == Some(&candidate));
        with_it.filter_map(|done| done.gain(Subject::Kernel(kernel))).collect()
    }

    fn gain(&self, subject: Subject, gains: &[f64]) -> Gain {
        Gain { speedup: mean(gains).exp(), noise: DEVIATIONS * deviation(&self.comparisons, subject) }
    }

    fn verdict(mut self, winners: &Lineup) -> Verdict {
        let together = self.comparisons.iter().filter(|done| done.lineup == *winners);
        let gains: Vec<f64> = together.filter_map(|done| done.gain(Subject::All)).collect();
        let in_all = (!winners.is_empty()).then(|| self.gain(Subject::All, &gains));

        let untouched: Vec<&Run> = self.comparisons.iter().flat_map(|done| &done.after).collect();
        for (kernel, standing) in self.kernels.iter_mut().enumerate() {
            standing.winner = winners.get(&kernel).copied();
            standing.untouched_us = median(untouched.iter().map(|run| run.kernels[kernel].1).collect());
        }
        let untouched_us = median(untouched.iter().map(|run| run.total_us).collect());
        Verdict { kernels: self.kernels, untouched_us, in_all }
    }
}

impl Gain {
    fn is_clear(self) -> bool {
        self.speedup > 1.0 + self.noise.max(LEAST_GAIN)
    }
}

impl Comparison {
    /// Returns the logarithm of the speed-up, unless the lineup has failed.
    fn gain(&self, subject: Subject) -> Option<f64> {
        let untouched = (level(&self.before, subject)? + level(&self.after, subject)?) / 2.0;
        Some(untouched - level(self.during.as_ref().ok()?, subject)?)
    }

    /// Few programs check that a launch has worked. One that has not is missing from the profile, and looks very fast.
    fn has_lost_launches(&self) -> bool {
        let Ok(during) = &self.during else { return false };
        let untouched = || self.before.iter().chain(&self.after);
        (0..self.before[0].kernels.len()).any(|kernel| {
            let usual = self.before[0].kernels[kernel].0;
            let is_constant = untouched().all(|run| run.kernels[kernel].0 == usual);
            let fewest = if is_constant { usual } else { untouched().all(|run| run.kernels[kernel].0 > 0).into() };
            during.iter().any(|run| run.kernels[kernel].0 < fewest)
        })
    }
}

/// Returns the logarithm of the subject's time in each run that has it. Times are compared as ratios.
fn logarithms(runs: &[Run], subject: Subject) -> Vec<f64> {
    let time = |run: &Run| match subject {
        Subject::Kernel(kernel) => run.kernels[kernel].1 / run.kernels[kernel].0 as f64,
        Subject::All => run.total_us,
    };
    runs.iter().map(|run| time(run).ln()).filter(|logarithm| logarithm.is_finite()).collect()
}

fn level(runs: &[Run], subject: Subject) -> Option<f64> {
    Some(median(logarithms(runs, subject))).filter(|level| level.is_finite())
}

/// Returns the standard deviation of the gain that a comparison finds where there is none.
fn deviation(comparisons: &[Comparison], subject: Subject) -> f64 {
    // Each untouched build is such a comparison, against the two around it.
    let mut squares = Vec::new();
    for [first, second] in comparisons.array_windows() {
        if first.after == second.before
            && let [Some(before), Some(middle), Some(after)] =
                [&first.before, &first.after, &second.after].map(|runs| level(runs, subject))
        {
            squares.push(((before + after) / 2.0 - middle).powi(2));
        }
    }

    // There may be few of those, so the spread among the runs of one build sets a floor. A comparison has the variance of
    // one and a half levels.
    let mut variances = Vec::new();
    for runs in comparisons.iter().flat_map(|done| done.during.iter().chain([&done.after])) {
        let times = logarithms(runs, subject);
        if let count @ 2.. = times.len() {
            let (middle, count) = (mean(&times), count as f64);
            variances.push(1.5 * times.iter().map(|time| (time - middle).powi(2)).sum::<f64>() / (count - 1.0) / count);
        }
    }
    // One slow run, such as the first on a cold GPU, does not move a median, and so must not count as noise.
    let floor = if variances.is_empty() { 0.0 } else { median(variances) };
    mean(&squares).max(floor).sqrt()
}

/// The mean of nothing is 0.
fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The median of nothing is not a number.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => (values[(count - 1) / 2] + values[count / 2]) / 2.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine on which each candidate has a known speed, under noise and a drift of 1% for each build.
    struct Machine {
        speeds: Vec<Vec<f64>>,
        noise: f64,
        fails: fn(&Lineup) -> bool,
        rng: fastrand::Rng,
        clock: f64,
    }

    impl Machine {
        fn new(speeds: Vec<Vec<f64>>, noise: f64, seed: u64) -> Self {
            Self { speeds, noise, fails: |_| false, rng: fastrand::Rng::with_seed(seed), clock: 1.0 }
        }

        /// The noise has a part for the whole build, and a part for each run. Their sum is nearly normal.
        fn runs(&mut self, lineup: &Lineup) -> Vec<Run> {
            self.clock *= 0.99;
            let mut jitter = || 1.0 + self.noise * (self.rng.f64() + self.rng.f64() - 1.0);
            let mut levels = Vec::new();
            for (kernel, speeds) in self.speeds.iter().enumerate() {
                levels.push(self.clock * jitter() / lineup.get(&kernel).map_or(1.0, |&candidate| speeds[candidate]));
            }
            let mut run = || {
                let launches = |level: f64| if level.is_finite() { (10, 10.0 * level) } else { (0, 0.0) };
                let kernels: Vec<_> = levels.iter().map(|level| launches(level * jitter())).collect();
                Run { total_us: kernels.iter().map(|kernel| kernel.1).sum(), kernels }
            };
            vec![run(), run(), run()]
        }

        /// Returns the verdict, and the number of comparisons.
        fn tune(mut self) -> (Verdict, usize) {
            let candidates: Vec<usize> = self.speeds.iter().map(Vec::len).collect();
            let (mut latest, mut count) = (self.runs(&Lineup::new()), 0);
            let verdict = hold(&candidates, &mut |lineup, _| {
                count += 1;
                let during = if (self.fails)(lineup) { Err("planted".into()) } else { Ok(self.runs(lineup)) };
                let before = std::mem::replace(&mut latest, self.runs(&Lineup::new()));
                Ok(Comparison { lineup: lineup.clone(), before, during, after: latest.clone() })
            });
            (verdict.unwrap(), count)
        }
    }

    fn winners(verdict: &Verdict) -> Vec<Option<usize>> {
        verdict.kernels.iter().map(|kernel| kernel.winner).collect()
    }

    #[test]
    fn the_comparisons_do_not_grow_with_the_kernels() {
        let speeds = |kernel: usize| (0..8).map(|candidate| if candidate == kernel % 8 { 1.25 } else { 0.9 }).collect();
        let (verdict, comparisons) = Machine::new((0..40).map(speeds).collect(), 0.01, 0).tune();
        assert_eq!(winners(&verdict), Vec::from_iter((0..40).map(|kernel| Some(kernel % 8))));
        assert_eq!(comparisons, 8 + CONFIRMATIONS);
        assert!((verdict.in_all.unwrap().speedup - 1.25).abs() < 0.01);
    }

    #[test]
    fn noise_and_drift_seldom_make_a_winner_and_do_not_hide_one() {
        let (mut false_winners, mut true_winners) = (0, 0);
        for seed in 0..500 {
            let (verdict, _) = Machine::new(vec![vec![1.0; 8], vec![1.0, 1.15, 1.0]], 0.04, seed).tune();
            false_winners += usize::from(verdict.kernels[0].winner.is_some());
            true_winners += usize::from(verdict.kernels[1].winner == Some(1));
        }
        println!("of 500, {false_winners} had a false winner, and {true_winners} the true one");
        assert!(false_winners <= 5 && true_winners >= 490);
    }

    #[test]
    fn a_failure_is_narrowed_down_to_its_candidate() {
        let mut machine = Machine::new(vec![vec![1.1, 1.3]; 5], 0.0, 0);
        machine.fails = |lineup| lineup.get(&3) == Some(&1);
        // This candidate's kernel does not launch, and the program does not notice.
        machine.speeds[0][1] = 0.0;
        let (verdict, _) = machine.tune();
        assert_eq!(winners(&verdict), [0, 1, 1, 0, 1].map(Some));
        let dropped: Vec<Vec<&String>> =
            verdict.kernels.iter().map(|kernel| kernel.dropped.values().collect()).collect();
        assert_eq!(dropped, [&["the program launched fewer kernels"][..], &[], &[], &["planted"], &[]]);
    }

    #[test]
    fn winners_that_fail_only_together_are_not_kept_together() {
        let mut machine = Machine::new(vec![vec![1.3, 1.1], vec![1.1, 1.3]], 0.0, 0);
        machine.fails = |lineup| *lineup == Lineup::from([(0, 0), (1, 1)]);
        assert_eq!(winners(&machine.tune().0), [Some(0), Some(0)]);
    }
}
