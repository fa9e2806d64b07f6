//! Works out where ptxas will put a kernel's shared arrays.

use std::collections::BTreeSet;

use super::table::{Array, SharedId, SharedTable, State};
use crate::analysis::CallGraph;
use crate::ptx::SharedArray;
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

/// ptxas aligns dynamic shared memory to at least this.
const DYNAMIC_ALIGNMENT: u64 = 16;
/// The widest row of a slab has elements of so many bytes.
pub(crate) const SLAB_ALIGNMENT: u64 = 16;

/// Returns what the size of a static slab must be a multiple of.
///
/// Dynamic shared memory starts where the static ends, and must stay as aligned as it was.
pub(crate) fn slab_granule(is_before_dynamic: bool) -> u64 {
    if is_before_dynamic { MOST_ALIGNMENT } else { SLAB_ALIGNMENT }
}

/// The shared memory of one kernel, its callees' included.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The static arrays, in order.
    pub arrays: Vec<Placed>,
    /// The size includes the padding up to where dynamic shared memory starts.
    pub static_bytes: u64,
    pub uses_dynamic: bool,
    /// It has addresses that may come from no variable, so it may rely on where everything lies today.
    pub has_fixed_addresses: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}

/// The order in which ptxas lays arrays out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Visible,
    /// These arrays are declared inside the kernel.
    Kernel,
    /// These arrays are declared inside the function of this index.
    Callee(usize),
    ModuleAssembly,
    Module,
    /// The arrays that passes add are declared last.
    Added,
}

impl Layout {
    pub fn new(table: &SharedTable, calls: &CallGraph, kernel: usize) -> Self {
        Self::with(table, calls, kernel, None)
    }

    /// Returns the layout as it will be once the kernel also uses `slab`, with that many bytes.
    pub fn with(table: &SharedTable, calls: &CallGraph, kernel: usize, slab: Option<(SharedId, u64)>) -> Self {
        let functions = calls.reachable(kernel);
        let arrays = used_arrays(table, calls, kernel, &functions, slab);
        let is_dynamic = |array: &SharedArray| array.is_external && array.bytes == 0;
        let aligned = |offset: u64, align: u64| offset.checked_next_multiple_of(align).unwrap_or(u64::MAX);

        let mut placed = Vec::new();
        let mut end = 0;
        for (_, array) in arrays.iter().filter(|(_, array)| !is_dynamic(array)) {
            let offset = aligned(end, array.align);
            // llc declares an empty array as one byte.
            let bytes = array.bytes.max(1);
            placed.push(Placed { name: array.name.clone(), offset, bytes });
            end = offset.saturating_add(bytes);
        }

        // ptxas makes room for aligning every dynamic array of the module, used by this kernel or not.
        let in_assembly = calls.assembly_arrays.iter().filter(|array| is_dynamic(array)).map(|array| array.align);
        let dynamic_align = table.dynamic_arrays().map(|array| array.declared.align).chain(in_assembly).max();
        let static_bytes = aligned(end, dynamic_align.map_or(1, |align| align.max(DYNAMIC_ALIGNMENT)));

        let has_fixed_addresses = calls.may_have_bare_address(kernel, &functions);
        let names_dynamic = arrays.iter().any(|(_, array)| is_dynamic(array));
        // Without an array of its own, a kernel's bare addresses can only mean dynamic shared memory.
        let counts_from_zero = has_fixed_addresses && arrays.iter().all(|(scope, _)| *scope == Scope::Added);
        let uses_dynamic = names_dynamic || calls.nodes[kernel].has_shared_parameter || counts_from_zero;
        Self { arrays: placed, static_bytes, uses_dynamic, has_fixed_addresses }
    }
}

/// Returns the arrays that `functions` use, in ptxas's order.
fn used_arrays(
    table: &SharedTable,
    calls: &CallGraph,
    kernel: usize,
    functions: &BTreeSet<usize>,
    slab: Option<(SharedId, u64)>,
) -> Vec<(Scope, SharedArray)> {
    let inside = |function: usize| if function == kernel { Scope::Kernel } else { Scope::Callee(function) };
    let scope = |array: &Array| match calls.declarer(&array.declared.name) {
        _ if array.added => Scope::Added,
        _ if array.declared.visible && !array.declared.external => Scope::Visible,
        Some(function) => inside(function),
        None => Scope::Module,
    };
    let nodes = || functions.iter().map(|&function| &calls.nodes[function]);
    let mut arrays = Vec::new();
    for (_, array) in table.named(nodes().flat_map(|node| &node.globals)) {
        if array.state == State::Cancelled {
            continue;
        }
        let declared = SharedArray {
            name: array.declared.name.clone(),
            bytes: array.bytes(),
            align: array.declared.align,
            is_external: array.is_dynamic(),
        };
        arrays.push((scope(array), declared));
    }
    if let Some((id, bytes @ 1..)) = slab {
        let declared = &table.arrays[id.0].declared;
        let slab = SharedArray { name: declared.name.clone(), bytes, align: declared.align, is_external: false };
        arrays.push((Scope::Added, slab));
    }
    for &function in functions {
        arrays.extend(calls.nodes[function].shared.arrays.iter().map(|array| (inside(function), array.clone())));
    }
    for array in &calls.assembly_arrays {
        if nodes().any(|node| node.globals.contains(&array.name)) {
            arrays.push((Scope::ModuleAssembly, array.clone()));
        }
    }
    arrays.sort_by_key(|(scope, _)| *scope);
    arrays
}
