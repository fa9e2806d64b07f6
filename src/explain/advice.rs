//! Finds what would lower the peak.

use fixedbitset::FixedBitSet;

use super::listing::{Listing, Value};
use super::peak::{Group, Held};
use crate::analysis::TRIPS;
use crate::code::{Code, IndexRole};
use crate::target::Target;

/// Registers are allocated in steps of about this many.
const NEAR_PEAK: u32 = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    /// The 64-bit integers that are computed from narrower ones and constants alone.
    pub wide_indices: Vec<Held>,
    /// The values worth demoting. Those that relieve the most instructions for the fewest executed accesses come first.
    pub to_demote: Vec<Held>,
}

impl Advice {
    pub(super) fn new(code: &Code, listing: &Listing, groups: &[Group], peak: u32, target: Target) -> Self {
        let indices = wide_indices(code, listing);
        let mut advice = Self::default();
        for &held in groups.iter().flat_map(|group| &group.held) {
            let value = &listing.values[held.value];
            if indices.contains(value.register.index()) {
                advice.wide_indices.push(held);
            }

            let is_needed_at_peak = value.uses.contains(&peak) || value.defs.contains(&peak);
            // ptxas folds such a value into its readers, so it takes no register in the first place.
            let is_free = value.defs.iter().all(|&def| code.instr(listing.step(def).at).remat_cost(true) == Some(0));
            if target.can_demote() && !is_needed_at_peak && !is_free {
                advice.to_demote.push(held);
            }
        }

        let high_steps_before = count_high_steps(listing, peak);
        advice.to_demote.sort_by_cached_key(|held| cost(&listing.values[held.value], listing, &high_steps_before));
        advice
    }
}

/// Returns, for each step and for the end, how many steps before it are near the peak.
fn count_high_steps(listing: &Listing, peak: u32) -> Vec<u64> {
    let mut count = 0;
    let mut counts = vec![count];
    for step in &listing.steps {
        if step.units + NEAR_PEAK > listing.step(peak).units {
            count += 1;
        }
        counts.push(count);
    }
    counts
}

/// Returns the executed accesses that demoting a value takes, per unit and step of relief, as a fixed-point number.
///
/// A value that dies soon lowers the peak only to leave the next instruction as high, so it brings little relief.
fn cost(value: &Value, listing: &Listing, high_steps_before: &[u64]) -> u64 {
    let mut accesses: u64 = 0;
    for &step in value.defs.iter().chain(&value.uses) {
        accesses = accesses.saturating_add(TRIPS.saturating_pow(listing.step(step).loop_depth));
    }
    let mut high_steps = 0;
    for range in &value.ranges {
        high_steps += high_steps_before[range.end as usize / 2] - high_steps_before[range.start as usize / 2];
    }
    let relief = high_steps.max(1) * u64::from(value.class.units());
    accesses.saturating_mul(1 << 16) / relief
}

/// Starts from every register that could be a wide index and strikes out, so that a counter which feeds itself stays.
fn wide_indices(code: &Code, listing: &Listing) -> FixedBitSet {
    let instr = |step: u32| code.instr(listing.step(step).at);
    let mut indices = code.register_set();
    let mut struck = Vec::new();
    for value in &listing.values {
        if !value.defs.is_empty() && value.defs.iter().all(|&def| instr(def).index_role != IndexRole::Other) {
            indices.insert(value.register.index());
        } else {
            struck.push(value);
        }
    }

    // What is computed from a 64-bit value that is no index is none either.
    while let Some(value) = struck.pop() {
        if value.class.units() <= 1 {
            continue;
        }
        let readers = value.uses.iter().map(|&step| instr(step));
        for &result in readers.filter(|reader| reader.index_role == IndexRole::Carries).flat_map(|reader| &reader.defs)
        {
            if indices.contains(result.index()) {
                indices.remove(result.index());
                struck.extend(listing.value_of(result));
            }
        }
    }

    // A constant takes no register once ptxas has folded it.
    for value in &listing.values {
        if value.defs.iter().all(|&def| instr(def).uses.is_empty()) {
            indices.remove(value.register.index());
        }
    }
    indices
}
