//! What the writer tells the checker.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::{Home, Region};
use super::model::Holder;
use crate::code::VReg;

#[derive(Clone, Default)]
pub(super) struct Claim {
    pub regions: Vec<Region>,
    pub columns: u64,
    pub objects: Vec<Moved>,
    /// The region that each pointer points into.
    pub pointers: FxHashMap<Holder, usize>,
    /// The name of the register that holds each of some pointers as an address in the thread's column.
    pub shadows: FxHashMap<Holder, String>,
    /// The accesses that need no bound, by their function and their position in it. This alone is not checked.
    pub in_range: FxHashSet<(usize, usize)>,
    /// For each function, the registers that stand for the start of a variable.
    pub frame_pointers: Vec<Vec<VReg>>,
    /// For each function, what has become of each of its instructions.
    pub fates: Vec<Vec<Fate>>,
}

/// A part of a variable that has moved.
#[derive(Clone)]
pub(super) struct Moved {
    pub member: usize,
    pub variable: String,
    pub range: Range<i64>,
    pub home: Home,
}

#[derive(Clone, Copy)]
pub(super) struct Fate {
    pub is_kept: bool,
    /// So many new instructions follow it, or stand in its place.
    pub added: usize,
}
