//! Which candidates to build, and which of them wins.
//!
//! ptxas's response to a plan is not monotonic, so the search does not bisect. It starts near the cap and walks from
//! the best plan so far: to fewer units while local traffic is left, and to more once there is none.

use rayon::prelude::*;

use super::aim::Aim;
use super::trial::{Bench, Candidate, Trial};
use super::{Figures, Goal, Strategy};
use crate::Error;
use crate::demote::{self, PTXAS_OVERHEAD, Policy, Profile};

/// Beside the untouched one. Two at a time, that keeps a search within ten plain builds.
pub(super) const MOST_BUILDS: usize = 10;
/// Fixed, so that the result does not depend on the machine.
const AT_A_TIME: usize = 2;
/// Local memory is cached in L1 at best, and more resident warps leave less of that to each.
const LOCAL_TO_SHARED_COST: u32 = 16;
const STRIDE: i32 = 6;

/// All that was built for one kernel.
pub(super) struct Searched {
    pub trials: Vec<Trial>,
    /// An index into `trials` with the aim that it meets, or why there is none.
    pub winner: Result<(usize, Aim), String>,
    pub remark: Option<String>,
}

/// Under `--auto` it climbs on from step to step, while each pays and builds are left.
pub(super) fn search(
    bench: &mut Bench<'_>,
    strategy: Strategy,
    untouched: Option<&Figures>,
    progress: &dyn Fn(usize),
) -> Result<Searched, Error> {
    let (mut trials, mut reached, mut gain) = (Vec::new(), None, 1.0);
    loop {
        let (built, aim) = (trials.len(), bench.aim);
        let step = Search::run(bench, strategy, untouched, MOST_BUILDS - built, &|done| progress(built + done))?;
        let mut winner = step.winner();
        let (mut predicted, mut remark) = (None, None);
        if let (Goal::Auto, &Ok(best)) = (aim.goal, &winner) {
            if aim.blocks_before == Some(0) {
                // A kernel that cannot be launched has no speed to compare with. The first step lets it run.
                remark = Some("it had too many registers to be launched with this block".to_owned());
            } else if let Some(warning) = step.added_warning(best) {
                winner = Err(format!("every build at {} registers is slowed down: {warning}", aim.registers));
            } else {
                predicted = Some(step.predicted_gain(best)?);
            }
        }
        trials.extend(step.trials);
        let prediction = |gain: f64, blocks: Option<u32>| {
            format!("the cost model predicts {gain:.3} times the speed at {} blocks per SM", blocks.unwrap_or(0))
        };
        let failure = match (winner, predicted) {
            (Ok(winner), None) => return Ok(Searched { trials, winner: Ok((winner, aim)), remark }),
            (Ok(winner), Some(predicted)) if predicted >= gain * demote::WORTHWHILE_GAIN => {
                (reached, gain) = (Some((built + winner, aim)), predicted);
                if let Some(next) = aim.next_step().filter(|_| trials.len() < MOST_BUILDS) {
                    bench.aim = next;
                    continue;
                }
                String::new()
            }
            (Ok(_), Some(predicted)) => format!("{}, which does not pay", prediction(predicted, aim.blocks)),
            (Err(reason), _) => reason,
        };
        return Ok(Searched {
            trials,
            remark: reached.map(|(_, aim)| prediction(gain, aim.blocks)),
            winner: reached.ok_or(failure),
        });
    }
}

/// The candidates for one aim.
struct Search<'a> {
    bench: &'a Bench<'a>,
    strategy: Strategy,
    untouched: Option<&'a Figures>,
    trials: Vec<Trial>,
}

impl<'a> Search<'a> {
    fn run(
        bench: &'a Bench<'a>,
        strategy: Strategy,
        untouched: Option<&'a Figures>,
        most_builds: usize,
        progress: &dyn Fn(usize),
    ) -> Result<Self, Error> {
        let mut search = Self { bench, strategy, untouched, trials: Vec::new() };
        loop {
            let is_new = |candidate: &Candidate| search.trials.iter().all(|trial| trial.tried.candidate != *candidate);
            let room = AT_A_TIME.min(most_builds - search.trials.len());
            let mut wave: Vec<Candidate> = search.promising().into_iter().filter(is_new).collect();
            wave.dedup();
            wave.truncate(room);
            if wave.is_empty() {
                return Ok(search);
            }
            let built: Vec<_> = wave.into_par_iter().map(|candidate| bench.run(candidate)).collect();
            search.trials.extend(built.into_iter().collect::<Result<Vec<_>, _>>()?);
            progress(search.trials.len());
        }
    }

    /// Most promising first, tried or not.
    fn promising(&self) -> Vec<Candidate> {
        let cap = self.bench.aim.registers;
        let plan = |units: u32, recompute| Candidate { plan: Some(Policy::new(units, recompute)), pragma: false };
        let (plain_cap, pragma) = (Candidate::default(), Candidate { plan: None, pragma: true });
        match (self.strategy, self.untouched) {
            (Strategy::Cap, _) => return vec![plain_cap],
            (Strategy::Pragma, _) => return vec![pragma],
            (_, None) => return vec![plan(cap - PTXAS_OVERHEAD, Policy::CHEAP)],
            (Strategy::Best, _) if self.trials.is_empty() && self.bench.aim.has_fixed_addresses => {
                return vec![plain_cap];
            }
            (Strategy::Best, _) if self.trials.is_empty() => return vec![plain_cap, pragma],
            _ => {}
        }
        // `--auto` saves its builds for the next step instead of trimming the shared traffic of this one.
        let is_enough = |(local, shared)| local == 0 && (shared == 0 || self.bench.aim.goal == Goal::Auto);
        if let Some(best) = self.best(|_| true)
            && self.added_traffic(best).is_some_and(is_enough)
            && self.added_warning(best).is_none()
        {
            return Vec::new();
        }
        let mut candidates = vec![plan(cap - 2, Policy::FREE), plan(cap - 2, Policy::CHEAP)];
        let Some(best) = self.best(|candidate| candidate.plan.is_some() && !candidate.pragma) else {
            return candidates;
        };
        let (Some(policy), Some((local, _))) = (self.trials[best].tried.candidate.plan, self.added_traffic(best))
        else {
            return candidates;
        };

        // ptxas can need far more than the plan sees. Then only a plan that sheds as much as ptxas must has any effect.
        let is_idle = self.trials[best].tried.summary.is_some_and(|summary| summary.values == 0);
        if let Some((peak, untouched)) = self.trials[best]
            .tried
            .summary
            .map(|summary| summary.peak)
            .zip(self.untouched)
            .filter(|_| is_idle && local > 0)
        {
            let shed = (untouched.measured.resources.registers - cap).min(peak / 2);
            candidates.extend([shed / 2, shed].map(|shed| plan((peak - shed).max(PTXAS_OVERHEAD), policy.recompute)));
        }
        // The pragma has room for a few values only, so it gains most beside a plan that takes just the coldest.
        let pragma_helps = self.best(|_| true).is_some_and(|overall| {
            self.trials[overall].tried.candidate.pragma
                && self.added_traffic(overall).is_some_and(|(local, _)| local > 0)
        });
        if pragma_helps {
            candidates.extend(
                [4, 3].map(|strides| Candidate { pragma: true, ..plan(cap + strides * STRIDE as u32, Policy::FREE) }),
            );
        }
        // ptxas serialises `wgmma` when it is short of registers, so that counts as a spill does.
        let is_short = local > 0 || self.added_warning(best).is_some();
        let direction = if is_short { -1 } else { 1 };
        let at = |step: i32, recompute| plan(policy.units.saturating_add_signed(step).max(PTXAS_OVERHEAD), recompute);
        let other = if policy.recompute == Policy::FREE { Policy::CHEAP } else { Policy::FREE };
        candidates.extend([STRIDE, 2 * STRIDE, STRIDE / 2].map(|step| at(direction * step, policy.recompute)));
        candidates.push(at(direction * STRIDE, other));
        candidates.extend(
            [at(direction * 3 * STRIDE, policy.recompute), at(-direction * STRIDE, policy.recompute)]
                .into_iter()
                .filter(|_| is_short),
        );
        candidates
    }

    fn figures(&self, trial: usize) -> Option<&Figures> {
        self.trials[trial].tried.figures()
    }

    fn added_warning(&self, trial: usize) -> Option<&str> {
        self.figures(trial)?.measured.added_warnings(&self.untouched?.measured).first().copied()
    }

    /// Local and shared bytes beyond the untouched build's, if the trial meets the aim.
    ///
    /// Other added accesses count as local: a slab's stores can make ptxas load a value again instead of spilling it.
    fn added_traffic(&self, trial: usize) -> Option<(u32, u32)> {
        let (figures, untouched) = (self.figures(trial)?, self.untouched?);
        let (after, before) = (figures.measured.traffic, untouched.measured.traffic);
        let local = after.local.saturating_sub(before.local) + after.other.saturating_sub(before.other);
        let added = (local, after.shared.saturating_sub(before.shared));
        self.bench.aim.is_met_by(figures, untouched).then_some(added)
    }

    /// One that adds a warning loses to any that does not. On a tie, the earlier and simpler one wins.
    fn best(&self, considered: impl Fn(Candidate) -> bool) -> Option<usize> {
        let trials = (0..self.trials.len()).filter(|&trial| considered(self.trials[trial].tried.candidate));
        let costs = trials.filter_map(|trial| {
            let (local, shared) = self.added_traffic(trial)?;
            Some((self.added_warning(trial).is_some(), LOCAL_TO_SHARED_COST * local + shared, trial))
        });
        costs.min().map(|(.., trial)| trial)
    }

    /// The error says why there is none.
    fn winner(&self) -> Result<usize, String> {
        // Whatever the sum, nothing may leave more in local memory than NVIDIA's better way does.
        let floor = self.untouched.map_or(0, |untouched| untouched.measured.traffic.local);
        let local = |trial: usize| {
            self.added_traffic(trial)
                .and(self.figures(trial))
                .map(|figures| (self.added_warning(trial).is_some(), figures.measured.traffic.local.max(floor)))
        };
        let all = || 0..self.trials.len();
        let most_local =
            all().filter(|&trial| self.trials[trial].tried.candidate.plan.is_none()).filter_map(local).min();
        let is_allowed = |candidate| {
            all().any(|trial| {
                self.trials[trial].tried.candidate == candidate
                    && most_local.is_none_or(|most| local(trial) <= Some(most))
            })
        };
        if self.untouched.is_some() { self.best(is_allowed).ok_or_else(|| self.shortfall()) } else { Ok(0) }
    }

    fn predicted_gain(&self, trial: usize) -> Result<f64, Error> {
        let (aim, originals) = (self.bench.aim, self.bench.members());
        let rewritten: Vec<_> =
            self.trials[trial].functions.iter().zip(&originals).map(|(new, old)| new.as_ref().unwrap_or(old)).collect();
        let (local, shared) = self.added_traffic(trial).unwrap_or_default();
        let by_pragma = if self.trials[trial].tried.candidate.pragma { shared } else { 0 };
        let after = Profile::of(&rewritten)?.with_spills(local, by_pragma);
        let slab = self.trials[trial].tried.slab_bytes();
        let static_shared =
            self.figures(trial).map_or(aim.static_before + slab, |figures| figures.measured.resources.static_shared);
        let cycles = |profile: Profile, blocks: Option<u32>, static_shared| {
            let (blocks, threads) = (blocks.unwrap_or(0), aim.block.map_or(0, |block| block.threads()));
            profile.cycles_per_warp(blocks * threads.div_ceil(32), aim.shared_share(blocks, static_shared))
        };
        Ok(cycles(Profile::of(&originals)?, aim.blocks_before, aim.static_before)
            / cycles(after, aim.blocks, static_shared))
    }

    fn shortfall(&self) -> String {
        let cap = self.bench.aim.registers;
        let measured = || self.trials.iter().filter_map(|trial| trial.tried.measured.as_ref());
        match measured()
            .filter_map(|outcome| outcome.as_ref().ok())
            .min_by_key(|figures| figures.measured.resources.registers)
        {
            Some(Figures { measured, blocks, .. }) => {
                let blocks = blocks.map(|blocks| format!(" and {blocks} blocks per SM")).unwrap_or_default();
                format!(
                    "no build reaches {cap} registers without losing blocks; the nearest has {} registers{blocks}",
                    measured.resources.registers
                )
            }
            None => {
                let reason = measured().find_map(|outcome| outcome.as_ref().err()).map_or("", String::as_str);
                let nearest =
                    self.nearest_cap().map(|nearest| format!("; the nearest cap that it accepts is {nearest}"));
                format!("ptxas refuses every build at {cap} registers ({reason}){}", nearest.unwrap_or_default())
            }
        }
    }

    /// One instruction can need more registers than the cap, and then no spilling helps.
    fn nearest_cap(&self) -> Option<u32> {
        let caps: Vec<u32> = (self.bench.aim.registers..=self.untouched?.measured.resources.registers).collect();
        let first = caps.partition_point(|&cap| !self.bench.accepts_cap(cap));
        caps.get(first).copied().filter(|_| first > 0)
    }
}
