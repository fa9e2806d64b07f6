//! Where a kernel's shared arrays lie.

use std::collections::BTreeSet;

use super::{Array, SharedId, SharedTable};
use crate::analysis::CallGraph;

/// The shared memory of one kernel, its callees' included.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The static arrays with their offsets, in order.
    pub arrays: Vec<(SharedId, u64)>,
    /// With padding, up to where dynamic shared memory starts.
    pub static_bytes: u64,
    pub uses_dynamic: bool,
}

impl Layout {
    /// Follows ptxas: visible arrays first, then those that llc prints inside a function, then the module's own.
    pub fn new(table: &SharedTable, calls: &CallGraph, kernel: usize) -> Self {
        let reachable = calls.reachable(kernel);
        let named: BTreeSet<&String> = reachable.iter().flat_map(|&function| &calls.nodes[function].globals).collect();
        let arrays = || table.arrays.iter().zip((0..).map(SharedId));
        let used = || arrays().filter(|(array, _)| named.contains(&array.declared.name));

        let place = |array: &Array| {
            let mut users = (0..calls.nodes.len()).filter(|&f| calls.nodes[f].globals.contains(&array.declared.name));
            if array.added {
                return (3, 0);
            }
            match (users.next(), users.next()) {
                _ if array.declared.visible && !array.declared.external => (0, 0),
                (Some(only), None) => (1, usize::from(only != kernel) * (only + 1)),
                _ => (2, 0),
            }
        };
        let mut order: Vec<_> = used().filter(|(array, _)| array.bytes() > 0).collect();
        order.sort_by_cached_key(|(array, _)| place(array));

        let aligned = |offset: u64, align: u64| offset.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        let mut end = 0;
        let mut placed = Vec::new();
        for (array, id) in order {
            let offset = aligned(end, array.declared.align);
            placed.push((id, offset));
            end = offset.saturating_add(array.bytes());
        }
        // ptxas makes room for aligning every dynamic array of the module, used by this kernel or not.
        let dynamic = arrays().filter(|(array, _)| array.is_dynamic()).map(|(array, _)| array.declared.align.max(16));
        let static_bytes = aligned(end, dynamic.max().unwrap_or(1));
        Self { arrays: placed, static_bytes, uses_dynamic: used().any(|(array, _)| array.is_dynamic()) }
    }
}
