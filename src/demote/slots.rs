//! Gives each spilled value rows of the slab, by colouring the values' conflicts.
//!
//! A row has one element per thread, side by side, so a warp's access has no bank conflict. Elements are 4 or 8 bytes
//! wide. Rows of different widths never overlap: the bytes that one gives to a thread, the other gives to its neighbour.

use std::cmp::Reverse;

use bitvec::vec::BitVec;
use log::debug;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::job::Job;
use super::spills::{Accesses, Value};
use crate::code::{VReg, Width};
use crate::target::RegClass;

/// A slot has one row for a whole value, or one for each half.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub width: Width,
    pub rows: SmallVec<[u32; 2]>,
}

pub(super) type Assignment = FxHashMap<VReg, Slot>;

/// How many rows of each width there are. The wide ones come first in the slab, which keeps them aligned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rows {
    narrow: u32,
    wide: u32,
}

impl Rows {
    pub fn offset(self, width: Width, row: u32, threads: u32) -> u32 {
        let before = if width == Width::Wide { 0 } else { self.wide * Width::Wide.bytes() };
        (before + row * width.bytes()) * threads
    }

    pub fn slab_bytes(self, threads: u32) -> u64 {
        self.offset(Width::Narrow, self.narrow, threads).into()
    }

    fn count(self, width: Width) -> usize {
        match width {
            Width::Narrow => self.narrow as usize,
            Width::Wide => self.wide as usize,
        }
    }

    fn union(self, other: Self) -> Self {
        Self { narrow: self.narrow.max(other.narrow), wide: self.wide.max(other.wide) }
    }

    fn including(self, slot: &Slot) -> Self {
        let needed = slot.rows.iter().map(|row| row + 1).max().unwrap_or(0);
        match slot.width {
            Width::Narrow => self.union(Self { narrow: needed, wide: 0 }),
            Width::Wide => self.union(Self { narrow: 0, wide: needed }),
        }
    }
}

/// Returns the slab's rows and each function's slots. Callees come first and the kernel last.
pub(super) fn assign(functions: &[Accesses], job: &Job<'_>) -> (Rows, Vec<Assignment>) {
    let budget_bytes = job.budget_bytes / job.granule * job.granule;
    let rules = Rules { threads: job.threads, budget_bytes, allows_wide_rows: true };

    // Wide rows save instructions, but two narrow values cannot take turns in one, so they lose when rows are scarce.
    let mut slab = fill_slab(functions, rules);
    if slab.cost_left_out > 0 {
        let narrow = fill_slab(functions, Rules { allows_wide_rows: false, ..rules });
        if narrow.cost_left_out < slab.cost_left_out {
            slab = narrow;
        }
    }

    for (function, assignment) in functions.iter().zip(&slab.assignments) {
        for Value { register, cost, .. } in &function.values {
            match assignment.get(register) {
                Some(slot) => {
                    debug!("{}: {register} gets the {:?} rows {:?}", function.function, slot.width, slot.rows)
                }
                None => {
                    debug!("{}: {register}, of cost {cost}, finds no row and stays in a register", function.function)
                }
            }
        }
    }
    (slab.rows, slab.assignments)
}

#[derive(Clone, Copy)]
struct Rules {
    threads: u32,
    budget_bytes: u64,
    /// Whether a 64-bit value may take a wide row. A 128-bit one always does.
    allows_wide_rows: bool,
}

#[derive(Default)]
struct Slab {
    rows: Rows,
    assignments: Vec<Assignment>,
    /// The cost of the values that have found no row.
    cost_left_out: u64,
}

/// A function's frame is the rows that it, or anything beneath it, may write.
type Frames<'a> = FxHashMap<&'a str, Rows>;

fn fill_slab(functions: &[Accesses], rules: Rules) -> Slab {
    let mut slab = Slab::default();
    let mut frames = Frames::default();
    for function in functions {
        let colouring = best_colouring(&function.values, &frames, slab.rows, rules);
        slab.rows = colouring.rows;
        slab.cost_left_out += colouring.cost_left_out();

        let mut frame =
            function.callees.iter().map(|callee| frames[callee.as_str()]).fold(Rows::default(), Rows::union);
        let mut assignment = Assignment::default();
        for (value, slot) in function.values.iter().zip(colouring.slots) {
            if let Some(slot) = slot {
                frame = frame.including(&slot);
                assignment.insert(value.register, slot);
            }
        }
        frames.insert(&function.function, frame);
        slab.assignments.push(assignment);
    }
    slab
}

/// Program order packs tightest. If not all values fit, the hottest go first, so that the coldest are left out.
fn best_colouring<'a>(values: &'a [Value], frames: &'a Frames<'a>, rows: Rows, rules: Rules) -> Colouring<'a> {
    let colour = |order: &[usize]| {
        let mut colouring = Colouring { values, frames, rules, rows, slots: vec![None; values.len()] };
        for &value in order {
            colouring.place(value);
        }
        colouring
    };

    let mut order: Vec<usize> = (0..values.len()).collect();
    let in_program_order = colour(&order);
    if in_program_order.slots.iter().all(Option::is_some) {
        return in_program_order;
    }
    order.sort_by_key(|&value| Reverse(values[value].cost));
    std::cmp::min_by_key(in_program_order, colour(&order), Colouring::cost_left_out)
}

/// The slots of one function's values.
struct Colouring<'a> {
    values: &'a [Value],
    frames: &'a Frames<'a>,
    rules: Rules,
    /// The rows of the whole slab so far.
    rows: Rows,
    slots: Vec<Option<Slot>>,
}

impl Colouring<'_> {
    /// Gives a value the first shape of slot that keeps the slab within its budget, if there is one.
    fn place(&mut self, value: usize) {
        let shapes: &[(Width, usize)] = match self.values[value].class {
            RegClass::B128 => &[(Width::Wide, 2)],
            RegClass::B64 | RegClass::F64 if self.rules.allows_wide_rows => &[(Width::Wide, 1), (Width::Narrow, 2)],
            RegClass::B64 | RegClass::F64 => &[(Width::Narrow, 2)],
            _ => &[(Width::Narrow, 1)],
        };
        for &(width, count) in shapes {
            let slot = self.lowest_free(&self.values[value], width, count);
            let grown = self.rows.including(&slot);
            if grown.slab_bytes(self.rules.threads) <= self.rules.budget_bytes {
                self.rows = grown;
                self.slots[value] = Some(slot);
                return;
            }
        }
    }

    fn lowest_free(&self, value: &Value, width: Width, count: usize) -> Slot {
        let mut taken: BitVec = BitVec::repeat(false, self.rows.count(width) + count);
        // A value avoids a callee's frame only if its slot is in use across a call to it.
        for callee in &value.outlives_calls_to {
            taken[..self.frames[callee.as_str()].count(width)].fill(true);
        }
        let neighbours = value.conflicts.iter().filter_map(|&other| self.slots[other].as_ref());
        for &row in neighbours.filter(|slot| slot.width == width).flat_map(|slot| &slot.rows) {
            taken.set(row as usize, true);
        }
        Slot { width, rows: taken.iter_zeros().take(count).map(|row| row as u32).collect() }
    }

    fn cost_left_out(&self) -> u64 {
        self.values.iter().zip(&self.slots).filter(|(_, slot)| slot.is_none()).map(|(value, _)| value.cost).sum()
    }
}
