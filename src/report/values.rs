//! How reports name the values that are live at a peak.

use super::text::printable;
use crate::explain::{Held, Listing, Value, own_frame};
use crate::ir::Frame;
use crate::target::RegClass;

/// A list of values names at most this many.
pub(super) const MOST_NAMES: usize = 6;

/// Returns the width of a value of this class.
pub(super) fn bits(class: RegClass) -> u32 {
    match class {
        RegClass::Pred => 1,
        RegClass::B16 => 16,
        // An SGPR takes no units, but it is 32 bits wide.
        other => 32 * other.units().max(1),
    }
}

/// Returns the name that a value has in the IR: the `%sum` of `%sum = fadd ...`.
pub(super) fn ir_name(held: Held, listing: &Listing) -> Option<&str> {
    let ir = listing.step(held.definition?).origin.ir.as_deref()?;
    let (name, _) = ir.split_once(" = ")?;
    name.starts_with('%').then_some(name)
}

/// Returns the user's line that defines a value.
pub(super) fn defining_line(held: Held, listing: &Listing) -> Option<&Frame> {
    own_frame(&listing.step(held.definition?).origin.location.as_ref()?.frames)
}

/// Returns the user's line that first reads a value. A parameter or a hoisted load has no line of its own.
pub(super) fn first_use(held: Held, listing: &Listing) -> Option<&Frame> {
    first_read(&listing.values[held.value], listing)
}

pub(super) fn first_read<'a>(value: &Value, listing: &'a Listing) -> Option<&'a Frame> {
    let mut uses = value.uses.iter();
    own_frame(&uses.find_map(|&step| listing.step(step).origin.location.as_ref())?.frames)
}

/// Lists the values that have a name. A long list is cut in the middle.
pub(super) fn value_names(values: &[Held], listing: &Listing) -> String {
    let mut names: Vec<String> = values.iter().filter_map(|&held| value_name(held, listing)).collect();
    names.dedup();
    let has_long_names = names.iter().any(|name| name.contains(' '));
    let most = if has_long_names { MOST_NAMES / 2 } else { MOST_NAMES };
    match &names[..] {
        [.., last] if names.len() > most => format!("{} … {last}", names[..most - 1].join(", ")),
        _ => names.join(", "),
    }
}

/// Returns a value's variable in the source. Its register is given only if no source line can stand for it.
fn value_name(held: Held, listing: &Listing) -> Option<String> {
    let value = &listing.values[held.value];
    let has_line = defining_line(held, listing).or_else(|| first_use(held, listing)).is_some();
    match (&value.variable, ir_name(held, listing)) {
        (Some(variable), _) if has_line => Some(printable(variable)),
        (Some(variable), _) => Some(format!("{} ({})", printable(variable), value.name)),
        (None, _) if has_line => None,
        (None, Some(ir)) => Some(format!("{} (IR {})", value.name, printable(ir))),
        (None, None) => Some(value.name.clone()),
    }
}
