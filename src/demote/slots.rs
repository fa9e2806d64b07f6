//! Gives each spilled value rows of the slab, by colouring the values' conflicts.
//!
//! A row has one element per thread, side by side, so a warp's access has no bank conflict. Elements are 4, 8 or 16
//! bytes wide. Rows of different widths never overlap: the bytes that one gives to a thread, the other gives to its neighbour.

use std::cmp::Reverse;

use bitvec::vec::BitVec;
use log::debug;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::job::Job;
use super::spills::{Accesses, SpilledValue};
use crate::code::Width;
use crate::target::RegClass;

/// A slot has one row for a whole value, or one for each half.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub width: Width,
    pub rows: SmallVec<[u32; 2]>,
}

/// The slot of each of a function's values. One that has found none stays in its register.
pub(super) type Assignment = Vec<Option<Slot>>;

/// How many rows of each width there are. The wider ones come first in the slab, which keeps them aligned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rows([u32; Width::ALL.len()]);

impl Rows {
    pub fn offset(self, width: Width, row: u32, threads: u32) -> u32 {
        let wider = Width::ALL.into_iter().filter(|other| other.bytes() > width.bytes());
        let before: u32 = wider.map(|other| self.0[other as usize] * other.bytes()).sum();
        (before + row * width.bytes()) * threads
    }

    pub fn slab_bytes(self, threads: u32) -> u64 {
        self.offset(Width::Narrow, self.0[Width::Narrow as usize], threads).into()
    }

    fn count(self, width: Width) -> usize {
        self.0[width as usize] as usize
    }

    fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|width| self.0[width].max(other.0[width])))
    }

    fn including(mut self, slot: &Slot) -> Self {
        let count = &mut self.0[slot.width as usize];
        *count = slot.rows.iter().map(|row| row + 1).fold(*count, u32::max);
        self
    }
}

/// Returns the slab for these functions, of which callees come first and the kernel last.
pub(super) fn assign(functions: &[Accesses], job: &Job<'_>) -> SlabLayout {
    let budget_bytes = job.budget_bytes / job.granule * job.granule;
    let rules = Rules { threads: job.threads, budget_bytes, allows_wide_rows: true };

    // Wide rows save instructions, but two narrow values cannot take turns in one, so they lose when rows are scarce.
    let slab = fill_slab(functions, rules);
    if slab.cost_left_out == 0 {
        return slab;
    }
    let narrow = fill_slab(functions, Rules { allows_wide_rows: false, ..rules });
    std::cmp::min_by_key(slab, narrow, |slab| slab.cost_left_out)
}

impl SlabLayout {
    pub fn log(&self, functions: &[Accesses]) {
        for (Accesses { function, values, .. }, assignment) in functions.iter().zip(&self.assignments) {
            for (SpilledValue { registers, cost, .. }, slot) in values.iter().zip(assignment) {
                for register in registers {
                    match slot {
                        Some(slot) => debug!("{function}: {register} gets the {:?} rows {:?}", slot.width, slot.rows),
                        None => debug!("{function}: {register}, of cost {cost}, finds no row and stays in a register"),
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Rules {
    threads: u32,
    budget_bytes: u64,
    /// Whether a 64-bit value may take a wide row. A 128-bit one always does.
    allows_wide_rows: bool,
}

#[derive(Default)]
pub(super) struct SlabLayout {
    pub rows: Rows,
    pub assignments: Vec<Assignment>,
    /// The cost of the values that have found no row.
    pub cost_left_out: u64,
}

/// A function's frame is the rows that it, or anything beneath it, may write.
type Frames<'a> = FxHashMap<&'a str, Rows>;

fn fill_slab(functions: &[Accesses], rules: Rules) -> SlabLayout {
    let mut slab = SlabLayout::default();
    let mut frames = Frames::default();
    for function in functions {
        let colouring = best_colouring(&function.values, &frames, slab.rows, rules);
        slab.rows = colouring.rows;
        slab.cost_left_out += colouring.cost_left_out();

        let beneath = function.callees.iter().map(|callee| frames[callee.as_str()]).fold(Rows::default(), Rows::union);
        let assignment = colouring.slots;
        frames.insert(&function.function, assignment.iter().flatten().fold(beneath, Rows::including));
        slab.assignments.push(assignment);
    }
    slab
}

/// Program order packs tightest. If not all values fit, the hottest go first, so that the coldest are left out.
fn best_colouring<'a>(values: &'a [SpilledValue], frames: &'a Frames<'a>, rows: Rows, rules: Rules) -> Colouring<'a> {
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
    values: &'a [SpilledValue],
    frames: &'a Frames<'a>,
    rules: Rules,
    /// The rows of the whole slab so far.
    rows: Rows,
    slots: Vec<Option<Slot>>,
}

impl Colouring<'_> {
    /// Gives a value the first shape of slot that keeps the slab within its budget, if there is one.
    fn place(&mut self, value: usize) {
        let SpilledValue { registers, class, .. } = &self.values[value];
        let shapes: &[(Width, usize)] = match class {
            _ if registers.len() > 1 && registers.len() as u32 * class.units() == 2 => &[(Width::Wide, 1)],
            _ if registers.len() > 1 => &[(Width::Quad, 1)],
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

    fn lowest_free(&self, value: &SpilledValue, width: Width, count: usize) -> Slot {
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
