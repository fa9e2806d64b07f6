//! Lays the arrays out in the slab.
//!
//! A *region* has a row for each element of `width` bytes, and a column for each thread. A row is a whole number of
//! times as long as the banks, so a thread stays in its own banks whatever its index is. The width is that of the
//! narrowest access, but at least a bank's 4 bytes, and wider accesses are cut up.
//!
//! Unless all its accesses are sure to be in range, a region ends in spare rows. An index that is out of range leads
//! there, so it harms neither another thread's data nor the thread's own.

use std::collections::BTreeMap;

use super::frame::Step;
use super::model::Arrays;
use super::set::ArraySet;
use crate::target::nvptx::occupancy::WARP;

const NARROWEST: u64 = 4;
const WIDEST: u64 = 16;

/// The shared array at whose start the arrays lie, and the blocks that it is for.
pub(crate) struct Slab<'a> {
    pub name: &'a str,
    /// The most bytes that the arrays may take.
    pub bytes: u64,
    pub threads: u32,
    /// Whether `%tid.x` alone tells the threads apart.
    pub one_dimensional: bool,
    /// Whether a variable stays declared once nothing names it. A second body needs that.
    pub keeps_variables: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    /// Where it starts in the slab.
    pub start: u64,
    pub width: u64,
    /// The offset of the spare rows among a thread's bytes, and the end of those.
    pub spare: u64,
    pub end: u64,
}

/// Where an object goes: its region, and what is added to an offset in its variable to get one in that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Home {
    pub region: usize,
    pub shift: i64,
}

pub(super) struct Layout {
    pub regions: Vec<Region>,
    /// Each object that moves has one.
    pub homes: Vec<Option<Home>>,
    pub columns: u64,
    pub bytes: u64,
}

impl Layout {
    pub fn new(arrays: &Arrays<'_>, chosen: ArraySet, threads: u32) -> Self {
        let columns = u64::from(threads.next_multiple_of(WARP));
        let mut layout = Self { regions: Vec::new(), homes: vec![None; arrays.objects.len()], columns, bytes: 0 };
        for objects in groups(arrays, chosen) {
            layout.add_region(arrays, &objects);
        }
        layout
    }

    fn add_region(&mut self, arrays: &Arrays<'_>, objects: &[usize]) {
        let sites = arrays.sites.iter().filter(|site| objects.contains(&site.object));
        let sizes = sites.clone().map(|site| arrays.access(site).bytes);
        let width = sizes.clone().min().unwrap_or(0).clamp(NARROWEST, WIDEST);
        let widest = sizes.max().unwrap_or(0).max(width);

        let mut end = 0;
        for &object in objects {
            let own = &arrays.objects[object];
            // An `or` stands for a sum only as long as the pointer keeps all of its alignment.
            let declared = arrays.frames[own.member].variables[own.variable].align;
            let alignment = if has_or(arrays, objects) { widest.max(declared) } else { widest } as i64;
            let start = end + (own.range.start - end).rem_euclid(alignment);
            self.homes[object] = Some(Home { region: self.regions.len(), shift: start - own.range.start });
            end = start + own.range.end - own.range.start;
        }
        let bounded = sites.filter(|site| !site.is_in_range).map(|site| arrays.access(site).bytes.max(width)).max();
        let spare = (end as u64).next_multiple_of(bounded.unwrap_or(width));
        let end = spare + bounded.unwrap_or(0);
        self.regions.push(Region { start: self.bytes, width, spare, end });
        self.bytes += end * self.columns;
    }
}

fn has_or(arrays: &Arrays<'_>, objects: &[usize]) -> bool {
    arrays.frames.iter().enumerate().any(|(member, frame)| {
        frame.lines.iter().any(|line| match line.step {
            Step::Sum { result, is_or: true, .. } => {
                arrays.pointee(member, result).is_some_and(|o| objects.contains(&o))
            }
            _ => false,
        })
    })
}

/// Returns the objects of each region.
///
/// A variable that moves whole keeps its layout. It then needs spare rows only once, and nothing rests on where its
/// objects were taken to start.
fn groups(arrays: &Arrays<'_>, chosen: ArraySet) -> Vec<Vec<usize>> {
    let array_of = |object: usize| arrays.objects[object].array.filter(|&array| chosen.contains(array));
    let variable_of = |object: usize| (arrays.objects[object].member, arrays.objects[object].variable);
    let all = 0..arrays.objects.len();

    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for object in all.clone() {
        let Some(array) = array_of(object) else { continue };
        let siblings = all.clone().filter(|&other| variable_of(other) == variable_of(object));
        let held: Option<Vec<usize>> = siblings.map(array_of).collect();
        let is_outside = |&other: &usize| variable_of(other) != variable_of(object);
        let whole = held.filter(|held| !all.clone().filter(is_outside).filter_map(array_of).any(|a| held.contains(&a)));
        groups.entry(whole.map_or(array, |held| held[0])).or_default().push(object);
    }
    groups.into_values().collect()
}
