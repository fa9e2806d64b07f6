//! Plans an overlay until the layouts that come of it are sound. It needs no text.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::analysis::CallGraph;
use crate::front::Moves;
use crate::overlay::{self, Home, Outline, Plan, Walker, Wish};
use crate::shared::{Layout, SharedTable};
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

/// The layout of each kernel, by its index.
pub(super) type Layouts = BTreeMap<usize, Layout>;

pub(super) struct Settled {
    pub plan: Plan,
    /// The names of the plan's pools.
    pub pools: Vec<String>,
    pub homes: Vec<Home>,
    pub before: Layouts,
    pub after: Layouts,
}

/// `lay_out` returns the layouts after some moves. If any array moves in the end, its last call was for those moves.
pub(super) fn settle(
    module: Outline<'_>,
    walker: &Walker<'_>,
    wish: &(dyn Fn(&str) -> Wish + Sync),
    mut lay_out: impl FnMut(&Moves<'_>) -> Result<Layouts, Error>,
) -> Result<Settled, Error> {
    let before = layouts(module.calls, module.info);
    // Padding can undo a saving. Such a kernel is then held as it is, which may change the pools of the others.
    let mut held: FxHashSet<&str> = FxHashSet::default();
    loop {
        const NO_GAIN: Wish = Wish::Stay("alignment would take up all that overlay saves");
        let mut plan =
            overlay::plan(module, walker, &|kernel| if held.contains(kernel) { NO_GAIN } else { wish(kernel) });
        let names = (0..).map(|number| format!("__regroom_pool_{number}"));
        let pools: Vec<String> =
            names.filter(|name| !module.info.names.contains(name)).take(plan.pools.len()).collect();
        let homes = homes(&plan, &pools, module.info);
        if homes.is_empty() {
            return Ok(Settled { plan, pools, homes, after: before.clone(), before });
        }

        let mut after = lay_out(&moves(module, &plan, &pools, &homes))?;
        if pad_for_dynamic(&before, &after, &mut plan, &pools) {
            after = lay_out(&moves(module, &plan, &pools, &homes))?;
        }
        let spoilt = spoilt_kernels(module, &before, &after, &plan, &homes);
        if spoilt.is_empty() {
            return Ok(Settled { plan, pools, homes, before, after });
        }
        // A kernel that is held already is spoilt by an array that it shares with another, so then all are held.
        let is_stuck = spoilt.iter().all(|kernel| held.contains(kernel));
        held.extend(if is_stuck { module.calls.nodes.iter().map(|node| node.name.as_str()).collect() } else { spoilt });
    }
}

fn kernels(info: &ModuleInfo) -> impl Iterator<Item = usize> {
    (0..info.functions.len()).filter(|&index| info.functions[index].kernel)
}

pub(super) fn layouts(calls: &CallGraph, info: &ModuleInfo) -> Layouts {
    let table = SharedTable::new(&[], info);
    kernels(info).map(|kernel| (kernel, Layout::new(&table, calls, kernel))).collect()
}

/// Returns the layouts that the module would have after `moves`, from its symbols and its calls alone.
pub(super) fn layouts_after(module: Outline<'_>, moves: &Moves<'_>) -> Layouts {
    let (mut info, mut nodes) = (module.info.clone(), module.calls.nodes.clone());
    for array in &mut info.shared {
        array.align = moves.raised.get(array.name.as_str()).copied().unwrap_or(array.align);
    }
    info.shared.extend_from_slice(&moves.pools);
    info.top_level_arrays.extend(moves.pools.iter().map(|pool| pool.name.clone()));
    for (function, gone) in &moves.gone {
        for &array in gone {
            nodes[*function].globals.remove(array);
            nodes[*function].globals.insert(moves.homes[array].0.to_owned());
        }
    }
    layouts(&CallGraph::of_nodes(nodes, &info), &info)
}

fn homes(plan: &Plan, pools: &[String], info: &ModuleInfo) -> Vec<Home> {
    let mut homes = Vec::new();
    for (pool, name) in plan.pools.iter().zip(pools) {
        for &(array, offset) in &pool.members {
            homes.push(Home { array: info.shared[array].name.clone(), pool: name.clone(), offset });
        }
    }
    homes
}

/// Returns the kernels that have grown, or in which something that has not moved into a pool has lost its alignment.
fn spoilt_kernels<'a>(
    module: Outline<'a>,
    before: &Layouts,
    after: &Layouts,
    plan: &Plan,
    homes: &[Home],
) -> Vec<&'a str> {
    let moved: FxHashSet<&str> = homes.iter().map(|home| home.array.as_str()).collect();
    let names = module.info.shared.iter().map(|array| array.name.as_str());
    let alignments: FxHashMap<&str, u64> = names.zip(plan.alignments.iter().copied()).collect();
    let with_host: FxHashSet<usize> =
        plan.kernels.iter().filter(|plan| plan.host.is_some()).map(|plan| plan.kernel).collect();

    let mut spoilt = Vec::new();
    for ((&kernel, old), new) in before.iter().zip(after.values()) {
        // The arrays that stay keep their order, and the pools come after them.
        let mut staying = old.arrays.iter().filter(|array| !moved.contains(array.name.as_str())).zip(&new.arrays);
        let is_misaligned = staying.any(|(old, new)| {
            let needed = alignments.get(old.name.as_str()).copied().unwrap_or(1);
            new.offset.trailing_zeros() < (old.offset | needed).trailing_zeros()
        });
        if is_misaligned
            || missing_padding(old, new) > 0
            || (new.static_bytes > old.static_bytes && !with_host.contains(&kernel))
        {
            spoilt.push(module.calls.nodes[kernel].name.as_str());
        }
    }
    spoilt
}

/// Dynamic shared memory starts where the static ends. Returns the bytes that would make it as aligned as it was.
fn missing_padding(old: &Layout, new: &Layout) -> u64 {
    if !old.uses_dynamic {
        return 0;
    }
    let alignment = 1 << (old.static_bytes | MOST_ALIGNMENT).trailing_zeros();
    new.static_bytes.next_multiple_of(alignment) - new.static_bytes
}

/// Adds the missing padding to each kernel's last pool. Returns whether any was missing.
fn pad_for_dynamic(before: &Layouts, after: &Layouts, plan: &mut Plan, pools: &[String]) -> bool {
    let mut has_padded = false;
    for (old, new) in before.values().zip(after.values()) {
        let padding = missing_padding(old, new);
        if padding > 0
            && let Some(last) = new.arrays.last()
            && let Some(pool) = pools.iter().position(|name| *name == last.name)
        {
            plan.pools[pool].bytes = plan.pools[pool].bytes.max(last.bytes + padding);
            has_padded = true;
        }
    }
    has_padded
}

/// Returns what changes in the module when its arrays go to their homes.
fn moves<'a>(before: Outline<'a>, plan: &Plan, pools: &[String], homes: &'a [Home]) -> Moves<'a> {
    let Outline { calls, info, .. } = before;
    let by_array: FxHashMap<&str, &Home> = homes.iter().map(|home| (home.array.as_str(), home)).collect();
    let run_here = calls.called_from(kernels(info));
    let exported = plan.exported.iter().map(|&array| info.shared[array].name.as_str());
    let exported: FxHashMap<&str, &Home> = exported.filter_map(|name| Some((name, *by_array.get(name)?))).collect();
    let mut moves = Moves { raised: raised_alignments(before, plan, &by_array), ..Moves::default() };
    moves.homes = homes.iter().map(|home| (home.array.as_str(), (home.pool.as_str(), home.offset))).collect();

    // A function that only another module's kernels run keeps the old arrays, which take no room in the kernels here.
    let mut still_named = FxHashSet::default();
    for (index, node) in calls.nodes.iter().enumerate() {
        let homes = if run_here.contains(&index) { &by_array } else { &exported };
        let names = node.globals.iter().map(String::as_str);
        let (gone, staying): (FxHashSet<&str>, FxHashSet<&str>) = names.partition(|name| homes.contains_key(name));
        if !gone.is_empty() || staying.iter().any(|name| moves.raised.contains_key(name)) {
            moves.gone.push((index, gone));
        }
        still_named.extend(staying);
    }
    for array in info.shared.iter().filter(|array| info.top_level_arrays.contains(&array.name)) {
        let name = array.name.as_str();
        if by_array.contains_key(name) && !array.visible && !still_named.contains(name) {
            moves.unnamed.push(name);
        }
    }

    for (name, pool) in pools.iter().zip(&plan.pools) {
        let (name, bytes, align) = (name.clone(), pool.bytes, pool.align);
        moves.pools.push(SharedVariable { name, bytes, align, external: false, visible: false });
    }
    moves
}

/// An array that stays moves up when one before it goes into a pool. Returns those that must then declare more alignment.
fn raised_alignments<'a>(before: Outline<'a>, plan: &Plan, homes: &FxHashMap<&str, &Home>) -> FxHashMap<&'a str, u64> {
    let shared = &before.info.shared;
    let mut raised = FxHashMap::default();
    for kernel in &plan.kernels {
        let (moved, staying): (Vec<usize>, Vec<usize>) =
            kernel.arrays.keys().partition(|&&array| homes.contains_key(shared[array].name.as_str()));
        for array in staying {
            if !moved.is_empty() && plan.alignments[array] > shared[array].align {
                raised.insert(shared[array].name.as_str(), plan.alignments[array]);
            }
        }
    }
    raised
}
