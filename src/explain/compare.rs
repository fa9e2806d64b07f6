//! Finds the source lines that hold more or less at the peak of one build than of another.

use std::cmp::Reverse;

use super::explanation::Explanation;
use super::listing::Listing;
use super::peak::Group;
use crate::ir::Frame;

#[derive(Clone, Debug)]
pub(crate) struct LineChange {
    /// The line in the new build, unless only the old one has it. Values without a line have no frames.
    pub frames: Vec<Frame>,
    pub operation: String,
    pub old_units: u32,
    pub new_units: u32,
}

impl LineChange {
    fn new(group: &Group, old_units: u32, new_units: u32) -> Self {
        Self { frames: group.frames.clone(), operation: group.operation.clone(), old_units, new_units }
    }
}

/// A group, with what it can be recognised by in another build.
struct PlacedGroup<'a> {
    group: &'a Group,
    /// Each frame's function and line. Files are left out, since two builds often come from two folders.
    place: Vec<(&'a str, u32)>,
    column: Option<u32>,
}

impl PlacedGroup<'_> {
    fn has_same_place(&self, other: &Self) -> bool {
        !self.place.is_empty() && self.place == other.place
    }

    /// A line's shape is what stays the same when an edit above moves it.
    fn has_same_shape(&self, other: &Self) -> bool {
        let same_functions = self.place.iter().map(|frame| frame.0).eq(other.place.iter().map(|frame| frame.0));
        same_functions && self.group.operation == other.group.operation && self.column == other.column
    }

    fn has_same_place_and_shape(&self, other: &Self) -> bool {
        self.has_same_place(other) && self.has_same_shape(other)
    }
}

fn lines<'a>((explanation, listing): (&'a Explanation, &Listing)) -> Vec<PlacedGroup<'a>> {
    let mut lines = Vec::new();
    for group in &explanation.groups {
        let location = group.held[0].definition.and_then(|step| listing.step(step).origin.location.as_ref());
        let place = group.frames.iter().map(|frame| (frame.function.as_str(), frame.line)).collect();
        lines.push(PlacedGroup { group, place, column: location.map(|location| location.column) });
    }
    lines.sort_by(|a, b| a.place.cmp(&b.place));
    lines
}

/// Returns the lines whose units differ, with the largest change first.
pub(crate) fn line_changes(old: (&Explanation, &Listing), new: (&Explanation, &Listing)) -> Vec<LineChange> {
    let mut old_lines = lines(old);
    let mut new_lines = lines(new);
    let mut changes = Vec::new();

    // The surest rule pairs lines up first, and each later one sees only the lines that are left.
    for is_match in [PlacedGroup::has_same_place_and_shape, PlacedGroup::has_same_shape, PlacedGroup::has_same_place] {
        for line in std::mem::take(&mut new_lines) {
            let Some(index) = old_lines.iter().position(|old_line| is_match(old_line, &line)) else {
                new_lines.push(line);
                continue;
            };
            changes.push(LineChange::new(line.group, old_lines.remove(index).group.units, line.group.units));
        }
    }
    changes.extend(new_lines.iter().map(|line| LineChange::new(line.group, 0, line.group.units)));
    changes.extend(old_lines.iter().map(|line| LineChange::new(line.group, line.group.units, 0)));

    changes.retain(|change| change.old_units != change.new_units);
    changes.sort_by_key(|change| Reverse(change.old_units.abs_diff(change.new_units)));
    changes
}
