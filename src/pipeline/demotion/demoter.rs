//! Runs the search on each selected kernel of a module, and installs the winners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::builder::{Context, KernelBuilder, SelectedKernel};
use super::call_tree::CallTree;
use super::decision::{self, Decision, Winner};
use super::install::Installer;
use super::neighbours::Neighbours;
use super::outcome::{Outcome, Progress};
use super::rewritable::{Rewritable, SIZE_REGISTERS};
use crate::Error;
use crate::demote::Crossing;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::messages::{DEBUG_BUILD, left_alone_warning};
use crate::pipeline::session::Session;
use crate::search::{self, DynamicUse, Goal, KnownLaunch, Launcher, Strategy};
use crate::shared::{Layout, SharedId, SharedTable};
use crate::symbols::{ModuleInfo, terse_name};
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Cache, Ptxas};

const BARE_ADDRESSES: &str =
    "it has shared addresses that may come from no variable, so new static shared memory could lie on top of its data";
const CHARGED_NEIGHBOUR: &str = "it reaches dynamic shared memory through a function that another kernel may call too, \
    and linking would charge that kernel for the same static bytes";

/// The tools and the rules, which all the kernels of a module have in common.
pub(in crate::pipeline) struct Demoter<'a> {
    pub session: &'a Session<'a>,
    pub ptxas: Option<&'a Ptxas>,
    pub gpu: Gpu,
    /// The goal of each kernel that has one, by the kernel's name.
    pub goals: BTreeMap<String, Goal>,
    pub strategy: Strategy,
    /// A kernel that cannot be handled gets a warning instead of ending the run.
    pub fail_open: bool,
    pub launcher: Launcher,
    /// ptxas is run with the very flags of the user's build.
    pub is_in_build: bool,
    /// Slabs go behind the dynamic shared memory, in the kernels that allow it.
    pub dynamic_slab: bool,
    /// A build that spills loses to any that does not.
    pub is_simulated: bool,
    pub cache: Option<&'a Cache>,
    pub progress: Progress<'a>,
}

/// What demotion did to a module.
#[derive(Default)]
pub(in crate::pipeline) struct Outcomes {
    pub by_kernel: BTreeMap<String, Outcome>,
    /// Among them is one for each kernel that failed open. Such a kernel has no outcome.
    pub warnings: Vec<String>,
}

impl Outcomes {
    /// Returns whether the module's PTX version has to be one that knows NVIDIA's pragma.
    pub fn has_pragma(&self) -> bool {
        self.by_kernel.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.pragma)
    }
}

/// A kernel's launch, and the reasons why its slab cannot be static or cannot be dynamic.
struct Room {
    launch: KnownLaunch,
    against_static: Option<&'static str>,
    against_dynamic: Option<&'static str>,
}

/// The end of one kernel's search.
struct Searched<F> {
    tree: CallTree,
    outcome: Outcome,
    winner: Option<Winner<F>>,
    warning: Option<String>,
}

impl Demoter<'_> {
    /// Demotes the kernels that have a goal. `slabs` has an array for each, by the kernel's name.
    ///
    /// Their functions are replaced in `module`, and their caps, blocks and slabs are recorded in `table`. Afterwards
    /// `decoded` is out of date.
    pub fn run<M: Rewritable>(
        &self,
        module: &mut M,
        decoded: &Decoded,
        table: &mut SharedTable,
        slabs: &BTreeMap<String, SharedId>,
    ) -> Result<Outcomes, Error> {
        let mut outcomes = Outcomes::default();
        let kernels = self.selected_kernels(module.info(), decoded, slabs, &mut outcomes.warnings)?;
        let neighbours = Neighbours::of(module.info(), decoded, table, self.is_relocatable());
        let results = self.search_all(module, decoded, table, &kernels, &neighbours);

        let mut installer = Installer::new(module, decoded);
        for (kernel, result) in kernels.into_iter().zip(results) {
            let Searched { tree, mut outcome, winner, warning } = match result {
                Some(Ok(searched)) => searched,
                Some(Err(error)) => {
                    outcomes.warnings.push(self.give_up_on(&kernel.info.name, error)?);
                    continue;
                }
                None => continue,
            };
            outcomes.warnings.extend(warning);
            if let Some(winner) = winner {
                let threads = kernel.info.block.map_or(0, |block| block.threads());
                outcome.copies = installer.install(&tree, winner.functions, threads)?;
                kernel.record(table, &winner.limits, winner.slab_bytes);
            }
            let name = terse_name(&kernel.info.name).unwrap_or_else(|| kernel.info.name.clone());
            outcomes.warnings.extend(outcome.warnings.iter().map(|warning| format!("warning: `{name}` {warning}")));
            outcomes.by_kernel.insert(kernel.info.name, outcome);
        }
        installer.finish()?;
        Ok(outcomes)
    }

    fn selected_kernels(
        &self,
        info: &ModuleInfo,
        decoded: &Decoded,
        slabs: &BTreeMap<String, SharedId>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<SelectedKernel>, Error> {
        if self.ptxas.is_none() && self.strategy == Strategy::Pragma {
            return Err(Error::tool("--strategy pragma needs ptxas, which refuses the pragma for many kernels"));
        }

        let mut selected = Vec::new();
        for (index, kernel) in decoded.kernels(info) {
            let name = &kernel.name;
            let Some(&goal) = self.goals.get(name) else { continue };
            let Some(&slab) = slabs.get(name) else {
                let error = Error::refused(format!("`{name}` cannot be demoted: it has no name in the IR"));
                warnings.push(self.give_up_on(name, error)?);
                continue;
            };
            match self.session.known_launch(kernel, self.gpu) {
                Ok(launch) => selected.push(SelectedKernel { index, info: kernel.clone(), goal, launch, slab }),
                Err(error) => warnings.push(self.give_up_on(name, error)?),
            }
        }
        Ok(selected)
    }

    /// Returns the warning that stands for `error` when failing open, and otherwise the error.
    fn give_up_on(&self, kernel: &str, error: Error) -> Result<String, Error> {
        if !self.fail_open {
            return Err(error);
        }
        let message = error.to_string();
        let reason = message.strip_prefix(&format!("`{kernel}`: ")).unwrap_or(&message);
        Ok(left_alone_warning(kernel, reason))
    }

    /// Searches each kernel on the unchanged module. Those after an error that ends the run may be skipped.
    fn search_all<M: Rewritable>(
        &self,
        module: &M,
        decoded: &Decoded,
        table: &SharedTable,
        kernels: &[SelectedKernel],
        neighbours: &Neighbours,
    ) -> Vec<Option<Result<Searched<M::Function>, Error>>> {
        // Without ptxas a search builds one candidate, as a decision from the cache would too.
        let cache = self.cache.zip(self.ptxas).and_then(|(cache, ptxas)| ptxas.part_of(cache, self.gpu));

        // No kernel before a failed one is skipped, so the error is the earliest whichever thread fails sooner.
        let first_failed = AtomicUsize::new(usize::MAX);
        let search = |(position, kernel)| {
            if position > first_failed.load(Ordering::Relaxed) {
                return None;
            }
            let result = self.search(module, decoded, table, kernel, neighbours, cache.as_ref());
            if result.is_err() && !self.fail_open {
                first_failed.fetch_min(position, Ordering::Relaxed);
            }
            Some(result)
        };

        // Most lines of the log do not name their kernel, so it can follow only one at a time.
        if log::max_level() >= log::Level::Debug {
            return kernels.iter().enumerate().map(search).collect();
        }
        kernels.par_iter().enumerate().with_max_len(1).map(search).collect()
    }

    /// Describes one kernel to the search, and lets it choose.
    fn search<M: Rewritable>(
        &self,
        module: &M,
        decoded: &Decoded,
        table: &SharedTable,
        selected: &SelectedKernel,
        neighbours: &Neighbours,
        cache: Option<&Cache>,
    ) -> Result<Searched<M::Function>, Error> {
        let SelectedKernel { index, ref info, goal, .. } = *selected;
        let tree = CallTree::of(module.info(), decoded, index, |callee| module.obstacle(callee));
        let layout = Layout::new(table, &decoded.calls, index);
        let Room { launch, against_static, against_dynamic } =
            self.room(module, decoded, selected, &layout, neighbours);
        let mut crossing = Crossing::Nothing;
        for &member in &tree.members {
            crossing = crossing.max(Crossing::of(&decoded.functions[member])?);
        }

        let Self { ptxas, progress, is_simulated, .. } = *self;
        let context =
            Context { module, table, decoded, kernel: selected, tree: &tree, ptxas, progress, is_simulated, crossing };
        let mut builder = KernelBuilder::new(context, launch);
        let measured = builder.measure_untouched(cache)?;
        let (registers, static_shared) = match &measured {
            Some(measured) => (measured.registers, measured.static_shared),
            None => (tree.estimate_registers(module.info(), decoded)?, layout.static_bytes),
        };

        let caveats = tree.excluded.iter().map(|callee| format!("`{}` is left alone: {}", callee.name, callee.reason));
        let caveats = caveats.chain(against_dynamic.map(|reason| format!("its slab is static, because {reason}")));
        let kernel = search::Kernel {
            name: &info.name,
            launch: builder.launch,
            measured,
            registers,
            static_shared,
            register_bound: info.bounds.registers,
            against_static,
            uses_setmaxnreg: builder.reachable.iter().any(|&function| module.uses_setmaxnreg(function)),
            rounding_needs_ptxas: crossing != Crossing::Nothing,
            host_bytes: builder.host().map(|host| host.bytes),
            obstacle: module
                .obstacle(index)
                .or_else(|| self.obstacle_of_linking(module.info(), decoded, &builder.reachable)),
            caveats: caveats.collect(),
        };
        let decision = decision::reach(&kernel, goal, self.strategy, &mut builder);
        let mut warning = None;
        if let Some(crash) = builder.crash.get() {
            let fault = format!("`{}`: ptxas crashed on a candidate ({crash})", info.name);
            // Where the search has failed too, the crash is the likely cause.
            if !self.fail_open || decision.is_err() {
                return Err(Error::tool(fault));
            }
            warning = Some(format!("warning: {fault}; the search went on without it"));
        }
        let Decision { mut outcome, winner } = decision?;
        self.add_notes_on_build(&mut outcome);
        if builder.host().is_some()
            && outcome.chosen().and_then(|chosen| chosen.summary).is_some_and(|plan| plan.slab_bytes > 0)
        {
            outcome.notes.push("the slab lies in shared arrays that are dead while it is used".into());
        }
        Ok(Searched { tree, outcome, winner, warning })
    }

    /// Adds to the kernel's launch what its code and its neighbours show, and finds where a slab may not go.
    fn room(
        &self,
        module: &impl Rewritable,
        decoded: &Decoded,
        kernel: &SelectedKernel,
        layout: &Layout,
        neighbours: &Neighbours,
    ) -> Room {
        // A build that was measured must come out the same under any flags, and in the drop-ins.
        let is_tuned = matches!(kernel.goal, Goal::Exactly { .. });
        // Only a drop-in sees whether a program's PTX goes to nvlink.
        let may_be_linked =
            self.is_relocatable() || is_tuned || (self.launcher == Launcher::Program && !self.is_in_build);
        let charged =
            (may_be_linked && neighbours.would_be_charged(&decoded.calls, kernel.index)).then_some(CHARGED_NEIGHBOUR);

        let against_static = if layout.has_fixed_addresses {
            Some(BARE_ADDRESSES)
        } else if reads_any(module, &decoded.calls.reachable(kernel.index), &SIZE_REGISTERS[1..]) {
            Some("it asks for the size of its shared memory, which a slab would change")
        } else {
            charged
        };
        let mut against_dynamic = None;
        if self.dynamic_slab {
            against_dynamic = against_dynamic_slab(module, decoded, kernel.index)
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
            launcher: self.launcher,
            dynamic_use,
            claims: decoded.calls.claims(kernel.index),
            has_dynamic_slab: self.dynamic_slab && against_dynamic.is_none() && !is_tuned,
            ..kernel.launch
        };
        Room { launch, against_static, against_dynamic }
    }

    fn is_relocatable(&self) -> bool {
        self.ptxas.is_some_and(Ptxas::allows_outside_calls)
    }

    /// A callee in another module may need more registers than the cap, which fails the link, or so much shared memory
    /// that the slab calls for the opt-in. Only the link would show either, and by then it is too late to fail open.
    fn obstacle_of_linking(&self, info: &ModuleInfo, decoded: &Decoded, reachable: &BTreeSet<usize>) -> Option<String> {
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

        let has_pragma = outcome.chosen().is_some_and(|chosen| chosen.candidate.pragma);
        if has_pragma && self.session.options.ptxas_flags.is_empty() {
            notes.push("ptxas rejects the pragma under some flags, such as -c; --ptxas-flags gives it yours".into());
        }
        outcome.notes.extend(notes);
    }
}

fn reads_any(module: &impl Rewritable, functions: &BTreeSet<usize>, registers: &[&str]) -> bool {
    functions.iter().any(|&function| registers.iter().any(|register| module.reads_size(function, register)))
}

/// Returns why the kernel might take a slab behind its dynamic shared memory for a part of its own.
fn against_dynamic_slab(module: &impl Rewritable, decoded: &Decoded, kernel: usize) -> Option<&'static str> {
    let reachable = decoded.calls.reachable(kernel);
    if reads_any(module, &reachable, &SIZE_REGISTERS) {
        Some("it asks for the size of its shared memory")
    } else if reachable.iter().any(|&function| decoded.calls.nodes[function].calls_unknown) {
        Some("it calls code of another module, which may ask for the size of its shared memory")
    } else if decoded.calls.nodes[kernel].has_shared_parameter {
        Some("the driver lays out its `local` arguments")
    } else {
        None
    }
}

/// Candidates are built without the copies of callees, so the kernels that have any are assembled once more.
pub(in crate::pipeline) fn confirm_copies(
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    outcomes: &Outcomes,
    cache: Option<&Cache>,
) -> Result<(), Error> {
    /// This is well under the system's limit on one argument.
    const LONGEST_LIST: usize = 100_000;

    let with_copies = outcomes.by_kernel.values().filter(|outcome| !outcome.copies.is_empty());
    let kernels: Vec<&str> = with_copies.map(|outcome| outcome.kernel.as_str()).collect();
    if kernels.is_empty() {
        return Ok(());
    }
    let list = kernels.join(",");
    let cache = cache.and_then(|cache| ptxas.part_of(cache, gpu)).map(|cache| cache.within(&["copies", assembly]));
    if cache.as_ref().is_some_and(|cache| cache.load::<()>(&list).is_some()) {
        return Ok(());
    }

    // Each run reads the whole module, so the kernels get one each only to find which is at fault.
    let only = if list.len() <= LONGEST_LIST { Some(list.as_str()) } else { None };
    if ptxas.assemble(assembly, gpu, only)?.is_err() {
        for kernel in kernels {
            if let Err(reason) = ptxas.assemble(assembly, gpu, Some(kernel))? {
                return Err(Error::refused(format!("ptxas rejects `{kernel}` with its copied callees: {reason}")));
            }
        }
    }
    if let Some(cache) = cache {
        cache.store(&list, &());
    }
    Ok(())
}
