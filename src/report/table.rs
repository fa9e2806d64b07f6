//! The side table as the host reads it.

use serde_json::{Value, json};

use super::analysis_json::saving_json;
use super::demotion::demotion_json;
use super::{SCHEMA, pretty};
use crate::pipeline::Compiled;
use crate::shared::{Array, State};
use crate::target::nvptx::gpu::SHARED_WITHOUT_OPT_IN;

fn global(array: &Array) -> Option<Value> {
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
    let kernels = compiled.kernels.iter().map(|kernel| {
        json!({
            "name": kernel.name,
            "static_shared": kernel.static_shared,
            "block": kernel.block.map(|block| block.dimensions()),
            "max_threads": kernel.max_threads,
            "max_registers": kernel.max_registers,
            "dynamic_shared": kernel.dynamic_shared,
            "needs_opt_in": kernel.dynamic_shared.map(|bytes| bytes > 0 && kernel.static_shared + u64::from(bytes) > SHARED_WITHOUT_OPT_IN),
            "demotion": kernel.demotion.as_ref().map(demotion_json),
        })
    });
    pretty(&json!({
        "schema": SCHEMA,
        "globals": compiled.arrays.iter().filter_map(global).collect::<Vec<_>>(),
        "kernels": kernels.collect::<Vec<_>>(),
        "renamed": compiled.renamed,
        "specialized": compiled.savings.iter().map(saving_json).collect::<Vec<_>>(),
    }))
}
