//! Proposes the candidates for one register cap, from what the builds so far have shown.
//!
//! NVIDIA's two ways come first, since they set the mark for the rest. Then come two plans just under the cap. ptxas's
//! response to a plan is not monotonic, so the search does not bisect from there. It walks from the best plan so far:
//! to fewer live units while spills are left, and to more once there are none. It ends when a build is good enough, or
//! when all the neighbours of the best plan have been tried.

use super::builder::Trial;
use super::candidate::Candidate;
use super::goal::{Goal, Strategy};
use super::kernel::Kernel;
use super::limits::Limits;
use super::ranking::{Ranking, Score};
use crate::demote::{PTXAS_OVERHEAD, Policy, Summary};

/// The first plans keep this many units fewer than the cap.
const FIRST_MARGIN: u32 = 2;
/// The walk moves by multiples of this many units.
const STRIDE: u32 = 6;

/// Returns the candidates that are worth building, with the most promising first. Some may be among `trials` already.
pub(super) fn proposals<T>(
    kernel: &Kernel<'_>,
    goal: Goal,
    strategy: Strategy,
    limits: &Limits,
    trials: &[Trial<T>],
) -> Vec<Candidate> {
    match strategy {
        Strategy::Cap => vec![Candidate::CAP],
        Strategy::Pragma => vec![Candidate::PRAGMA],
        // Without ptxas nothing can be compared, so there is one plan, which leaves ptxas the registers that it needs.
        _ if kernel.measured.is_none() => vec![Candidate::plan(limits.registers - PTXAS_OVERHEAD, Policy::CHEAP)],
        Strategy::Best if trials.is_empty() && kernel.has_fixed_addresses => vec![Candidate::CAP],
        Strategy::Best if trials.is_empty() => vec![Candidate::CAP, Candidate::PRAGMA],
        Strategy::Best | Strategy::Demote => plans(kernel, goal, limits, trials),
    }
}

fn plans<T>(kernel: &Kernel<'_>, goal: Goal, limits: &Limits, trials: &[Trial<T>]) -> Vec<Candidate> {
    let cap = limits.registers;
    let ranking = Ranking::new(trials, kernel, limits);
    if let Some(best) = ranking.best()
        && is_good_enough(best.score, goal)
    {
        log::debug!("`{}` is good enough, so nothing more is tried", best.candidate);
        return Vec::new();
    }

    let first_units = cap - FIRST_MARGIN;
    let mut plans = vec![Candidate::plan(first_units, Policy::FREE), Candidate::plan(first_units, Policy::CHEAP)];
    let Some(best_plan) = ranking.best_plan() else { return plans };
    let Some(policy) = best_plan.candidate.plan else { return plans };

    if let Some(summary) = trials[best_plan.index].build.summary
        && summary.values == 0
        && best_plan.score.spills() > 0
    {
        plans.extend(below_the_peak(summary, kernel.registers - cap, policy));
    }
    if let Some(best) = ranking.best()
        && best.candidate.pragma
        && best.score.spills() > 0
    {
        plans.extend(beside_the_pragma(cap));
    }

    // ptxas serialises `wgmma` when it is short of registers, so a warning counts as a spill does.
    if best_plan.score.spills() > 0 || best_plan.score.adds_warning {
        plans.extend(tighter_than(policy));
    } else {
        plans.extend(looser_than(policy));
    }
    plans
}

fn is_good_enough(score: Score, goal: Goal) -> bool {
    if score.adds_warning || score.spills() > 0 {
        return false;
    }
    // `--auto` saves its builds for the next step instead of trimming the shared traffic of this one.
    score.shared == 0 || goal == Goal::Auto
}

/// Returns the plans to try when the best one demotes nothing and ptxas still spills.
///
/// ptxas can need far more registers than the planner sees. Then a plan has an effect only if it lowers the planner's
/// own peak by about `excess`, which is what ptxas has to shed.
fn below_the_peak(summary: Summary, excess: u32, policy: Policy) -> [Candidate; 2] {
    let shed = excess.min(summary.peak / 2);
    [plan_at(summary.peak - shed / 2, policy.recompute), plan_at(summary.peak - shed, policy.recompute)]
}

/// The pragma has room for a few values only, so it gains most beside a plan that demotes just the coldest.
fn beside_the_pragma(cap: u32) -> [Candidate; 2] {
    [plan_at(cap + 4 * STRIDE, Policy::FREE).with_pragma(), plan_at(cap + 3 * STRIDE, Policy::FREE).with_pragma()]
}

/// Returns the neighbours of a plan under which ptxas is still short of registers.
fn tighter_than(policy: Policy) -> [Candidate; 6] {
    let Policy { units, recompute, .. } = policy;
    [
        plan_at(units.saturating_sub(STRIDE), recompute),
        plan_at(units.saturating_sub(2 * STRIDE), recompute),
        plan_at(units.saturating_sub(STRIDE / 2), recompute),
        plan_at(units.saturating_sub(STRIDE), other_recompute_limit(recompute)),
        plan_at(units.saturating_sub(3 * STRIDE), recompute),
        // The response is not monotonic, so the last resort lies the other way.
        plan_at(units + STRIDE, recompute),
    ]
}

/// Returns the neighbours of a plan that fits, and so may demote more than it has to.
fn looser_than(policy: Policy) -> [Candidate; 4] {
    let Policy { units, recompute, .. } = policy;
    [
        plan_at(units + STRIDE, recompute),
        plan_at(units + 2 * STRIDE, recompute),
        plan_at(units + STRIDE / 2, recompute),
        plan_at(units + STRIDE, other_recompute_limit(recompute)),
    ]
}

/// No plan is asked for fewer units than ptxas needs for itself.
fn plan_at(units: u32, recompute: u32) -> Candidate {
    Candidate::plan(units.max(PTXAS_OVERHEAD), recompute)
}

fn other_recompute_limit(recompute: u32) -> u32 {
    if recompute == Policy::FREE { Policy::CHEAP } else { Policy::FREE }
}
