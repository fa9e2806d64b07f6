//! This file finds where a callee saves its caller's registers. ptxas counts those as spills, but does not mark them.

use std::collections::BTreeMap;

use super::encoding::LocalAccess;

/// Arguments and results travel in these registers, so no callee keeps them for its caller.
const SCRATCH_REGISTERS: std::ops::RangeInclusive<u8> = 3..=15;

/// Marks the saves and restores among the `accesses` of one callee, which are in order.
///
/// Such a slot is stored once, and only ever loaded back into the same register. No array is used like that.
pub(super) fn mark(accesses: &mut [LocalAccess]) {
    let mut by_slot: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (index, access) in accesses.iter().enumerate() {
        if let Some(slot) = access.slot {
            by_slot.entry(slot).or_default().push(index);
        }
    }

    for indices in by_slot.into_values() {
        let save = accesses[indices[0]];
        let restores = |&index: &usize| {
            let access = accesses[index];
            !access.is_store && access.register == save.register && access.bytes == save.bytes
        };
        let is_save = save.is_store && save.bytes >= 4 && !SCRATCH_REGISTERS.contains(&save.register);
        if is_save && indices.len() > 1 && indices[1..].iter().all(restores) {
            for index in indices {
                accesses[index].is_spill = true;
            }
        }
    }
}
