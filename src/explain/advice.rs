//! What would lower the peak.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::{Group, Held, Listing, Step, Value};
use crate::analysis::TRIPS;
use crate::mir::Function;
use crate::target::{IndexRole, Target};

/// Registers are allocated in steps of about this many.
const NEAR_PEAK: u32 = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    /// 64-bit integers that are computed from narrower ones and constants alone.
    pub wide_indices: Vec<Held>,
    /// First those that relieve the most instructions near the peak for the fewest executed accesses.
    pub to_demote: Vec<Held>,
}

impl Advice {
    pub(super) fn new(function: &Function, listing: &Listing, groups: &[Group], peak: u32, target: Target) -> Self {
        let held = || groups.iter().flat_map(|group| &group.held).copied();
        let indices = indices(function, listing, target);
        let wide_indices =
            held().filter(|held| indices.contains(listing.values[held.value].register.index())).collect();

        let is_free = |&def: &u32| target.is_free_to_recompute(function.instr(listing.step(def).at));
        let is_worth_it = |held: &Held| {
            let value = &listing.values[held.value];
            let is_needed = value.uses.contains(&peak) || value.defs.contains(&peak);
            target.can_demote() && !is_needed && !value.defs.iter().all(is_free)
        };
        // A value that dies soon lowers the peak only to leave the next instruction as high.
        let is_high = |step: &Step| step.units + NEAR_PEAK > listing.step(peak).units;
        let mut high_before = vec![0];
        listing
            .steps
            .iter()
            .for_each(|step| high_before.push(high_before[high_before.len() - 1] + u64::from(is_high(step))));
        let cost = |value: &Value| {
            let runs = |&step: &u32| TRIPS.saturating_pow(listing.step(step).loop_depth);
            let accesses = value.defs.iter().chain(&value.uses).map(runs).fold(0, u64::saturating_add);
            let high = |range: &Range<u32>| high_before[range.end as usize / 2] - high_before[range.start as usize / 2];
            let relief = value.ranges.iter().map(high).sum::<u64>().max(1) * u64::from(value.class.units());
            accesses.saturating_mul(1 << 16) / relief
        };
        let mut to_demote: Vec<Held> = held().filter(is_worth_it).collect();
        to_demote.sort_by_cached_key(|held| cost(&listing.values[held.value]));
        Self { wide_indices, to_demote }
    }
}

/// Starts from every register that could be one and strikes out, so that a counter which feeds itself stays.
fn indices(function: &Function, listing: &Listing, target: Target) -> FixedBitSet {
    let instr = |step: u32| function.instr(listing.step(step).at);
    let roles = |value: &Value| value.defs.iter().map(|&def| target.index_role(instr(def))).collect::<Vec<_>>();
    let mut indices = FixedBitSet::with_capacity(function.register_bound());
    let mut struck = Vec::new();
    let mut by_register = vec![None; function.register_bound()];
    for value in &listing.values {
        by_register[value.register.index()] = Some(value);
        match roles(value) {
            roles if roles.is_empty() || roles.contains(&IndexRole::Other) => struck.push(value),
            _ => indices.insert(value.register.index()),
        }
    }
    while let Some(value) = struck.pop() {
        let users = value.uses.iter().map(|&step| instr(step)).filter(|_| value.class.units() > 1);
        for result in users.filter(|user| target.index_role(user) == IndexRole::Carries).flat_map(|user| user.defs()) {
            if indices.contains(result.index()) {
                indices.remove(result.index());
                struck.extend(by_register[result.index()]);
            }
        }
    }
    // A constant takes no register once ptxas has folded it.
    for value in listing.values.iter().filter(|value| value.defs.iter().all(|&def| instr(def).uses().next().is_none()))
    {
        indices.remove(value.register.index());
    }
    indices
}
