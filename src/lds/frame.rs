//! A function's frame in scratch, as llc's remarks of the pass `stack-frame-layout` describe it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, Default)]
pub(crate) struct Frame {
    /// The program has no address of these. llc alone stores there, at addresses that it knows.
    pub(super) spill_slots: Vec<Range<u32>>,
    /// Everything else, such as the program's arrays, ends at or below this byte.
    pub(super) variables_end: u32,
    /// An array whose size is known only at run time lies behind the frame.
    pub(super) is_growing: bool,
}

impl Frame {
    pub(super) fn is_in_spill_slot(&self, bytes: &Range<u32>) -> bool {
        self.spill_slots.iter().any(|slot| slot.start <= bytes.start && bytes.end <= slot.end)
    }

    pub(super) fn touches_spill_slot(&self, bytes: &Range<u32>) -> bool {
        self.spill_slots.iter().any(|slot| slot.start < bytes.end && bytes.start < slot.end)
    }
}

/// Returns the frame of each function that the `remarks` tell of.
pub(crate) fn frames(remarks: &str) -> BTreeMap<String, Frame> {
    static OBJECT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^Offset: \[SP\+([0-9]+)\], Type: (\w+), Align: [0-9]+, Size: ([0-9]+)$")
            .expect("valid pattern")
    });

    let mut frames = BTreeMap::new();
    for remark in remarks.split("\nFunction: ").skip(1) {
        let (mut spill_slots, mut variables) = (Vec::new(), Vec::new());
        for found in OBJECT.captures_iter(remark) {
            let (start, bytes) = (found[1].parse().unwrap_or(u32::MAX), found[3].parse().unwrap_or(u32::MAX));
            let objects = if &found[2] == "Spill" { &mut spill_slots } else { &mut variables };
            objects.push(start..start.saturating_add(bytes));
        }

        // llc lays objects out in the order in which it made them, so the program's come before any spill slot. The
        // one word that may follow those is where llc puts a register when it has none free, which it calls a variable.
        variables.sort_by_key(|variable| variable.end);
        let follows_spills = |last: &mut Range<u32>| {
            last.len() == 4 && !spill_slots.is_empty() && spill_slots.iter().all(|slot| slot.end <= last.start)
        };
        spill_slots.extend(variables.pop_if(follows_spills));
        let variables_end = variables.last().map_or(0, |last| last.end);
        let frame = Frame { spill_slots, variables_end, is_growing: remark.contains("Type: VariableSized") };
        frames.insert(remark.lines().next().unwrap_or_default().to_owned(), frame);
    }
    frames
}
