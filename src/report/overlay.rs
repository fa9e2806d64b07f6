//! The lifetimes of a kernel's shared arrays, and what overlaying them saves.

use super::short_names::ShortNames;
use super::text::{columns, counted, or_dash, printable};
use crate::inspect::FunctionFigures;
use crate::rewrite::{OverlaidArray, Overlay};
use crate::symbols::bare_name;

/// A kernel's table has at most so many rows.
const MOST_ARRAYS: usize = 40;

fn array_name(symbol: &str) -> String {
    let name = bare_name(symbol).unwrap_or_else(|| symbol.to_owned());
    printable(name.rsplit("::").next().unwrap_or(&name))
}

/// Returns the section of `analyze` on one kernel.
pub(super) fn lifetimes_text(kernel: &FunctionFigures, overlay: &Overlay, names: &ShortNames<'_>) -> String {
    let mut rows = Vec::new();
    for array in overlay.arrays.iter().take(MOST_ARRAYS) {
        let lifetime = match (array.stays, array.lifetime) {
            (Some(_), _) => "all".to_owned(),
            (None, Some((first, last))) if first < last => format!("{first} to {last}"),
            (None, Some((only, _))) => only.to_string(),
            (None, None) => "none".to_owned(),
        };
        let figures = [Some(array.bytes), array.offset, Some(array.overlaid_offset)].map(or_dash);
        rows.push([array_name(&array.name), accessed_at(array), lifetime].into_iter().chain(figures).collect());
    }
    let header =
        ["shared array", "accessed at", "live in phases", "bytes", "offset", "overlaid"].map(String::from).into();
    let phases =
        if overlay.phases > 1 { format!(", whose barriers make {} phases", overlay.phases) } else { String::new() };
    let mut text = format!("\nThe shared arrays of {}{phases}:\n", names.labelled(kernel));
    text += &columns(header, rows, 3);
    if overlay.arrays.len() > MOST_ARRAYS {
        text += &format!("… and {} more; --format json lists them all.\n", overlay.arrays.len() - MOST_ARRAYS);
    }
    for sentence in findings(kernel, overlay, "") {
        text += &format!("  {sentence}\n");
    }
    text
}

/// Returns the sentences on what overlaying would give, for a page.
pub(super) fn overlay_findings(kernel: &FunctionFigures, overlay: &Overlay) -> Vec<String> {
    findings(kernel, overlay, "`")
}

/// A flag stands between the `quote` marks.
fn findings(kernel: &FunctionFigures, overlay: &Overlay, quote: &str) -> Vec<String> {
    // Only NVIDIA's kernels can be overlaid, so a kernel for AMDGPU is told of no flag.
    let means = if kernel.allocation().is_some() { "Sharing bytes".into() } else { format!("{quote}--overlay{quote}") };
    let gain = gain(kernel.residency().map(|residency| residency.resident), overlay.blocks);
    let mut sentences = vec![match overlay.saved_bytes() {
        0 => format!("{means} would save nothing."),
        saved => format!("{means} would save {saved} of {} bytes{gain}.", overlay.bytes[0]),
    }];
    sentences.extend(overlay_remarks(overlay));
    sentences
}

/// Returns what `compile` says of one kernel.
pub(crate) fn overlay_text(kernel: &str, overlay: &Overlay, names: &ShortNames<'_>) -> String {
    let mut text = format!("{}: {}\n", names.get(kernel), overlay_summary(overlay));
    for remark in overlay_remarks(overlay) {
        text += &format!("  {remark}\n");
    }
    text
}

pub(super) fn overlay_summary(overlay: &Overlay) -> String {
    let [before, after] = overlay.bytes;
    let moved = overlay.arrays.iter().filter(|array| array.pool.is_some()).count() as u32;
    match overlay.saved_bytes() {
        0 if overlay.host.is_some() => format!("its slab may lie in its shared arrays, which take {after} bytes"),
        0 => format!("its {} shared arrays stay apart, in {after} bytes", overlay.arrays.len()),
        _ => format!("overlaid {}, from {before} to {after} bytes", counted(moved, "shared array")),
    }
}

/// Returns the sentences on the arrays that must stay, and on a barrier that would help.
pub(super) fn overlay_remarks(overlay: &Overlay) -> Vec<String> {
    let mut sentences = Vec::new();
    for array in overlay.arrays.iter().take(MOST_ARRAYS) {
        if let Some(reason) = array.stays {
            sentences.push(format!("`{}` keeps its own bytes: {reason}.", array_name(&array.name)));
        }
    }
    if let Some(advice) = &overlay.advice {
        let place =
            advice.line.as_ref().map(|(file, line)| format!(" at {}:{line}", printable(file))).unwrap_or_default();
        let change =
            format!("A barrier of the whole block before the first write to `{}`{place}", array_name(&advice.array));
        let gain = gain(overlay.blocks, advice.blocks);
        sentences.push(format!("{change} would save {} bytes more{gain}.", advice.bytes));
    }
    sentences
}

/// Says what a step buys, if the blocks before it and after it are known.
pub(super) fn gain(before: Option<u32>, after: Option<u32>) -> String {
    match before.zip(after) {
        Some((before, after)) if after != before => {
            format!(", for {} per SM instead of {before}", counted(after, "block"))
        }
        Some((before, _)) => format!(", at the same {} per SM", counted(before, "block")),
        None => String::new(),
    }
}

fn accessed_at(array: &OverlaidArray) -> String {
    match &array.lines {
        [Some((file, first)), Some((other, last))] if file == other && first != last => {
            printable(&format!("{file}:{first} to {last}"))
        }
        [Some((file, line)), _] | [None, Some((file, line))] => printable(&format!("{file}:{line}")),
        [None, None] => "-".into(),
    }
}
