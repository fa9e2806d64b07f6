//! The lifetimes of a kernel's shared arrays, and what overlaying them saves, as text and as JSON.

use serde_json::{Value, json};

use super::columns::columns;
use super::short_names::ShortNames;
use super::text::printable;
use crate::pipeline::{FunctionFigures, OverlaidArray, Overlay};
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
        let figures = [Some(array.bytes), array.offset, Some(array.overlaid_offset)]
            .map(|figure| figure.map_or("-".to_owned(), |figure| figure.to_string()));
        rows.push([array_name(&array.name), accessed_at(array), lifetime].into_iter().chain(figures).collect());
    }
    let header =
        ["shared array", "accessed at", "live in phases", "bytes", "offset", "overlaid"].map(String::from).into();
    let phases =
        if overlay.phases > 1 { format!(", whose barriers make {} phases", overlay.phases) } else { String::new() };
    let mut text = format!("\nThe shared arrays of {}{phases}:\n", names.get(&kernel.name));
    text += &columns(header, rows, 3);
    if overlay.arrays.len() > MOST_ARRAYS {
        text += &format!("… and {} more; --format json lists them all.\n", overlay.arrays.len() - MOST_ARRAYS);
    }

    // Only NVIDIA's kernels can be overlaid, so a kernel for AMDGPU is told of no flag.
    let means = if kernel.allocation.is_some() { "Sharing bytes" } else { "--overlay" };
    let gain = gain(kernel.residency.as_ref().map(|residency| residency.resident), overlay.blocks);
    text += &match overlay.saved_bytes() {
        0 => format!("  {means} would save nothing.\n"),
        saved => format!("  {means} would save {saved} of {} bytes{gain}.\n", overlay.bytes[0]),
    };
    text + &remarks(overlay)
}

/// Returns what `compile` says of one kernel.
pub(crate) fn overlay_text(kernel: &str, overlay: &Overlay, names: &ShortNames<'_>) -> String {
    let [before, after] = overlay.bytes;
    let moved = overlay.arrays.iter().filter(|array| array.pool.is_some()).count();
    let summary = match overlay.saved_bytes() {
        0 if overlay.host.is_some() => format!("its slab may lie in its shared arrays, which take {after} bytes"),
        0 => format!("its {} shared arrays stay apart, in {after} bytes", overlay.arrays.len()),
        _ => format!("overlaid {moved} shared arrays, from {before} to {after} bytes"),
    };
    format!("{}: {summary}\n{}", names.get(kernel), remarks(overlay))
}

fn remarks(overlay: &Overlay) -> String {
    let mut text = String::new();
    for array in overlay.arrays.iter().take(MOST_ARRAYS) {
        if let Some(reason) = array.stays {
            text += &format!("  `{}` keeps its own bytes: {reason}.\n", array_name(&array.name));
        }
    }
    if let Some(advice) = &overlay.advice {
        let place =
            advice.line.as_ref().map(|(file, line)| format!(" at {}:{line}", printable(file))).unwrap_or_default();
        let change =
            format!("A barrier of the whole block before the first write to `{}`{place}", array_name(&advice.array));
        text += &format!("  {change} would save {} bytes more{}.\n", advice.bytes, gain(overlay.blocks, advice.blocks));
    }
    text
}

/// Says what a step buys, if the blocks before it and after it are known.
fn gain(before: Option<u32>, after: Option<u32>) -> String {
    match before.zip(after) {
        Some((before, after)) if after != before => format!(", for {after} blocks per SM instead of {before}"),
        Some((before, _)) => format!(", at the same {before} blocks per SM"),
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

/// Adds `shared_arrays` and `overlay` to a kernel's object in `analyze`.
pub(super) fn add_json(function: &FunctionFigures, json: &mut Value) {
    let Some(overlay) = &function.overlay else {
        if !function.arrays.is_empty() {
            let plain = function
                .arrays
                .iter()
                .map(|array| json!({"name": array.name, "bytes": array.bytes, "offset": array.offset}));
            json["shared_arrays"] = plain.collect();
        }
        return;
    };

    let mut arrays = Vec::new();
    for array in &overlay.arrays {
        let line = array.lines.iter().flatten().next();
        arrays.push(json!({
            "name": array.name,
            "bytes": array.bytes,
            "offset": array.offset,
            "file": line.map(|line| &line.0),
            "line": line.map(|line| line.1),
            "lifetime": overlay.lifetime(array).map(|(first, last)| json!({"first": first, "last": last})),
            "stays": array.stays,
            "overlaid_offset": array.overlaid_offset,
        }));
    }
    json["shared_arrays"] = arrays.into();

    let advice = overlay.advice.as_ref().map(|advice| {
        let (file, line) = advice.line.clone().unzip();
        json!({"before_array": advice.array, "file": file, "line": line, "saved_bytes": advice.bytes, "blocks_per_sm": advice.blocks})
    });
    json["overlay"] = json!({
        "phases": overlay.phases,
        "static_shared": overlay.bytes[1],
        "saved_bytes": overlay.saved_bytes(),
        "blocks_per_sm": overlay.blocks,
        "barrier": advice,
    });
}

/// Returns the layout for the table. A slab comes after these arrays, unless it has a pool.
pub(super) fn layout_json(overlay: &Overlay) -> Value {
    let array = |array: &OverlaidArray| json!({"name": array.name, "bytes": array.bytes, "offset": array.overlaid_offset, "pool": array.pool});
    json!({
        "saved_bytes": overlay.saved_bytes(),
        "slab_pool": overlay.host,
        "arrays": overlay.arrays.iter().map(array).collect::<Value>(),
    })
}
