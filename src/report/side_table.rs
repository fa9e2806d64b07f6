//! The side table as the host reads it: the JSON that `--table` writes.

use serde_json::{Value, json};

use super::analysis_json::saving_json;
use super::demotion::demotion_json;
use super::json::{SCHEMA, pretty};
use super::overlay::layout_json;
use crate::pipeline::{Compiled, Outcome};
use crate::shared::{Array, State};
use crate::target::nvptx::gpu::needs_opt_in;

/// Returns an array's object, or `None` if nothing about the array has changed for the host.
fn global_json(array: &Array) -> Option<Value> {
    let state = match array.state {
        State::AsDeclared => return None,
        // An array that a pass declared and did not need never existed, as far as the host can tell.
        State::Cancelled if array.added => return None,
        State::Cancelled => "cancelled",
        State::Resized(_) => "resized",
    };
    Some(json!({"name": array.declared.name, "bytes": array.bytes(), "align": array.declared.align, "state": state}))
}

pub(crate) fn table_json(compiled: &Compiled) -> String {
    let mut kernels = Vec::new();
    for kernel in &compiled.kernels {
        let slab = kernel.demotion.as_ref().and_then(Outcome::dynamic_slab);
        kernels.push(json!({
            "name": kernel.name,
            "static_shared": kernel.static_shared,
            "block": kernel.block.map(|block| block.dimensions()),
            "max_threads": kernel.max_threads,
            "max_registers": kernel.max_registers,
            "dynamic_shared": kernel.dynamic_shared,
            "dynamic_slab": slab.map(|slab| json!({"offset": slab.start, "bytes": slab.len()})),
            "needs_opt_in": kernel.dynamic_shared.map(|dynamic| needs_opt_in(kernel.static_shared, dynamic)),
            "demotion": kernel.demotion.as_ref().map(demotion_json),
            "overlay": kernel.overlay.as_ref().map(layout_json),
        }));
    }

    pretty(&json!({
        "schema": SCHEMA,
        "globals": compiled.arrays.iter().filter_map(global_json).collect::<Value>(),
        "kernels": kernels,
        "renamed": compiled.renamed,
        "specialized": compiled.savings.iter().map(saving_json).collect::<Value>(),
    }))
}
