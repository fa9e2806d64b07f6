//! Proposes the candidates for one register cap, from what the builds so far have shown.
//!
//! NVIDIA's two ways come first, since they set the mark for the rest. Then come two plans just under the cap. ptxas's
//! response to a plan is not monotonic, so the search does not bisect from there. It walks from the best plan so far:
//! to fewer live units while spills are left, and to more once there are none. It ends when a build is good enough, or
//! when all the neighbours of the best plan have been tried.
//!
//! If the plans were short of shared memory, the walk is made once more with the slab in the kernel's dead arrays.

use super::candidate::{Candidate, Change};
use super::goal::Strategy;
use super::kernel::Kernel;
use super::limits::Limits;
use super::ranking::{Aim, Ranking, Score};
use crate::arrays::ArraySet;
use crate::demote::{PTXAS_OVERHEAD, Policy, WORTHWHILE_GAIN};

/// The first plan keeps this many units fewer than the cap.
const FIRST_MARGIN: u32 = 2;
/// The second keeps this many fewer again, which leaves ptxas all the registers that it needs for itself.
const SECOND_MARGIN: u32 = PTXAS_OVERHEAD - FIRST_MARGIN;
/// The walk moves by multiples of this many units.
const STRIDE: u32 = 6;
/// So many plans without packs are tried for a kernel that is to lose its spills.
const PLAIN_PLANS: u32 = 2;
/// No build is spent on shared traffic that makes up less of the cost than this.
const NEGLIGIBLE: f64 = 0.002;

/// The search under one register cap.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub kernel: &'a Kernel<'a>,
    pub aim: Aim,
    pub strategy: Strategy,
    pub limits: Limits,
    /// The most units that the planner counts as live.
    pub peak: u32,
    /// The plans keep their slab in the kernel's dead arrays.
    pub hosts: bool,
    /// Every candidate moves these arrays.
    pub arrays: ArraySet,
}

impl Round<'_> {
    /// Returns whether the walk learns from this candidate. One without a plan has no slab, and belongs to both walks.
    pub fn includes(&self, candidate: Candidate) -> bool {
        candidate.plan().is_none() || candidate.is_hosted() == self.hosts
    }

    /// Returns the candidates that are worth building, with the most promising first. Some may be in `tried` already.
    pub fn proposals(&self, tried: &[Candidate], ranking: &Ranking) -> Vec<Candidate> {
        let place = |candidate: Candidate| match self.includes(candidate) {
            true => candidate.with_arrays(self.arrays),
            false => candidate.with(Change::Host),
        };
        let is_tried = |candidate| tried.contains(&place(candidate));
        self.wherever_the_slab_lies(is_tried, ranking).into_iter().map(place).collect()
    }

    fn wherever_the_slab_lies(&self, is_tried: impl Fn(Candidate) -> bool, ranking: &Ranking) -> Vec<Candidate> {
        match self.strategy {
            Strategy::Cap => return vec![Candidate::CAP],
            Strategy::Pragma => return vec![Candidate::CAP.with(Change::Pragma)],
            Strategy::Best | Strategy::Demote => {}
        }
        // Without ptxas nothing can be compared, so there is one plan, which leaves ptxas the registers that it needs.
        if self.kernel.measured.is_none() {
            if self.kernel.rounding_needs_ptxas {
                return vec![Candidate::CAP];
            }
            return vec![plan_at(self.limits.registers - PTXAS_OVERHEAD, Policy::CHEAP)];
        }
        if let Some(best) = ranking.best()
            && self.is_good_enough(best.score)
        {
            log::debug!("`{}` is good enough, so nothing more is tried", best.candidate);
            return Vec::new();
        }

        let mut first = self.nvidias_ways();
        first.push(plan_at(self.first_units(), Policy::FREE));
        first.push(plan_at(self.first_units().saturating_sub(SECOND_MARGIN), Policy::CHEAP));
        // A step must show with few builds whether it pays, and a plan is likelier than the pragma to end the spills.
        if self.aim == Aim::Step {
            first.sort_by_key(|candidate| candidate.has_pragma());
        }
        if first.iter().any(|&candidate| !is_tried(candidate)) {
            return first;
        }
        self.next_plans(ranking)
    }

    fn is_good_enough(&self, score: Score) -> bool {
        if score.adds_warning || score.is_barred || score.of_spills > 0.0 {
            return false;
        }
        match self.aim {
            // `--auto` saves its builds for the next step, and trims the shared traffic with those that are left.
            Aim::Step => true,
            // Nobody has asked for this build, so it is not polished once it has no spills and is a clear gain.
            Aim::FewerSpills if score.cost * WORTHWHILE_GAIN < 1.0 => true,
            _ => score.of_shared < NEGLIGIBLE,
        }
    }

    fn nvidias_ways(&self) -> Vec<Candidate> {
        let Kernel { launch, registers, .. } = self.kernel;
        let mut ways = Vec::new();
        // A kernel that spills at this very count is its own capped build.
        if self.strategy == Strategy::Best && self.limits.registers != *registers {
            ways.push(Candidate::CAP);
        }
        // ptxas refuses the pragma beside dynamic shared memory.
        if self.strategy == Strategy::Best && !launch.uses_dynamic_shared() && self.kernel.against_static.is_none() {
            ways.push(Candidate::CAP.with(Change::Pragma));
        }
        ways
    }

    /// ptxas can need far more registers than the planner sees. A plan then has an effect only below the planner's peak.
    fn first_units(&self) -> u32 {
        let cap = self.limits.registers;
        // A plan that changes nothing is the plain cap, which this strategy would otherwise never get.
        let stands_for_cap = self.strategy == Strategy::Demote && cap != self.kernel.registers;
        if self.peak > cap || stands_for_cap {
            return cap - FIRST_MARGIN;
        }
        self.below_the_peak()
    }

    fn below_the_peak(&self) -> u32 {
        let excess = self.kernel.registers.saturating_sub(self.limits.registers);
        self.peak.saturating_sub((excess / 2).clamp(STRIDE, STRIDE.max(self.peak / 4)))
    }

    fn next_plans(&self, ranking: &Ranking) -> Vec<Candidate> {
        let (Some(best), Some(best_plan)) = (ranking.best(), ranking.best_plan()) else { return Vec::new() };
        let Some(policy) = best_plan.candidate.plan() else { return Vec::new() };
        let cap = self.limits.registers;
        let mut plans = Vec::new();

        // The pragma has room for a few values only, so it gains most beside a plan that demotes just the coldest.
        let may_add_pragma = best.candidate.has_pragma() && !self.kernel.launch.has_dynamic_slab;
        if may_add_pragma && best.score.of_spills > 0.0 && self.peak > cap + 4 * STRIDE {
            plans.push(plan_at(cap + 4 * STRIDE, Policy::FREE).with(Change::Pragma));
        }

        // ptxas serialises `wgmma` when it is short of registers, so a warning counts as a spill does.
        let is_short = best_plan.score.of_spills > 0.0 || best_plan.score.adds_warning;
        // Where no plan beats ptxas's own choice of values, that choice is the one to move to shared memory.
        if best.candidate.plan().is_none() || (is_short && self.aim.removes_spills()) {
            plans.push(plan_at(self.peak.max(cap), Policy::FREE).with_trace());
        }
        // The aligned runs of a pack can cause a spill, so where none is wanted the plans are plain, and ever tighter.
        if is_short && self.aim.removes_spills() {
            for strides in 1..=PLAIN_PLANS {
                plans.push(plan_at(self.first_units().saturating_sub(strides * stride_under(cap)), Policy::FREE));
            }
        }
        if is_short && policy.units >= self.peak {
            plans.push(plan_at(self.below_the_peak(), policy.recompute));
        }
        let policy = Policy { units: policy.units.min(self.peak), ..policy };
        plans.extend(if is_short { tighter_than(policy, cap) } else { looser_than(policy) });
        plans
    }
}

/// The more registers ptxas has, the further ahead it schedules, and the more it takes to end its spills.
fn stride_under(cap: u32) -> u32 {
    STRIDE.max(cap / 16)
}

/// Returns the neighbours of a plan under which ptxas is still short of registers.
fn tighter_than(policy: Policy, cap: u32) -> Vec<Candidate> {
    let Policy { units, recompute, .. } = policy;
    let stride = stride_under(cap);
    vec![
        plan_at(units.saturating_sub(stride), recompute).with_packs(),
        plan_at(units.saturating_sub(2 * stride), recompute).with_packs(),
        plan_at(units.saturating_sub(stride), other_recompute_limit(recompute)).with_packs(),
        // The response is not monotonic, so the last resort lies the other way.
        plan_at(units + STRIDE, recompute),
    ]
}

/// Returns the neighbours of a plan that fits. It may demote more than it has to, or in narrower accesses.
fn looser_than(policy: Policy) -> Vec<Candidate> {
    let Policy { units, recompute, .. } = policy;
    // Packs need spare registers, since ptxas must find aligned runs for them.
    let with_room_to_pack = units.saturating_sub(STRIDE);
    vec![
        plan_at(units + STRIDE, recompute).with_packs(),
        plan_at(with_room_to_pack, Policy::FREE).with_packs(),
        plan_at(units, recompute).with_packs(),
        plan_at(with_room_to_pack, Policy::CHEAP).with_packs(),
        plan_at(units + STRIDE / 2, recompute),
    ]
}

/// No plan is asked for fewer units than ptxas needs for itself.
fn plan_at(units: u32, recompute: u32) -> Candidate {
    Candidate::planned(units.max(PTXAS_OVERHEAD), recompute)
}

fn other_recompute_limit(recompute: u32) -> u32 {
    if recompute == Policy::FREE { Policy::CHEAP } else { Policy::FREE }
}
