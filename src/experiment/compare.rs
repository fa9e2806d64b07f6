//! Whether two outputs hold the same, element by element.

use super::job::Element;
use super::manifest::Tolerance;

fn float(element: Element, bytes: &[u8]) -> Option<f64> {
    match element {
        Element::F32 => Some(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        Element::F64 => Some(f64::from_le_bytes(bytes.try_into().ok()?)),
        _ => None,
    }
}

fn show(element: Element, bytes: &[u8]) -> String {
    let bits = format!("0x{}", hex::encode(bytes.iter().rev().copied().collect::<Vec<_>>()));
    float(element, bytes).map_or(bits.clone(), |value| format!("{value} ({bits})"))
}

/// The first element that differs, and how many do.
pub(super) fn difference(
    element: Element,
    reference: &[u8],
    found: &[u8],
    tolerance: Option<Tolerance>,
) -> Option<String> {
    if reference.len() != found.len() {
        return Some(format!("has {} bytes, not {}", found.len(), reference.len()));
    }
    let is_close = |a: &[u8], b: &[u8]| {
        let (a, b, tolerance) = (float(element, a)?, float(element, b)?, tolerance?);
        Some(a.is_finite() && (a - b).abs() <= tolerance.absolute + tolerance.relative * a.abs())
    };
    let pairs = reference.chunks(element.bytes()).zip(found.chunks(element.bytes())).enumerate();
    let mut differing = pairs.filter(|(_, (a, b))| a != b && is_close(a, b) != Some(true));
    let (index, (expected, got)) = differing.next()?;
    Some(format!(
        "differs in {} elements; [{index}] is {}, not {}",
        differing.count() + 1,
        show(element, got),
        show(element, expected)
    ))
}
