//! Runs the search on each selected kernel of a module.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::builder::{Context, KernelBuilder};
use super::decision::{self, Decision, Winner};
use super::neighbours::Neighbours;
use super::outcome::{Outcome, Progress, PtxasAnswer};
use super::selected::{SelectedKernel, Undemoted};
use super::{arrays, pragma};
use crate::Error;
use crate::arrays::Arrays;
use crate::demote::Crossing;
use crate::diagnostic::Named;
use crate::diagnostic::{DEBUG_BUILD, Diagnostic, DiagnosticKind, Flag};
use crate::front::{CallTree, Function, Module, SIZE_REGISTERS};
use crate::request::Rewriting;
use crate::search::{self, DynamicUse, Goal, HostRoom, KnownLaunch, Launcher, Strategy};
use crate::shared::{Layout, SharedId};
use crate::toolchain::{Cache, Ptxas};

const BARE_ADDRESSES: &str =
    "it has shared addresses that may come from no variable, so new static shared memory could lie on top of its data";
const CHARGED_NEIGHBOUR: &str = "it reaches dynamic shared memory through a function that another kernel may call too, \
    and linking would charge that kernel for the same static bytes";

/// The tools and the rules, which all the kernels of a module have in common.
pub(in crate::rewrite) struct Demoter<'a> {
    original: Undemoted<'a>,
    /// Each kernel's slab, by the kernel's name.
    slabs: &'a BTreeMap<String, SharedId>,
    rewriting: &'a Rewriting,
    ptxas: Option<Ptxas>,
    /// The part of the cache that is for that ptxas. Without ptxas a search builds one candidate, as a cached one would.
    cache: Option<Cache>,
    neighbours: Neighbours,
    progress: Progress<'a>,
}

/// The searches of a module, in the order of its kernels. One that has failed open is not among them.
pub(in crate::rewrite) struct Searches(pub(super) Vec<(SelectedKernel, Searched)>);

impl Searches {
    pub fn has_hosted_slabs(&self) -> bool {
        self.0.iter().any(|(_, searched)| searched.is_hosted())
    }

    pub fn hosts_its_slab(&self, kernel: &str) -> bool {
        self.0.iter().any(|(selected, searched)| selected.info.name == kernel && searched.is_hosted())
    }
}

/// A kernel's launch, and the reasons why its slab cannot be static or cannot be dynamic.
struct Room {
    launch: KnownLaunch,
    against_static: Option<&'static str>,
    against_dynamic: Option<&'static str>,
}

/// The end of one kernel's search.
pub(super) struct Searched {
    pub tree: CallTree,
    pub outcome: Outcome,
    pub winner: Option<Winner>,
    pub warning: Option<Diagnostic>,
}

impl Searched {
    fn is_hosted(&self) -> bool {
        self.outcome.chosen().is_some_and(|chosen| chosen.candidate.is_hosted())
    }
}

impl<'a> Demoter<'a> {
    pub fn new(
        original: Undemoted<'a>,
        slabs: &'a BTreeMap<String, SharedId>,
        progress: Progress<'a>,
    ) -> Result<Self, Error> {
        let module = original.module;
        let request = &module.session().request;
        let ptxas = module.session().find_ptxas()?;
        let cache = request.rewriting.cache.as_ref().zip(ptxas.as_ref());
        let cache = cache.and_then(|(cache, ptxas)| ptxas.part_of(cache, module.gpu()));
        let is_relocatable = ptxas.as_ref().is_some_and(Ptxas::allows_outside_calls);
        let neighbours = Neighbours::of(module.info(), &original.decoded, original.table, is_relocatable);
        Ok(Self { original, slabs, rewriting: &request.rewriting, ptxas, cache, neighbours, progress })
    }

    /// Searches each kernel that has a goal, on the unchanged module. In `hosted`, slabs may lie in dead arrays.
    pub fn search(&self, hosted: Option<&Undemoted<'_>>, warnings: &mut Vec<Diagnostic>) -> Result<Searches, Error> {
        let kernels = self.selected_kernels(warnings)?;

        // No kernel before a failed one is skipped, so the error is the earliest whichever thread fails sooner.
        let first_failed = AtomicUsize::new(usize::MAX);
        let search = |(position, kernel)| {
            if position > first_failed.load(Ordering::Relaxed) {
                return None;
            }
            let result = self.search_kernel(kernel, hosted);
            if result.is_err() && !self.rewriting.fail_open {
                first_failed.fetch_min(position, Ordering::Relaxed);
            }
            Some(result)
        };
        // Most lines of the log do not name their kernel, so it can follow only one at a time.
        let results: Vec<_> = if log::max_level() >= log::Level::Debug {
            kernels.iter().enumerate().map(search).collect()
        } else {
            kernels.par_iter().enumerate().with_max_len(1).map(search).collect()
        };

        let mut searches = Vec::new();
        for (kernel, result) in kernels.into_iter().zip(results) {
            match result {
                Some(Ok(searched)) => searches.push((kernel, searched)),
                Some(Err(error)) => warnings.push(self.give_up_on(&kernel.info.name, error)?),
                None => {}
            }
        }
        Ok(Searches(searches))
    }

    /// Returns each kernel that has a goal, and that ptxas accepts only without its own pragma, as it then is.
    pub fn without_refused_pragmas(&self, warnings: &mut Vec<Diagnostic>) -> Result<Vec<(usize, Function)>, Error> {
        let mut mended = Vec::new();
        let Some(ptxas) = &self.ptxas else { return Ok(mended) };
        for kernel in self.selected_kernels(&mut Vec::new())? {
            if let Some((function, reason)) = pragma::if_refused(&self.original, &kernel, ptxas)? {
                let remark = format!("has lost its pragma `enable_smem_spilling`, which ptxas refuses: {reason}");
                warnings.push(Diagnostic::new(DiagnosticKind::Remark, remark).about(&kernel.info.name));
                mended.push((kernel.index, function));
            }
        }
        Ok(mended)
    }

    /// Builds the winners of `searches` again for this module, whose pools have other names and may be packed otherwise.
    pub fn carry_over(&self, Searches(searches): Searches, warnings: &mut Vec<Diagnostic>) -> Result<Searches, Error> {
        let mut carried = Vec::new();
        for (kernel, mut searched) in searches {
            match self.build_again(&kernel, &mut searched) {
                Ok(()) => carried.push((kernel, searched)),
                Err(error) => warnings.push(self.give_up_on(&kernel.info.name, error)?),
            }
        }
        Ok(Searches(carried))
    }

    fn selected_kernels(&self, warnings: &mut Vec<Diagnostic>) -> Result<Vec<SelectedKernel>, Error> {
        let Undemoted { module, ref decoded, .. } = self.original;
        if let Some(function) = &module.session().options().function
            && self.rewriting.goal.is_some()
            && module.kernels().values().all(|kernel| kernel.goal.is_none())
            && !self.rewriting.fail_open
        {
            return Err(Error::input(format!("`{function}` is not a kernel; name the kernel that calls it")));
        }
        if self.ptxas.is_none() && self.rewriting.strategy == Strategy::Pragma {
            let flag = Flag("strategy");
            return Err(Error::tool(format!("{flag} pragma needs ptxas, which refuses the pragma for many kernels")));
        }

        let mut selected = Vec::new();
        for (index, kernel) in decoded.kernels(module.info()) {
            let (name, request) = (&kernel.name, &module.kernels()[&kernel.name]);
            let Some(goal) = request.goal else { continue };
            if let Some(conflict) = &request.conflict {
                warnings.push(conflict.clone().leaving_alone(name));
                continue;
            }
            let Some(&slab) = self.slabs.get(name) else {
                let error = Error::refused("it cannot be demoted, since it has no name in the IR").about(name);
                warnings.push(self.give_up_on(name, error)?);
                continue;
            };
            match request.known_launch(kernel, module.gpu()) {
                Ok(launch) => selected.push(SelectedKernel { index, info: kernel.clone(), goal, launch, slab }),
                Err(error) => warnings.push(self.give_up_on(name, error)?),
            }
        }
        Ok(selected)
    }

    /// Returns the warning that stands for `error` when failing open, and otherwise the error.
    fn give_up_on(&self, kernel: &str, error: Error) -> Result<Diagnostic, Error> {
        if self.rewriting.fail_open { Ok(error.leaving_alone(kernel)) } else { Err(error) }
    }

    fn builder<'b>(
        &'b self,
        kernel: &'b SelectedKernel,
        tree: &'b CallTree,
        arrays: &'b Arrays<'b>,
        hosted: Option<&'b Undemoted<'b>>,
        launch: KnownLaunch,
    ) -> Result<KernelBuilder<'b>, Error> {
        let original = &self.original;
        let mut crossing = Crossing::Nothing;
        for &member in &tree.members {
            crossing = crossing.max(Crossing::of(&original.decoded.functions[member])?);
        }
        let (ptxas, progress) = (self.ptxas.as_ref(), self.progress);
        Ok(KernelBuilder::new(Context { original, hosted, kernel, tree, arrays, ptxas, progress, crossing }, launch))
    }

    /// Measures the winner in this module, or else the untouched kernel. A winner must come out no worse than it was.
    fn build_again(&self, kernel: &SelectedKernel, searched: &mut Searched) -> Result<(), Error> {
        let Searched { tree, outcome, winner, .. } = searched;
        let layout = Layout::new(self.original.table, &self.original.decoded.calls, kernel.index);
        let arrays = self.arrays_of(kernel, tree)?;
        let mut builder = self.builder(kernel, tree, &arrays, None, self.room(kernel, &layout).launch)?;
        let Some((winner, chosen)) = winner.as_mut().zip(outcome.winner.map(|index| &mut outcome.tried[index])) else {
            builder.measure_untouched(self.cache.as_ref())?;
            outcome.untouched = builder.untouched;
            return Ok(());
        };

        builder.remember(winner.ptx.clone().zip(chosen.measured.clone()));
        let (summary, build) = builder.build_one(chosen.candidate, &winner.limits)?;
        let is_as_good = match (&build.measured, chosen.figures()) {
            (Some(PtxasAnswer::Figures(now)), Some(before)) => now.is_as_good_as(before) && summary == chosen.summary,
            _ => false,
        };
        if !is_as_good {
            let reason =
                "its build does not hold once another kernel keeps a slab in its arrays; overlay only one of them";
            return Err(Error::refused(reason).about(&kernel.info.name));
        }
        (winner.functions, chosen.measured) = (build.functions, build.measured);
        Ok(())
    }

    /// Describes one kernel to the search, and lets it choose.
    fn search_kernel(&self, selected: &SelectedKernel, hosted: Option<&Undemoted<'_>>) -> Result<Searched, Error> {
        let Undemoted { module, ref decoded, table } = self.original;
        let SelectedKernel { index, ref info, goal, .. } = *selected;
        let has_larger_blocks = selected.launch.has_larger_blocks();
        let tree = CallTree::of(module.info(), decoded, index, |callee| match has_larger_blocks {
            true => Some("blocks that are larger than the usual one call it too".into()),
            false => module.obstacle(decoded, callee),
        });
        let layout = Layout::new(table, &decoded.calls, index);
        let Room { launch, against_static, against_dynamic } = self.room(selected, &layout);

        let found = self.arrays_of(selected, &tree)?;
        let mut builder = self.builder(selected, &tree, &found, hosted, launch)?;
        let measured = builder.measure_untouched(self.cache.as_ref())?;
        let (registers, static_shared) = match &measured {
            Some(measured) => (measured.registers, measured.static_shared),
            None => (tree.estimate_registers(module.info(), decoded)?, layout.static_bytes),
        };
        let host = hosted.and_then(|hosted| {
            let bytes = hosted.table.hosts.get(&info.name)?.bytes;
            let with_pool = Layout::new(hosted.table, &hosted.decoded.calls, index).static_bytes;
            Some(HostRoom { bytes, static_shared: (static_shared + with_pool).saturating_sub(layout.static_bytes) })
        });

        // Without a stack frame, ptxas has turned every array into registers.
        let has_frame =
            measured.as_ref().is_some_and(|measured| measured.stack > 0) || matches!(goal, Goal::Exactly { .. });
        let arrays = if has_frame { arrays::described(&found, module, &tree) } else { Vec::new() };

        let caveats =
            tree.excluded.iter().map(|callee| format!("{} is left alone: {}", Named(&callee.name), callee.reason));
        let caveats = caveats.chain(against_dynamic.map(|reason| format!("its slab is static, because {reason}")));
        let kernel = search::Kernel {
            name: &info.name,
            launch: builder.launch,
            measured,
            registers,
            static_shared,
            register_bound: info.bounds.registers,
            against_static,
            rounding_needs_ptxas: builder.crossing() != Crossing::Nothing,
            host,
            arrays,
            may_wait_for_grid: builder.may_wait_for_grid,
            obstacle: module.obstacle(decoded, index).or_else(|| self.obstacle_of_linking(&builder.reachable)),
            caveats: caveats.collect(),
        };
        let decision = decision::reach(&kernel, goal, self.rewriting.strategy, &mut builder);
        let mut warning = None;
        if let Some(crash) = builder.crash.get() {
            let fault = format!("ptxas crashed on a candidate ({crash})");
            // Where the search has failed too, the crash is the likely cause.
            if !self.rewriting.fail_open || decision.is_err() {
                return Err(Error::tool(fault).about(&info.name));
            }
            warning = Some(Diagnostic::warning(format!("{fault}; the search went on without it")).about(&info.name));
        }
        let Decision { mut outcome, winner } = decision?;
        self.add_notes_on_build(&mut outcome);
        if let Some(blocks) = winner.as_ref().and_then(|winner| selected.fewer_blocks_for(winner.limits.registers)) {
            outcome.notes.push(format!("its bounds now ask for {blocks} blocks per SM, which are as many as fit"));
        }
        Ok(Searched { tree, outcome, winner, warning })
    }

    fn arrays_of(&self, kernel: &SelectedKernel, tree: &CallTree) -> Result<Arrays<'_>, Error> {
        match kernel.goal.may_move_arrays() {
            true => arrays::of_tree(self.original.module, &self.original.decoded, tree),
            false => Arrays::of(&[]),
        }
    }

    /// Adds to the kernel's launch what its code and its neighbours show, and finds where a slab may not go.
    fn room(&self, kernel: &SelectedKernel, layout: &Layout) -> Room {
        let Self { original, neighbours, rewriting, .. } = self;
        let decoded = &original.decoded;
        // A build that was measured must come out the same under any flags, and in the drop-ins.
        let is_tuned = matches!(kernel.goal, Goal::Exactly { .. });
        // Only a drop-in sees whether a program's PTX goes to nvlink.
        let may_be_linked =
            self.is_relocatable() || is_tuned || (rewriting.launcher == Launcher::Program && !rewriting.is_in_build);
        let charged =
            (may_be_linked && neighbours.would_be_charged(&decoded.calls, kernel.index)).then_some(CHARGED_NEIGHBOUR);
        let lacks_second_body =
            kernel.launch.has_larger_blocks().then(|| against_second_body(original, kernel.index)).flatten();

        let against_static = if layout.has_fixed_addresses {
            Some(BARE_ADDRESSES)
        } else if reads_any(original, &decoded.calls.reachable(kernel.index), &SIZE_REGISTERS[1..]) {
            Some("it asks for the size of its shared memory, which a slab would change")
        } else {
            charged.or(lacks_second_body)
        };
        let mut against_dynamic = None;
        if rewriting.dynamic_slab {
            against_dynamic = against_dynamic_slab(original, kernel.index)
                .or(lacks_second_body)
                .or(charged.and(Some("linking may move its dynamic shared memory")));
        }

        let dynamic_use = if layout.uses_dynamic {
            DynamicUse::Own
        } else if neighbours.has_dynamic_instance(&kernel.info.name) {
            DynamicUse::OtherInstance
        } else {
            DynamicUse::None
        };
        let launch = KnownLaunch {
            launcher: rewriting.launcher,
            dynamic_use,
            claims: decoded.calls.claims(kernel.index),
            has_dynamic_slab: rewriting.dynamic_slab && against_dynamic.is_none() && !is_tuned,
            ..kernel.launch
        };
        Room { launch, against_static, against_dynamic }
    }

    fn is_relocatable(&self) -> bool {
        self.ptxas.as_ref().is_some_and(Ptxas::allows_outside_calls)
    }

    /// A callee in another module may need more registers than the cap, which fails the link, or so much shared memory
    /// that the slab calls for the opt-in. Only the link would show either, and by then it is too late to fail open.
    fn obstacle_of_linking(&self, reachable: &BTreeSet<usize>) -> Option<String> {
        let (info, decoded) = (self.original.module.info(), &self.original.decoded);
        let leaves_module = |&function: &usize| {
            let node = &decoded.calls.nodes[function];
            let names_outsider = node.undefined_callees.iter().any(|callee| info.undefined.contains(callee));
            names_outsider || (node.calls_unknown && self.is_relocatable())
        };
        if reachable.iter().any(leaves_module) {
            return Some("it may call code of another module, whose registers and shared memory are not known".into());
        }
        None
    }

    /// Adds what the user should know of the build that is emitted.
    fn add_notes_on_build(&self, outcome: &mut Outcome) {
        let Some(figures) = outcome.final_figures() else { return };
        let mut notes: Vec<_> = figures.measured.warnings.iter().map(|text| format!("ptxas warns: {text}")).collect();
        if figures.is_debug {
            notes.push(DEBUG_BUILD.into());
        }

        if let Some(chosen) = outcome.chosen() {
            let has_flags =
                self.rewriting.is_in_build || !self.original.module.session().options().ptxas_flags.is_empty();
            if chosen.candidate.has_pragma() && !has_flags {
                let flag = Flag("ptxas-flags");
                notes.push(format!("ptxas rejects the pragma under some flags, such as -c; {flag} gives it yours"));
            }
            if chosen.candidate.is_hosted() && chosen.summary.is_some_and(|plan| plan.slab_bytes > 0) {
                notes.push("the slab lies in shared arrays that are dead while it is used".into());
            }
        }
        outcome.notes.extend(notes);
    }
}

/// Returns whether a goal may move an array or take a pragma out, given what plain llc makes of the module.
pub(in crate::rewrite) fn needs_assembly(module: &dyn Module) -> Result<bool, Error> {
    let Ok(decoded) = module.decode() else { return Ok(false) };
    for (index, kernel) in decoded.kernels(module.info()) {
        let goal = module.kernels()[&kernel.name].goal.filter(|_| module.obstacle(&decoded, index).is_none());
        if goal.is_some() && module.ptx_function(index).and_then(pragma::without_pragma).is_some() {
            return Ok(true);
        }
        if !goal.is_some_and(Goal::may_move_arrays) {
            continue;
        }
        let tree = CallTree::of(module.info(), &decoded, index, |callee| module.obstacle(&decoded, callee));
        if !arrays::of_tree(module, &decoded, &tree)?.all.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn reads_any(original: &Undemoted<'_>, functions: &BTreeSet<usize>, registers: &[&str]) -> bool {
    functions.iter().any(|&function| registers.iter().any(|register| original.module.reads_size(function, register)))
}

/// Returns why the kernel might take a slab behind its dynamic shared memory for a part of its own.
fn against_dynamic_slab(original: &Undemoted<'_>, kernel: usize) -> Option<&'static str> {
    let decoded = &original.decoded;
    let reachable = decoded.calls.reachable(kernel);
    if reads_any(original, &reachable, &SIZE_REGISTERS) {
        Some("it asks for the size of its shared memory")
    } else if reachable.iter().any(|&function| decoded.calls.nodes[function].calls_unknown) {
        Some("it calls code of another module, which may ask for the size of its shared memory")
    } else if decoded.calls.nodes[kernel].has_shared_parameter {
        Some("the driver lays out its `local` arguments")
    } else {
        None
    }
}

/// Returns why the kernel cannot have a body for larger blocks, and so cannot have a slab for its usual one.
fn against_second_body(original: &Undemoted<'_>, kernel: usize) -> Option<&'static str> {
    let calls = &original.decoded.calls;
    let has_no_bound = |&function: &usize| calls.nodes[function].is_recursive || calls.nodes[function].address_taken;
    if calls.reachable(kernel).iter().any(has_no_bound) {
        Some("its stack has no bound, and a second body for larger blocks would leave less of it; state its `block`")
    } else if !original.module.function(kernel).allows_second_body() {
        Some(
            "it declares a variable in a scope, which a second body for larger blocks would not share; state its `block`",
        )
    } else {
        None
    }
}
