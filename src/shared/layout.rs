//! Where a kernel's shared arrays lie.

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
        let used = table.named(calls.reachable(kernel).iter().flat_map(|&function| &calls.nodes[function].globals));
        let place = |array: &Array| match *calls.naming(&array.declared.name) {
            _ if array.added => (3, 0),
            _ if array.declared.visible && !array.declared.external => (0, 0),
            [only] => (1, usize::from(only != kernel) * (only + 1)),
            _ => (2, 0),
        };
        let mut order: Vec<_> = used.iter().copied().filter(|(_, array)| array.bytes() > 0).collect();
        order.sort_by_key(|(_, array)| place(array));

        let aligned = |offset: u64, align: u64| offset.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        let mut end = 0;
        let mut placed = Vec::new();
        for (id, array) in order {
            let offset = aligned(end, array.declared.align);
            placed.push((id, offset));
            end = offset.saturating_add(array.bytes());
        }
        // ptxas makes room for aligning every dynamic array of the module, used by this kernel or not.
        let dynamic = table.dynamic_arrays().map(|array| array.declared.align.max(16));
        let static_bytes = aligned(end, dynamic.max().unwrap_or(1));
        Self { arrays: placed, static_bytes, uses_dynamic: used.iter().any(|(_, array)| array.is_dynamic()) }
    }
}
