//! Packs values that are used together, so that one access of 8 or 16 bytes moves them all.
//!
//! A lone access to one lane of such a row would have bank conflicts. So values are packed only if their accesses pair
//! off one to one. A pack is reloaded where its first member was, and spilled where its last was.

use std::collections::BTreeMap;
use std::ops::Range;

use log::debug;

use super::spills::{Access, Accesses, Direction, SpilledValue};
use super::steps::{Gap, Room, Steps};
use crate::code::BlockId;
use crate::target::RegClass;

/// A pack has at most this many 32-bit words.
const WIDEST: u32 = 4;
/// A value's partners are looked for among this many that follow it.
const NEIGHBOURS: usize = 12;
/// No access moves by more steps than this.
const FURTHEST_MOVE: usize = 256;

/// Returns `single` with its values packed, as far as there is room. `units` is what they were evicted to fit.
pub(super) fn pack(steps: &Steps<'_>, single: &Accesses, units: u32) -> Accesses {
    // Eviction has left no room at the peak, so one pack's other lanes may go over.
    let limit = units + WIDEST - 1;
    let mut packer = Packer { steps, values: &single.values, room: single.room.clone(), limit };
    let mut packs = Vec::new();
    for mut alike in by_pattern(steps, &single.values) {
        // Values that are next to each other where it matters most are the likeliest partners.
        let accesses = &single.values[alike[0]].accesses;
        let weight = |&index: &usize| (steps.frequency(accesses[index].gap.block), index);
        let hottest = (0..accesses.len()).max_by_key(weight).unwrap_or(0);
        alike.sort_by_key(|&value| single.values[value].accesses[hottest].gap);
        while !alike.is_empty() {
            let members = packer.pack_first(&alike);
            alike.retain(|value| !members.contains(value));
            packs.push(members);
        }
    }
    // Slots are tightest when they are given out in the order of the program.
    packs.sort_by_key(|members| members.iter().copied().min());

    let mut pack_of = vec![0; single.values.len()];
    for (index, members) in packs.iter().enumerate() {
        for &member in members {
            pack_of[member] = index;
        }
    }
    let values = packs.iter().map(|members| packer.merged(members, &pack_of)).collect();
    Accesses { function: single.function.clone(), callees: single.callees.clone(), values, room: packer.room }
}

/// Groups the values of one class that have the same kinds of access in the same blocks.
fn by_pattern(steps: &Steps<'_>, values: &[SpilledValue]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, value) in values.iter().enumerate() {
        let pattern: Vec<_> = value.accesses.iter().map(|access| (access.gap.block, access.direction)).collect();
        let is_packable = matches!(value.class, RegClass::B32 | RegClass::F32 | RegClass::B64 | RegClass::F64)
            && steps.code.can_be_in_vector(value.registers[0]);
        let alone = (!is_packable).then_some(index);
        groups.entry((alone, value.class, pattern)).or_default().push(index);
    }
    groups.into_values().collect()
}

struct Packer<'a> {
    steps: &'a Steps<'a>,
    values: &'a [SpilledValue],
    room: Room,
    limit: u32,
}

impl Packer<'_> {
    /// Returns the first of `alike` with the partners that fit, and takes the room that they need.
    fn pack_first(&mut self, alike: &[usize]) -> Vec<usize> {
        let units = self.values[alike[0]].class.units().max(1);
        let mut members = vec![alike[0]];
        for &other in alike[1..].iter().take(NEIGHBOURS) {
            if (members.len() as u32 + 1) * units > WIDEST {
                break;
            }
            members.push(other);
            if !self.fits(&members) {
                members.pop();
            }
        }
        // No access moves three words.
        if members.len() == 3 {
            members.pop();
        }
        for (_, block, steps) in self.extensions(&members) {
            self.room.take(block, steps, units);
        }
        members
    }

    fn fits(&mut self, members: &[usize]) -> bool {
        let together = self.together(members);
        let is_in_order = together.is_sorted_by(|one, next| one < next);
        let extensions = self.extensions(members);
        let keeps_meaning = |(member, block, steps): &(usize, BlockId, Range<usize>)| {
            let register = self.values[*member].registers[0];
            steps.len() <= FURTHEST_MOVE
                && !self.steps.blocks[*block][steps.clone()].iter().any(|step| step.defs.contains(&register))
        };
        if !is_in_order || !extensions.iter().all(keeps_meaning) {
            return false;
        }

        let units = self.values[members[0]].class.units();
        for (_, block, steps) in &extensions {
            self.room.take(*block, steps.clone(), units);
        }
        let fits = extensions.iter().all(|(_, block, steps)| self.room.most_taken(*block, steps.clone()) <= self.limit);
        for (_, block, steps) in extensions {
            self.room.free(block, steps, units);
        }
        fits
    }

    /// Returns the accesses that `members` have as a pack.
    fn together(&self, members: &[usize]) -> Vec<Access> {
        let mut together = self.values[members[0]].accesses.clone();
        for &member in &members[1..] {
            for (shared, own) in together.iter_mut().zip(&self.values[member].accesses) {
                shared.gap = match shared.direction {
                    Direction::Spill => shared.gap.max(own.gap),
                    Direction::Reload => shared.gap.min(own.gap),
                };
            }
        }
        together
    }

    /// Returns the steps during which each member is in its register only because it is in the pack.
    fn extensions(&self, members: &[usize]) -> Vec<(usize, BlockId, Range<usize>)> {
        let together = self.together(members);
        let mut extensions = Vec::new();
        for &member in members {
            for (shared, own) in together.iter().zip(&self.values[member].accesses) {
                let Gap { block, step } = own.gap;
                extensions.push((member, block, step.min(shared.gap.step)..step.max(shared.gap.step)));
            }
        }
        extensions
    }

    fn merged(&self, members: &[usize], pack_of: &[usize]) -> SpilledValue {
        let mut pack =
            SpilledValue { accesses: self.together(members), ..SpilledValue::new(self.values[members[0]].class) };
        for member in members.iter().map(|&member| &self.values[member]) {
            pack.registers.extend_from_slice(&member.registers);
            pack.cost += member.cost;
            pack.conflicts.extend(member.conflicts.iter().map(|&other| pack_of[other]));
            pack.outlives_calls_to.extend_from_slice(&member.outlives_calls_to);
        }
        pack.tidy();
        if members.len() > 1 {
            debug!("{}: {:?} are packed", self.steps.code.name, pack.registers);
        }
        pack
    }
}
