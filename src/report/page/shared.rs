//! The JSON of a kernel's shared memory, with each array under the name that its source gives it.

use serde_json::{Value, json};

use crate::pipeline::FunctionFigures;
use crate::report::names::full_name;
use crate::report::text::printable;
use crate::symbols::bare_name;

/// Each array is its own name, its offset, its size, and its full name.
pub(super) fn shared_json(function: &FunctionFigures) -> Value {
    let Some(bytes) = function.static_shared else { return Value::Null };
    let paths: Vec<String> = function.arrays.iter().map(|array| path(&array.name, &function.name)).collect();

    let mut arrays = Vec::new();
    for (array, path) in function.arrays.iter().zip(&paths) {
        // Two functions may each have a `tile`, and then only their scopes tell them apart.
        let namesakes = paths.iter().filter(|other| own_name(other) == own_name(path)).count();
        let name = if namesakes == 1 { own_name(path) } else { path };
        arrays.push(json!([printable(name), array.offset, array.bytes, full_name(&array.name)]));
    }
    json!({"bytes": bytes, "dynamic": function.dynamic_shared, "arrays": arrays})
}

/// Returns an array's name behind its scopes, such as `kernel::tile`.
fn path(symbol: &str, kernel: &str) -> String {
    if symbol.starts_with("__regroom_slab_") {
        return "regroom's slab".into();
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
