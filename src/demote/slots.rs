//! Gives each value rows of the slab.
//!
//! A row has one element per thread, side by side, so a warp's access has no bank conflict. Elements are 4 or 8 bytes
//! wide. Rows of different widths never overlap: the bytes that one gives to a thread, the other gives to its neighbour.

use bitvec::vec::BitVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Planned;
use super::stores::Value;
use crate::mir::VReg;
use crate::target::{RegClass, nvptx};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Narrow,
    Wide,
}

impl Width {
    pub fn bytes(self) -> u32 {
        4 << self as u32
    }
}

/// One row for a whole value, or one for each half.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub width: Width,
    pub rows: SmallVec<[u32; 2]>,
}

pub(super) type Assignment = FxHashMap<VReg, Slot>;

/// How many rows the slab has, by width. The wide ones come first, which keeps them aligned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rows([u32; 2]);

impl Rows {
    pub fn offset(self, width: Width, row: u32, threads: u32) -> u32 {
        let before = if width == Width::Wide { 0 } else { self.0[Width::Wide as usize] * Width::Wide.bytes() };
        (before + row * width.bytes()) * threads
    }

    pub fn slab_bytes(self, threads: u32) -> u64 {
        self.offset(Width::Narrow, self.0[Width::Narrow as usize], threads).into()
    }
}

/// Callees go first. A caller's value avoids a callee's rows only if its slot is in use across a call to it.
pub(super) fn assign(planned: &[Planned<'_>], wide: bool, fits: impl Fn(Rows) -> bool) -> (Rows, Vec<Assignment>) {
    let mut slab = Rows::default();
    let mut frames: FxHashMap<&str, Rows> = FxHashMap::default();
    let mut assignments = Vec::new();
    for plan in planned {
        let values = &plan.accesses.values;
        let colour = |order: &[usize]| {
            let mut colouring = Colouring { values, frames: &frames, slab, slots: vec![None; values.len()] };
            order.iter().for_each(|&value| colouring.place(value, wide, &fits));
            colouring
        };
        // Program order packs tightest. If not all fit, the hottest go first, so that the coldest are left out.
        let mut order: Vec<usize> = (0..values.len()).collect();
        let mut colouring = colour(&order);
        if colouring.slots.iter().any(Option::is_none) {
            order.sort_by_key(|&value| std::cmp::Reverse(values[value].cost));
            colouring = std::cmp::min_by_key(colouring, colour(&order), Colouring::cost_left_out);
        }
        let Colouring { slots, slab: grown, .. } = colouring;
        slab = grown;

        let callees =
            plan.function.instrs().filter_map(|(_, instr)| frames.get(&*nvptx::callee(instr)?.name()?).copied());
        let mut frame = callees.fold(Rows::default(), |a, b| Rows([0, 1].map(|width| a.0[width].max(b.0[width]))));
        slots.iter().flatten().for_each(|slot| frame = frame.including(slot));
        frames.insert(plan.function.name(), frame);
        assignments.push(values.iter().zip(slots).filter_map(|(value, slot)| Some((value.register, slot?))).collect());
    }
    (slab, assignments)
}

impl Rows {
    fn including(mut self, slot: &Slot) -> Self {
        let count = &mut self.0[slot.width as usize];
        *count = slot.rows.iter().fold(*count, |count, row| count.max(row + 1));
        self
    }
}

struct Colouring<'a> {
    values: &'a [Value],
    /// The rows that each callee, or anything beneath it, may write.
    frames: &'a FxHashMap<&'a str, Rows>,
    slab: Rows,
    slots: Vec<Option<Slot>>,
}

impl Colouring<'_> {
    fn place(&mut self, value: usize, wide: bool, fits: impl Fn(Rows) -> bool) {
        let shapes: &[(Width, usize)] = match self.values[value].class {
            RegClass::B128 => &[(Width::Wide, 2)],
            RegClass::B64 if wide => &[(Width::Wide, 1), (Width::Narrow, 2)],
            RegClass::B64 => &[(Width::Narrow, 2)],
            _ => &[(Width::Narrow, 1)],
        };
        let mut slots = shapes.iter().map(|&(width, count)| self.lowest_free(value, width, count));
        self.slots[value] = slots.find(|slot| fits(self.slab.including(slot)));
        self.slab = self.slots[value].as_ref().map_or(self.slab, |slot| self.slab.including(slot));
    }

    fn lowest_free(&self, value: usize, width: Width, count: usize) -> Slot {
        let value = &self.values[value];
        let mut taken: BitVec = BitVec::repeat(false, self.slab.0[width as usize] as usize + count);
        for callee in &value.outlives_calls_to {
            taken[..self.frames[callee.as_str()].0[width as usize] as usize].fill(true);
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
