//! The JSON of a kernel's shared memory, with each array under the name that its source gives it.

use serde::Serialize;

use crate::inspect::FunctionFigures;
use crate::report::names::full_name;
use crate::report::overlay::overlay_remarks;
use crate::report::text::printable;
use crate::rewrite::Overlay;
use crate::symbols::bare_name;

#[derive(Serialize)]
pub(super) struct SharedData {
    bytes: u64,
    dynamic: Option<u32>,
    /// What the layout leaves out.
    remarks: Vec<String>,
    arrays: Vec<ArrayRow>,
    lifetimes: Option<LifetimesData>,
}

/// An array's own name, its offset, its size, and its full name.
#[derive(Serialize)]
struct ArrayRow(String, u64, u64, String);

#[derive(Serialize)]
struct LifetimesData {
    phases: usize,
    before: u64,
    after: u64,
    arrays: Vec<LifetimeRow>,
}

/// An array's name, its offset once it is overlaid, its size, its first and its last phase, and why it stays.
#[derive(Serialize)]
struct LifetimeRow(String, u64, u64, usize, usize, Option<&'static str>);

pub(super) fn shared_data(function: &FunctionFigures) -> Option<SharedData> {
    let kernel = function.kernel.as_ref()?;
    let bytes = kernel.static_shared?;
    let placed: Vec<(&str, u64, u64)> = match function.overlay() {
        // On AMDGPU, only the search for lifetimes finds the arrays.
        Some(overlay) if kernel.arrays.is_empty() => {
            overlay.arrays.iter().filter_map(|array| Some((array.name.as_str(), array.offset?, array.bytes))).collect()
        }
        _ => kernel.arrays.iter().map(|array| (array.name.as_str(), array.offset, array.bytes)).collect(),
    };
    let names = short_names(placed.iter().map(|array| array.0), &function.name);
    let mut arrays: Vec<_> = placed.into_iter().zip(names).collect();
    arrays.sort_by_key(|((_, offset, _), _)| *offset);
    let arrays =
        arrays.into_iter().map(|((symbol, offset, bytes), name)| ArrayRow(name, offset, bytes, full_name(symbol)));

    let overlay = function.overlay().filter(|overlay| overlay.arrays.len() > 1);
    let lifetimes = overlay.map(|overlay| lifetimes_data(overlay, &function.name));
    let (dynamic, remarks) = (function.dynamic_shared(), remarks(function));
    Some(SharedData { bytes, dynamic, remarks, arrays: arrays.collect(), lifetimes })
}

fn remarks(kernel: &FunctionFigures) -> Vec<String> {
    let mut remarks = Vec::new();
    if kernel.omits_dynamic_shared() {
        let fact = match kernel.virtual_figures {
            Some(_) => "It uses dynamic shared memory, whose size only the launch tells",
            None => "It may use dynamic shared memory, which its binary does not record",
        };
        remarks.push(format!("{fact}: give `--dynamic-shared`."));
    }
    if let Some(reserved @ 1..) = kernel.shipped().map(|shipped| shipped.reserved_shared) {
        remarks.push(format!("Its figure includes {reserved} bytes that the driver keeps."));
    }
    // An overlay that gains something is among the advice.
    if let Some(overlay) = kernel.overlay().filter(|overlay| overlay.arrays.len() > 1 && !overlay.may_gain()) {
        remarks.extend(overlay_remarks(overlay));
    }
    remarks
}

fn lifetimes_data(overlay: &Overlay, kernel: &str) -> LifetimesData {
    let names = short_names(overlay.arrays.iter().map(|array| array.name.as_str()), kernel);
    let mut arrays = Vec::new();
    for (array, name) in overlay.arrays.iter().zip(names) {
        if let Some((first, last)) = overlay.lifetime(array) {
            arrays.push(LifetimeRow(name, array.overlaid_offset, array.bytes, first, last, array.stays));
        }
    }
    LifetimesData { phases: overlay.phases, before: overlay.bytes[0], after: overlay.bytes[1], arrays }
}

/// Two functions may each have a `tile`, and then only their scopes tell them apart.
fn short_names<'a>(symbols: impl Iterator<Item = &'a str>, kernel: &str) -> Vec<String> {
    let paths: Vec<String> = symbols.map(|symbol| path(symbol, kernel)).collect();
    let is_unique = |path: &str| paths.iter().filter(|other| own_name(other) == own_name(path)).count() == 1;
    paths.iter().map(|path| printable(if is_unique(path) { own_name(path) } else { path })).collect()
}

/// Returns an array's name behind its scopes, such as `kernel::tile`.
fn path(symbol: &str, kernel: &str) -> String {
    if symbol.starts_with("__regroom_slab_") {
        return "regroom's slab".into();
    }
    if let Some(number) = symbol.strip_prefix("__regroom_pool_") {
        return format!("regroom's pool {number}");
    }
    // OpenCL calls a kernel's array `kernel.tile`, and in PTX the dot becomes `_$_`.
    if let Some(rest) = symbol.strip_prefix(kernel)
        && let Some(name) = rest.strip_prefix('.').or(rest.strip_prefix("_$_"))
    {
        return format!("{kernel}::{name}");
    }
    bare_name(symbol).unwrap_or_else(|| symbol.to_owned())
}

fn own_name(path: &str) -> &str {
    path.rsplit_once("::").map_or(path, |(_, name)| name)
}
