//! Plans an overlay, writes it, reads it back, and has the result proved.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::figures::Overlay;
use super::reporter::Reporter;
use crate::code::ptx::with_homes;
use crate::code::{Code, Edit, Edits};
use crate::front::{Decoded, Module as _, Moves, PtxModule};
use crate::overlay::{self, Guest, Home, Module, Plan, Wish};
use crate::shared::{Host, Layout, SharedTable};
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;
use crate::{Error, code};

#[derive(Default)]
pub(crate) struct Overlaid {
    /// The rewritten module, unless no array has moved.
    pub module: Option<PtxModule>,
    /// These maps go by the names of kernels.
    pub kernels: BTreeMap<String, Overlay>,
    pub hosts: BTreeMap<String, Host>,
}

/// Overlays the arrays of each kernel as `wish` says, which is given its name.
pub(crate) fn overlay(source: &PtxModule, wish: &(dyn Fn(&str) -> Wish + Sync)) -> Result<Overlaid, Error> {
    let (decoded, mentioned) = (source.decode()?, source.arrays_in_data());
    let before = as_module(source, &decoded, &mentioned);

    // Padding can undo a saving. Such a kernel is then held as it is, which may change the pools of the others.
    let mut held: FxHashSet<&str> = FxHashSet::default();
    loop {
        const NO_GAIN: Wish = Wish::Stay("alignment would take up all that overlay saves");
        let mut plan = overlay::plan(before, &|kernel| if held.contains(kernel) { NO_GAIN } else { wish(kernel) });
        let names = (0..).map(|number| format!("__regroom_pool_{number}"));
        let pools: Vec<String> =
            names.filter(|name| !before.info.names.contains(name)).take(plan.pools.len()).collect();
        let homes = homes(&plan, &pools, before.info);
        if homes.is_empty() {
            return Ok(describe(source, [before; 2], &plan, &pools, &homes));
        }

        let mut module = source.after(&moves(before, &plan, &pools, &homes))?;
        if pad_for_dynamic(before, as_module(&module, &*module.decode()?, &mentioned), &mut plan, &pools) {
            module = source.after(&moves(before, &plan, &pools, &homes))?;
        }
        let written = module.decode()?;
        let after = as_module(&module, &written, &mentioned);
        let spoilt = spoilt_kernels(before, after, &plan, &homes);
        if !spoilt.is_empty() {
            // A kernel that is held already is spoilt by an array that it shares with another, so then all are held.
            let is_stuck = spoilt.iter().all(|kernel| held.contains(kernel));
            held.extend(if is_stuck { decoded.names().collect() } else { spoilt });
            continue;
        }

        let hosts = plan.kernels.iter().filter_map(|kernel| Some((kernel.kernel, kernel.host.as_ref()?)));
        let guests: Vec<Guest<'_>> =
            hosts.map(|(kernel, (pool, window))| Guest { kernel, pool: &pools[*pool], window }).collect();
        overlay::check(before, after, &homes, &guests).map_err(|fault| {
            Error::refused(format!(
                "an overlay failed its check, so nothing was emitted; this is a bug in regroom: {fault}"
            ))
        })?;
        let described = describe(source, [before, after], &plan, &pools, &homes);
        return Ok(Overlaid { module: Some(module), ..described });
    }
}

fn as_module<'a>(module: &'a PtxModule, decoded: &'a Decoded, mentioned: &'a FxHashSet<String>) -> Module<'a> {
    let Decoded { functions, calls, .. } = decoded;
    Module { functions, remarks: decoded.remarks(), calls, info: module.info(), mentioned }
}

fn kernels(module: Module<'_>) -> impl Iterator<Item = usize> {
    (0..module.functions.len()).filter(move |&index| module.info.functions[index].kernel)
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

/// Returns each kernel's index, and its layouts before and after.
fn layouts(before: Module<'_>, after: Module<'_>) -> Vec<(usize, Layout, Layout)> {
    let (old, new) = (SharedTable::new(&[], before.info), SharedTable::new(&[], after.info));
    let both = |kernel| (kernel, Layout::new(&old, before.calls, kernel), Layout::new(&new, after.calls, kernel));
    kernels(before).map(both).collect()
}

/// Returns the kernels that have grown, or in which something that has not moved into a pool has lost its alignment.
fn spoilt_kernels<'a>(before: Module<'a>, after: Module<'_>, plan: &Plan, homes: &[Home]) -> Vec<&'a str> {
    let moved: FxHashSet<&str> = homes.iter().map(|home| home.array.as_str()).collect();
    let names = before.info.shared.iter().map(|array| array.name.as_str());
    let alignments: FxHashMap<&str, u64> = names.zip(plan.alignments.iter().copied()).collect();
    let with_host: FxHashSet<usize> =
        plan.kernels.iter().filter(|plan| plan.host.is_some()).map(|plan| plan.kernel).collect();

    let mut spoilt = Vec::new();
    for (kernel, old, new) in layouts(before, after) {
        // The arrays that stay keep their order, and the pools come after them.
        let mut staying = old.arrays.iter().filter(|array| !moved.contains(array.name.as_str())).zip(&new.arrays);
        let is_misaligned = staying.any(|(old, new)| {
            let needed = alignments.get(old.name.as_str()).copied().unwrap_or(1);
            new.offset.trailing_zeros() < (old.offset | needed).trailing_zeros()
        });
        if is_misaligned
            || missing_padding(&old, &new) > 0
            || (new.static_bytes > old.static_bytes && !with_host.contains(&kernel))
        {
            spoilt.push(before.calls.nodes[kernel].name.as_str());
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
fn pad_for_dynamic(before: Module<'_>, after: Module<'_>, plan: &mut Plan, pools: &[String]) -> bool {
    let mut has_padded = false;
    for (_, old, new) in layouts(before, after) {
        let padding = missing_padding(&old, &new);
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
fn moves<'a>(before: Module<'a>, plan: &Plan, pools: &[String], homes: &[Home]) -> Moves<'a> {
    let Module { calls, info, .. } = before;
    let by_array: FxHashMap<&str, &Home> = homes.iter().map(|home| (home.array.as_str(), home)).collect();
    let run_here = calls.called_from(kernels(before));
    let exported = plan.exported.iter().map(|&array| info.shared[array].name.as_str());
    let exported: FxHashMap<&str, &Home> = exported.filter_map(|name| Some((name, *by_array.get(name)?))).collect();
    let mut moves = Moves { raised: raised_alignments(before, plan, &by_array), ..Moves::default() };

    // A function that only another module's kernels run keeps the old arrays, which take no room in the kernels here.
    let mut still_named = FxHashSet::default();
    for (index, code) in before.functions.iter().enumerate() {
        let homes = if run_here.contains(&index) { &by_array } else { &exported };
        let names = calls.nodes[index].globals.iter().map(String::as_str);
        let (gone, staying): (FxHashSet<&str>, FxHashSet<&str>) = names.partition(|name| homes.contains_key(name));
        if !gone.is_empty() {
            moves.edits.push((index, respellings(code, homes)));
        }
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
fn raised_alignments<'a>(before: Module<'a>, plan: &Plan, homes: &FxHashMap<&str, &Home>) -> FxHashMap<&'a str, u64> {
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

fn respellings(code: &Code, homes: &FxHashMap<&str, &Home>) -> Edits {
    let home = |array: &str| homes.get(array).map(|home| (home.pool.as_str(), home.offset));
    let edit = |instr: &code::Instr| {
        let respelled = if instr.names().any(|name| homes.contains_key(name)) { with_homes(instr, home) } else { None };
        respelled.map_or(Edit::Keep(instr.id), |text| Edit::Respell(instr.id, text))
    };
    let blocks = code.blocks.iter().map(|block| block.instrs.iter().map(edit).collect()).collect();
    Edits { blocks, optimised_out: code.register_set(), slab: String::new(), one_dimensional: false, added: Vec::new() }
}

fn describe(source: &PtxModule, modules: [Module<'_>; 2], plan: &Plan, pools: &[String], homes: &[Home]) -> Overlaid {
    let reporter = Reporter::new(source, modules, pools, homes);
    let mut overlaid = Overlaid::default();
    for kernel in &plan.kernels {
        let name = &modules[0].calls.nodes[kernel.kernel].name;
        overlaid.kernels.insert(name.to_owned(), reporter.report(kernel));
        if let Some((pool, window)) = kernel.host.clone() {
            overlaid
                .hosts
                .insert(name.to_owned(), Host { pool: pools[pool].clone(), bytes: plan.pools[pool].bytes, window });
        }
    }
    overlaid
}
