//! This file gives lines to what binds a kernel's registers and its stack: its frame's causes, its floor, and its roles.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::own_line::own_frame;
use crate::ir::Location;
use crate::sass::{self, Allotment, Cubin, FrameCause, Function, LineTable};

#[derive(Default)]
pub(crate) struct Causes {
    /// Each cause comes with the line that shows it most often.
    pub of_frame: Vec<(FrameCause, Option<Arc<Location>>)>,
    pub of_floor: Option<Arc<Location>>,
    /// The role with the fewest registers comes first.
    pub roles: Vec<Role>,
}

/// The code that warpgroups run after `setmaxnreg` has given them one count of registers.
#[derive(Clone)]
pub(crate) struct Role {
    pub registers: u32,
    pub is_increase: bool,
    pub location: Option<Arc<Location>>,
    /// The bytes that its spills store and load.
    pub spill_bytes: u32,
    pub most_live: Option<u32>,
    /// Its warpgroups keep this count until they end.
    pub is_final: bool,
}

impl Causes {
    /// `live` has each instruction's offset with its live registers, if those are known.
    pub fn new(cubin: &Cubin, bytes: &[u8], kernel: &Function, lines: &LineTable, live: &[(u32, u32)]) -> Self {
        let architecture = cubin.header.architecture;
        let location = |offset| lines.location(kernel.section, offset).cloned();
        let mut causes = Self::default();
        for (cause, offsets) in sass::frame_uses(kernel, bytes, architecture) {
            // These two are only what is left when nothing else fits, and an older ptxas leaves its spills unmarked.
            if cubin.knows_spills(kernel) || !matches!(cause, FrameCause::Call | FrameCause::AddressTaken) {
                causes.of_frame.push((cause, commonest(offsets.into_iter().filter_map(location).collect())));
            }
        }
        causes.of_floor = sass::floor_offset(kernel, bytes, architecture).and_then(location);
        causes.roles = roles(kernel, &sass::allotments(kernel, bytes, architecture), live, &location);
        causes
    }

    pub(super) fn locations(&self) -> impl Iterator<Item = &Option<Arc<Location>>> {
        let of_frame = self.of_frame.iter().map(|(_, location)| location);
        of_frame.chain([&self.of_floor]).chain(self.roles.iter().map(|role| &role.location))
    }
}

/// Of several lines that are equally common, this returns the first in the code.
fn commonest(locations: Vec<Arc<Location>>) -> Option<Arc<Location>> {
    let line = |location: &Location| own_frame(&location.frames).map(|frame| (frame.path.clone(), frame.line));
    let mut counts = BTreeMap::new();
    for location in &locations {
        *counts.entry(line(location)).or_insert(0) += 1;
    }
    locations.into_iter().rev().max_by_key(|location| counts[&line(location)])
}

fn roles(
    kernel: &Function,
    allotments: &[Allotment],
    live: &[(u32, u32)],
    location: &dyn Fn(u32) -> Option<Arc<Location>>,
) -> Vec<Role> {
    let key = |allotment: &Allotment| (allotment.registers, allotment.is_increase);
    // Code that several roles share has only the registers of the poorest.
    let key_at = |offset: u32| {
        allotments.iter().filter(|allotment| allotment.code.iter().any(|code| code.contains(&offset))).map(key).min()
    };

    let mut roles = BTreeMap::new();
    for allotment in allotments {
        let Allotment { registers, is_increase, offset, ref code } = *allotment;
        let location = location(offset);
        let new = Role { registers, is_increase, location, spill_bytes: 0, most_live: None, is_final: true };
        let follows = |other: &Allotment| code.iter().any(|code| code.contains(&other.offset));
        roles.entry(key(allotment)).or_insert(new).is_final &=
            !allotments.iter().any(|other| key(other) != key(allotment) && follows(other));
    }
    if roles.is_empty() {
        return Vec::new();
    }
    for access in kernel.local_accesses.iter().filter(|access| access.is_spill) {
        if let Some(role) = key_at(access.offset).and_then(|key| roles.get_mut(&key)) {
            role.spill_bytes += access.bytes;
        }
    }
    for &(offset, live) in live {
        if let Some(role) = key_at(offset).and_then(|key| roles.get_mut(&key)) {
            role.most_live = role.most_live.max(Some(live));
        }
    }
    roles.into_values().collect()
}
