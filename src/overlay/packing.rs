//! Gives the arrays their places, the largest first, each at the lowest offset where it meets none that it conflicts with.
//!
//! A kernel gets all of a pool if it uses any array in it. So an array joins a pool only if all its kernels have that
//! pool anyway, and makes it grow only if no other kernel has.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

/// An array that may move.
pub(super) struct Movable {
    pub array: usize,
    pub bytes: u64,
    pub align: u64,
    pub kernels: BTreeSet<usize>,
    /// The arrays that are live at some time when it is.
    pub conflicts: FixedBitSet,
}

/// A run of bytes that several arrays share.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub bytes: u64,
    pub align: u64,
    /// Each array, with its offset.
    pub members: Vec<(usize, u64)>,
}

/// The arrays of some kernels, at offsets that are in rising order.
struct Area<'a> {
    kernels: &'a BTreeSet<usize>,
    placed: Vec<(u64, &'a Movable)>,
    end: u64,
}

/// Returns the pools, and the bytes that they save together.
pub(super) fn pack(arrays: &[Movable]) -> (Vec<Pool>, u64) {
    let mut largest_first: Vec<&Movable> = arrays.iter().collect();
    largest_first.sort_by_key(|array| std::cmp::Reverse((array.bytes, array.kernels.len())));

    let mut areas: Vec<Area<'_>> = Vec::new();
    for array in largest_first {
        let takes_it = |area: &Area<'_>, growing: bool| match growing {
            true => *area.kernels == array.kernels,
            false => area.kernels.is_superset(&array.kernels) && area.lowest_offset(array) + array.bytes <= area.end,
        };
        let found = [false, true].into_iter().find_map(|growing| areas.iter().position(|area| takes_it(area, growing)));
        match found {
            Some(index) => areas[index].add(array),
            None => areas.push(Area { kernels: &array.kernels, placed: vec![(0, array)], end: array.bytes }),
        }
    }

    let (mut pools, mut saved) = (Vec::new(), 0);
    for run in areas.iter().flat_map(Area::overlapping_runs) {
        let align = run.iter().map(|(_, array)| array.align).max().unwrap_or(1);
        let start = run[0].0 / align * align;
        let bytes = run.iter().map(|(offset, array)| offset + array.bytes - start).max().unwrap_or(0);
        let apart: u64 = run.iter().map(|(_, array)| array.bytes).sum();
        if bytes < apart {
            saved += apart - bytes;
            pools.push(Pool {
                bytes,
                align,
                members: run.iter().map(|(offset, array)| (array.array, offset - start)).collect(),
            });
        }
    }
    (pools, saved)
}

/// Returns one pool for all the arrays, whether that saves anything or not.
pub(super) fn pack_together(arrays: &[Movable], least_align: u64) -> Option<Pool> {
    let mut largest_first: Vec<&Movable> = arrays.iter().collect();
    largest_first.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    let mut area = Area { kernels: &arrays.first()?.kernels, placed: Vec::new(), end: 0 };
    for array in largest_first {
        area.add(array);
    }
    let align = arrays.iter().map(|array| array.align).fold(least_align, u64::max);
    Some(Pool {
        bytes: area.end,
        align,
        members: area.placed.iter().map(|(offset, array)| (array.array, *offset)).collect(),
    })
}

impl<'a> Area<'a> {
    fn lowest_offset(&self, array: &Movable) -> u64 {
        let mut offset = 0;
        for (start, other) in self.placed.iter().filter(|(_, other)| array.conflicts.contains(other.array)) {
            if offset + array.bytes <= *start {
                break;
            }
            offset = offset.max((start + other.bytes).next_multiple_of(array.align));
        }
        offset
    }

    fn add(&mut self, array: &'a Movable) {
        let offset = self.lowest_offset(array);
        self.end = self.end.max(offset + array.bytes);
        self.placed.insert(self.placed.partition_point(|&(start, _)| start <= offset), (offset, array));
    }

    /// Cuts the area wherever no array spans the cut. ptxas knows that two variables never alias, so each run is its own.
    fn overlapping_runs(&self) -> Vec<&[(u64, &'a Movable)]> {
        let mut runs = Vec::new();
        let (mut first, mut end) = (0, 0);
        for (index, &(offset, array)) in self.placed.iter().enumerate() {
            if offset >= end && index > first {
                runs.push(&self.placed[first..index]);
                first = index;
            }
            end = end.max(offset + array.bytes);
        }
        runs.push(&self.placed[first..]);
        runs
    }
}
