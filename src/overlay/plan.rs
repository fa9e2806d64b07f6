//! Runs the planner's stages for every kernel of a module, and packs the arrays so that the layout suits them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::advice::{self, Advice};
use super::flow::{Event, Flow};
use super::hosting;
use super::lifetimes::Phase;
use super::module::{Outline, Site};
use super::packing::{self, Movable, Pool};
use super::walker::{Walk, Walker};
use crate::code::Window;
use crate::shared::{Layout, SLAB_ALIGNMENT, SharedTable};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

/// No GPU has so much shared memory, and sums of smaller sizes cannot overflow.
const LARGEST_ARRAY: u64 = 1 << 30;

/// What is wanted for a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wish {
    /// Its arrays stay, and it is not reported.
    Nothing,
    /// Its arrays stay, for this reason.
    Stay(&'static str),
    Overlay,
    /// Its slab is to lie in its arrays too.
    OverlayAndHost,
}

pub(crate) struct Plan {
    pub pools: Vec<Pool>,
    /// The alignment that each array needs in order to keep what it has today and may rely on.
    pub alignments: Vec<u64>,
    /// The arrays of the functions that kernels both here and in other modules may run.
    pub exported: BTreeSet<usize>,
    /// The kernels that are wanted and have arrays.
    pub kernels: Vec<KernelPlan>,
}

pub(crate) struct KernelPlan {
    pub kernel: usize,
    /// Each of its static arrays, by its index among the module's.
    pub arrays: BTreeMap<usize, Usage>,
    /// The number of its barriers, plus one.
    pub phases: usize,
    pub advice: Option<Advice>,
    /// The index of the pool that its slab may use, and where in the kernel it may.
    pub host: Option<(usize, Window)>,
}

#[derive(Clone, Default)]
pub(crate) struct Usage {
    /// The reason why it must keep its own bytes.
    pub stays: Option<&'static str>,
    /// The first and the last phase in which it is live. A phase has the number of its barrier, in the order of the text.
    pub lifetime: Option<(usize, usize)>,
    /// Its first and its last access.
    pub accesses: Option<(Site, Site)>,
}

/// `wish` is given the name of each kernel.
pub(crate) fn plan(module: Outline<'_>, walker: &Walker<'_>, wish: &(dyn Fn(&str) -> Wish + Sync)) -> Plan {
    let Outline { calls, info, .. } = module;
    let unfollowed = unfollowed_functions(module);
    let table = SharedTable::new(&[], info);
    let is_kernel = |&index: &usize| info.functions[index].kernel;
    let visible =
        calls.called_from((0..calls.nodes.len()).filter(|index| info.functions[*index].visible && !is_kernel(index)));
    let run_here = calls.called_from((0..calls.nodes.len()).filter(is_kernel));
    let mut planner = Planner {
        module,
        walker,
        unfollowed: &unfollowed,
        table: &table,
        in_visible: arrays_in(module, walker, &visible),
        exported: arrays_in(module, walker, &(&visible & &run_here)),
        alignments: info.shared.iter().map(|array| array.align).collect(),
    };

    let study = |index| planner.study(index, wish(&calls.nodes[index].name));
    let mut kernels: Vec<Kernel> = (0..calls.nodes.len()).into_par_iter().filter(is_kernel).map(study).collect();

    // What keeps an array in place in one kernel does so in all.
    let mut stays = planner.fixed_arrays();
    for (&array, usage) in kernels.iter().flat_map(|kernel| &kernel.plan.arrays) {
        if let Some(reason) = usage.stays {
            stays.entry(array).or_insert(reason);
        }
    }
    for (array, usage) in kernels.iter_mut().flat_map(|kernel| &mut kernel.plan.arrays) {
        usage.stays = stays.get(array).copied();
    }

    for (&array, &alignment) in kernels.iter().flat_map(|kernel| &kernel.alignments) {
        planner.alignments[array] = alignment.max(planner.alignments[array]);
    }

    let mut movables = planner.movables(kernels.iter().map(|kernel| (&kernel.plan, kernel.phases())));
    let mut hosting = Vec::new();
    for kernel in kernels.iter_mut().filter(|kernel| kernel.wish == Wish::OverlayAndHost) {
        hosting.extend(planner.take_hosts(kernel, &mut movables).map(|host| (kernel, host)));
    }
    // A slab may make its pool grow, so that comes last, where it moves no other.
    let (mut pools, _) = packing::pack(&movables);
    for (kernel, (pool, window)) in hosting {
        kernel.plan.host = Some((pools.len(), window));
        pools.push(pool);
    }

    kernels.retain(|kernel| kernel.wish != Wish::Nothing && !kernel.plan.arrays.is_empty());
    let finish = |kernel: Kernel| KernelPlan { advice: planner.advice(&kernel), ..kernel.plan };
    let kernels = kernels.into_par_iter().map(finish).collect();
    Plan { pools, alignments: planner.alignments, exported: planner.exported, kernels }
}

/// Returns the functions that can run without a call that is written out, or in place of which others may.
fn unfollowed_functions(Outline { calls, info, remarks, .. }: Outline<'_>) -> BTreeSet<usize> {
    let is_unfollowed = |&index: &usize| {
        let (node, function) = (&calls.nodes[index], &info.functions[index]);
        !function.kernel
            && (node.is_recursive || node.address_taken || function.replaceable || remarks[index].obstacle.is_some())
    };
    (0..calls.nodes.len()).filter(is_unfollowed).collect()
}

fn arrays_in(module: Outline<'_>, walker: &Walker<'_>, functions: &BTreeSet<usize>) -> BTreeSet<usize> {
    let named = functions.iter().flat_map(|&function| &module.calls.nodes[function].globals);
    named.filter_map(|name| walker.arrays.get(name.as_str()).copied()).collect()
}

struct Planner<'a> {
    module: Outline<'a>,
    walker: &'a Walker<'a>,
    unfollowed: &'a BTreeSet<usize>,
    table: &'a SharedTable,
    /// The arrays of functions that another module's kernels may call, in any order.
    in_visible: BTreeSet<usize>,
    /// Those of such functions that a kernel here runs too. The other functions keep their old arrays.
    exported: BTreeSet<usize>,
    alignments: Vec<u64>,
}

struct Kernel {
    plan: KernelPlan,
    wish: Wish,
    /// It is there only if its phases are sound.
    walk: Option<Arc<Walk>>,
    /// The alignment that each array has in this kernel, as far as the kernel may rely on it.
    alignments: BTreeMap<usize, u64>,
}

impl Kernel {
    fn phases(&self) -> &[Phase] {
        self.walk.as_ref().and_then(|walk| walk.phases.as_deref().ok()).unwrap_or_default()
    }
}

impl Planner<'_> {
    /// Returns the arrays that stay whichever kernel uses them, each with the reason.
    fn fixed_arrays(&self) -> BTreeMap<usize, &'static str> {
        let Outline { info, calls, mentioned, .. } = self.module;
        let mut stays = BTreeMap::new();
        for array in arrays_in(self.module, self.walker, &calls.called_from(self.unfollowed.iter().copied())) {
            stays.insert(array, "a function uses it that is recursive, weak or called through a pointer");
        }
        for (index, array) in info.shared.iter().enumerate() {
            if array.external || (array.visible && self.exported.contains(&index)) {
                stays.insert(index, "another module may use it");
            } else if mentioned.contains(&array.name) {
                stays.insert(index, "an initialiser or the debug information names it");
            } else if !(1..=LARGEST_ARRAY).contains(&array.bytes) || array.align > LARGEST_ARRAY {
                stays.insert(index, "it has no size that a GPU can hold");
            }
        }
        stays
    }

    fn study(&self, kernel: usize, wish: Wish) -> Kernel {
        let layout = Layout::new(self.table, self.module.calls, kernel);
        let own = layout.arrays.iter().filter_map(|placed| self.walker.arrays.get(placed.name.as_str()));
        let arrays: BTreeMap<usize, Usage> = own.map(|&array| (array, Usage::default())).collect();
        let plan = KernelPlan { kernel, arrays, phases: 1, advice: None, host: None };
        let mut studied = Kernel { plan, wish, walk: None, alignments: BTreeMap::new() };

        // Even a lone array is followed, since another kernel may want to share its bytes.
        if !studied.plan.arrays.is_empty()
            && let Err(reason) = self.follow(&mut studied, &layout)
        {
            for usage in studied.plan.arrays.values_mut() {
                usage.stays.get_or_insert(reason);
            }
        }

        for placed in &layout.arrays {
            let Some(&array) = self.walker.arrays.get(placed.name.as_str()) else { continue };
            let walk = studied.walk.as_ref().filter(|_| studied.plan.arrays[&array].stays.is_none());
            let relied = walk.and_then(|walk| walk.flow.relied.get(&array)).copied().unwrap_or(MOST_ALIGNMENT);
            let within_array = placed.bytes.min(MOST_ALIGNMENT).next_power_of_two();
            studied.alignments.insert(array, 1 << (placed.offset | relied | within_array).trailing_zeros());
        }
        studied
    }

    /// Fills in what is known of each array. The error says why none of them can move.
    fn follow(&self, studied: &mut Kernel, layout: &Layout) -> Result<(), &'static str> {
        let Outline { calls, remarks, info, .. } = self.module;
        let KernelPlan { kernel, arrays, .. } = &mut studied.plan;
        let reached = calls.reachable(*kernel);
        match studied.wish {
            Wish::Nothing if arrays.len() > 1 => return Err("a kernel uses it that is not to be overlaid"),
            Wish::Stay(reason) => return Err(reason),
            _ => {}
        }
        if layout.has_fixed_addresses || reached.iter().any(|&function| remarks[function].reads_shared_size) {
            return Err("the kernel relies on where its shared memory lies, or on its size");
        }
        if remarks[*kernel].obstacle.is_some() {
            return Err("the kernel has a directive that regroom does not know");
        }

        let walk = self
            .walker
            .walk(*kernel, |function| !self.unfollowed.contains(&function))
            .ok_or("the kernel is too large with its callees written out")?;
        let calls_out = reached.iter().any(|&function| calls.nodes[function].calls_unknown);
        for (array, usage) in arrays.iter_mut() {
            let is_reached_from_outside = calls_out && (info.shared[*array].visible || self.in_visible.contains(array));
            usage.stays =
                walk.flow.lost.get(array).copied().or(is_reached_from_outside.then_some("another module may use it"));
        }

        if walk.flow.nodes.iter().any(|node| node.event == Event::Barrier) && self.may_wait_unseen(&walk.flow) {
            return Err("it calls a function that may wait at a barrier, and that is not followed");
        }
        describe(&mut studied.plan, &walk.flow, walk.phases.as_ref().map_err(|&reason| reason)?);
        studied.walk = Some(walk);
        Ok(())
    }

    /// Returns whether a thread may come to a barrier that is not in the flow.
    fn may_wait_unseen(&self, flow: &Flow) -> bool {
        let Outline { calls, info, remarks, .. } = self.module;
        let callees = flow.functions.iter().flat_map(|&function| &calls.nodes[function].callees);
        let unfollowed = callees.filter(|callee| self.unfollowed.contains(callee));
        let may_wait = |function: usize| {
            calls.nodes[function].calls_unknown
                || calls.nodes[function].claims.barriers > 0
                || info.functions[function].replaceable
                || remarks[function].obstacle.is_some()
        };
        flow.functions.iter().any(|&function| calls.nodes[function].calls_unknown)
            || calls.called_from(unfollowed.copied()).into_iter().any(may_wait)
    }

    fn movables<'k>(&self, kernels: impl Iterator<Item = (&'k KernelPlan, &'k [Phase])>) -> Vec<Movable> {
        let shared = &self.module.info.shared;
        let mut movables = BTreeMap::new();
        for (plan, phases) in kernels {
            for (&array, _) in plan.arrays.iter().filter(|(_, usage)| usage.stays.is_none()) {
                let (bytes, align) = (shared[array].bytes, self.alignments[array]);
                let conflicts = if self.exported.contains(&array) {
                    self.exported.iter().copied().collect()
                } else {
                    FixedBitSet::new()
                };
                let new = || Movable { array, bytes, align, kernels: BTreeSet::new(), conflicts };
                movables.entry(array).or_insert_with(new).kernels.insert(plan.kernel);
            }
            for phase in phases {
                for array in phase.live.ones() {
                    if let Some(movable) = movables.get_mut(&array) {
                        movable.conflicts.union_with(&phase.live);
                    }
                }
            }
        }
        movables.into_values().collect()
    }

    /// Takes the arrays that can host the kernel's slab out of `movables`, and puts them into one pool.
    fn take_hosts(&self, kernel: &Kernel, movables: &mut Vec<Movable>) -> Option<(Pool, Window)> {
        let index = kernel.plan.kernel;
        let is_its_own =
            |movable: &&Movable| movable.kernels.iter().eq([&index]) && !self.exported.contains(&movable.array);
        let candidates = movables.iter().filter(is_its_own).map(|movable| movable.array).collect();
        let (hosts, window) = hosting::find(&self.walker.code(index)?, kernel.phases(), candidates)?;
        let hosts: Vec<Movable> = movables.extract_if(.., |movable| hosts.contains(movable.array)).collect();
        Some((packing::pack_together(&hosts, SLAB_ALIGNMENT)?, window))
    }

    fn advice(&self, kernel: &Kernel) -> Option<Advice> {
        let movable = kernel.plan.arrays.iter().filter(|(_, usage)| usage.stays.is_none());
        let mut largest: Vec<usize> = movable.map(|(&array, _)| array).collect();
        largest.sort_by_key(|&array| std::cmp::Reverse(self.module.info.shared[array].bytes));
        if largest.len() < 2 {
            return None;
        }
        let saved = |phases: &[Phase]| packing::pack(&self.movables([(&kernel.plan, phases)].into_iter())).1;
        let today = saved(kernel.phases());
        advice::find(&kernel.walk.as_ref()?.flow, &largest, |phases| saved(phases).saturating_sub(today))
    }
}

/// Records for the report where each array is accessed, and in which phases it is live.
fn describe(plan: &mut KernelPlan, flow: &Flow, phases: &[Phase]) {
    for node in flow.order().into_iter().map(|index| &flow.nodes[index]) {
        for array in node.reads.iter().chain(&node.writes) {
            if let Some((usage, site)) = plan.arrays.get_mut(array).zip(node.site) {
                usage.accesses.get_or_insert((site, site)).1 = site;
            }
        }
    }

    let by_start: Vec<&[Phase]> = phases.chunk_by(|one, other| one.from == other.from).collect();
    plan.phases = by_start.len();
    for (number, phases) in by_start.into_iter().enumerate() {
        for array in phases.iter().flat_map(|phase| phase.live.ones()) {
            if let Some(usage) = plan.arrays.get_mut(&array) {
                usage.lifetime.get_or_insert((number, number)).1 = number;
            }
        }
    }
}
