//! Which source lines hold more or less at the peak of one build than of another.

use super::{Explanation, Group, Listing};
use crate::ir::Frame;

#[derive(Clone, Debug)]
pub(crate) struct LineChange {
    /// In the new build, unless only the old one has it. Empty for values without a line.
    pub frames: Vec<Frame>,
    pub operation: String,
    pub old_units: u32,
    pub new_units: u32,
}

/// What stays the same about a line when an edit above moves it.
fn shape<'a>(group: &'a Group, listing: &Listing) -> (Vec<&'a str>, &'a str, Option<u32>) {
    let column = group.held[0].definition.and_then(|step| Some(listing.step(step).origin.location.as_ref()?.column));
    (group.frames.iter().map(|frame| frame.function.as_str()).collect(), &group.operation, column)
}

/// Files are left out: two builds often come from two folders.
fn lines(group: &Group) -> Vec<(&str, u32)> {
    group.frames.iter().map(|frame| (frame.function.as_str(), frame.line)).collect()
}

/// The largest change first.
pub(crate) fn line_changes(old: (&Explanation, &Listing), new: (&Explanation, &Listing)) -> Vec<LineChange> {
    let [mut olds, mut news] = [old.0, new.0].map(|explanation| explanation.groups.iter().collect::<Vec<_>>());
    olds.sort_by_key(|group| lines(group));
    news.sort_by_key(|group| lines(group));
    let same_shape = |a: &Group, b: &Group| shape(a, old.1) == shape(b, new.1);
    let same_line = |a: &Group, b: &Group| !a.frames.is_empty() && lines(a) == lines(b);
    type Rule<'a> = &'a dyn Fn(&Group, &Group) -> bool;
    let rules: [Rule<'_>; 3] = [&|a, b| same_line(a, b) && same_shape(a, b), &same_shape, &same_line];

    let change = |group: &Group, old_units, new_units| LineChange {
        frames: group.frames.clone(),
        operation: group.operation.clone(),
        old_units,
        new_units,
    };
    let mut changes = Vec::new();
    for matches in rules {
        news.retain(|group| {
            let partner = olds.iter().position(|other| matches(other, group)).map(|index| olds.remove(index));
            changes.extend(partner.map(|partner| change(group, partner.units, group.units)));
            partner.is_none()
        });
    }
    changes.extend(news.iter().map(|group| change(group, 0, group.units)));
    changes.extend(olds.iter().map(|group| change(group, group.units, 0)));
    changes.retain(|change| change.old_units != change.new_units);
    changes.sort_by_key(|change| std::cmp::Reverse(change.old_units.abs_diff(change.new_units)));
    changes
}
