//! How reports name the values that are live at a peak.

use super::text::printable;
use crate::explain::{Held, Listing};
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

/// Lists values by name. A long list is cut in the middle.
pub(super) fn value_names(values: &[Held], listing: &Listing) -> String {
    let names: Vec<String> = values.iter().map(|&held| value_name(held, listing)).collect();
    let has_long_names = names.iter().any(|name| name.contains(' '));
    let most = if has_long_names { MOST_NAMES / 2 } else { MOST_NAMES };
    match &names[..] {
        [.., last] if names.len() > most => format!("{} … {last}", names[..most - 1].join(", ")),
        _ => names.join(", "),
    }
}

/// Returns a value's register, with its variable in the source or else its name in the IR.
fn value_name(held: Held, listing: &Listing) -> String {
    let value = &listing.values[held.value];
    match (&value.variable, ir_name(held, listing)) {
        (Some(variable), _) => format!("{} ({})", printable(variable), value.name),
        (None, Some(ir)) => format!("{} (IR {})", value.name, printable(ir)),
        (None, None) => value.name.clone(),
    }
}
