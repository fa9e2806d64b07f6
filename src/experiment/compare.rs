//! This module compares two output buffers, element by element.

use super::job::recipe::Element;
use super::plan::Tolerance;

/// Says how many elements of `found` differ from `reference`, and shows the first. Returns `None` if none does.
pub(super) fn difference(
    element: Element,
    reference: &[u8],
    found: &[u8],
    tolerance: Option<Tolerance>,
) -> Option<String> {
    if reference.len() != found.len() {
        return Some(format!("has {} bytes, not {}", found.len(), reference.len()));
    }

    let mut count = 0_usize;
    let mut first = None;
    let pairs = reference.chunks(element.bytes()).zip(found.chunks(element.bytes()));
    for (index, (expected, actual)) in pairs.enumerate() {
        if agree(element, expected, actual, tolerance) {
            continue;
        }
        count += 1;
        if first.is_none() {
            first = Some(format!("[{index}] is {}, not {}", show(element, actual), show(element, expected)));
        }
    }
    first.map(|first| format!("differs in {count} elements; {first}"))
}

/// Two elements agree if they have the same bits, or if they are floats within the tolerance.
fn agree(element: Element, expected: &[u8], actual: &[u8], tolerance: Option<Tolerance>) -> bool {
    if expected == actual {
        return true;
    }
    let Some(tolerance) = tolerance else { return false };
    let Some(expected) = element.float(expected) else { return false };
    let Some(actual) = element.float(actual) else { return false };

    // An infinite reference would make the allowed error infinite too.
    let allowed_error = tolerance.absolute + tolerance.relative * expected.abs();
    expected.is_finite() && (expected - actual).abs() <= allowed_error
}

/// Shows an element's bits, and for a float its value too.
fn show(element: Element, bytes: &[u8]) -> String {
    let big_endian: Vec<u8> = bytes.iter().rev().copied().collect();
    let bits = format!("0x{}", hex::encode(big_endian));
    match element.float(bytes) {
        Some(value) => format!("{value} ({bits})"),
        None => bits,
    }
}
