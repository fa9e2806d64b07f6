//! Runs the search on each selected kernel of a module, and installs the winners.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::builder::{Context, KernelBuilder, Rewrite, SelectedKernel};
use super::call_tree::CallTree;
use super::install::Installer;
use super::outcome::{Figures, Outcome, Progress, Tried};
use super::rewritable::Rewritable;
use crate::Error;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::messages::DEBUG_BUILD;
use crate::pipeline::options::Options;
use crate::search::{self, Conclusion, Goal, Launch, Strategy, Trial};
use crate::shared::{Layout, SharedId, SharedTable};
use crate::symbols::ModuleInfo;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::Ptxas;

/// The tools and the rules, which all the kernels of a module have in common.
pub(in crate::pipeline) struct Demoter<'a> {
    pub options: &'a Options,
    pub ptxas: Option<&'a Ptxas>,
    pub gpu: Gpu,
    /// The goal of each kernel that has one, by the kernel's name.
    pub goals: BTreeMap<String, Goal>,
    pub strategy: Strategy,
    /// A kernel that cannot be handled gets a warning instead of ending the run.
    pub fail_open: bool,
    /// No kernel may come to need the host's opt-in to more than 48 KiB.
    pub no_opt_in: bool,
    pub progress: Progress<'a>,
}

/// What demotion did to a module.
#[derive(Default)]
pub(in crate::pipeline) struct Outcomes {
    pub by_kernel: BTreeMap<String, Outcome>,
    /// There is one for each kernel that failed open, and such a kernel has no outcome.
    pub warnings: Vec<String>,
}

impl Outcomes {
    /// Returns whether the module's PTX version has to be one that knows NVIDIA's pragma.
    pub fn has_pragma(&self) -> bool {
        self.by_kernel.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.pragma)
    }
}

/// The end of one kernel's search.
struct Searched<F> {
    tree: CallTree,
    outcome: Outcome,
    winner: Option<Winner<F>>,
}

/// What has to go into the module for the candidate that won.
struct Winner<F> {
    cap: u32,
    slab_bytes: u64,
    functions: Vec<Option<F>>,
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
        let results = self.search_all(module, decoded, table, &kernels);

        let mut installer = Installer::new(module, decoded);
        for (kernel, result) in kernels.into_iter().zip(results) {
            let Searched { tree, mut outcome, winner } = match result {
                Some(Ok(searched)) => searched,
                Some(Err(error)) => {
                    outcomes.warnings.push(self.give_up_on(&kernel.info.name, error)?);
                    continue;
                }
                None => continue,
            };
            if let Some(winner) = winner {
                let threads = kernel.info.block.map_or(0, |block| block.threads());
                outcome.copied_callees = installer.install(&tree, winner.functions, threads)?;
                kernel.record(table, winner.cap, winner.slab_bytes);
            }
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
            selected.push(SelectedKernel { index, info: kernel.clone(), goal, slab });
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
        Ok(format!("warning: `{kernel}` is left alone: {reason}"))
    }

    /// Searches each kernel on the unchanged module. Those after an error that ends the run may be skipped.
    fn search_all<M: Rewritable>(
        &self,
        module: &M,
        decoded: &Decoded,
        table: &SharedTable,
        kernels: &[SelectedKernel],
    ) -> Vec<Option<Result<Searched<M::Function>, Error>>> {
        // No kernel before a failed one is skipped, so the error is the earliest whichever thread fails sooner.
        let first_failed = AtomicUsize::new(usize::MAX);
        let search = |(position, kernel)| {
            if position > first_failed.load(Ordering::Relaxed) {
                return None;
            }
            let result = self.search(module, decoded, table, kernel);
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
    ) -> Result<Searched<M::Function>, Error> {
        let SelectedKernel { index, ref info, goal, .. } = *selected;
        let tree = CallTree::of(module.info(), decoded, index, |callee| module.obstacle(callee));
        let layout = Layout::new(table, &decoded.calls, index);
        let launch = Launch {
            block: info.block,
            dynamic_shared: info.dynamic_shared,
            uses_dynamic_shared: layout.uses_dynamic,
            claims: decoded.calls.claims(index),
            no_opt_in: self.no_opt_in,
            ..Launch::on(self.gpu)?
        };

        let Self { ptxas, progress, .. } = *self;
        let context = Context { module, table, decoded, kernel: selected, tree: &tree, ptxas, progress };
        let mut builder = KernelBuilder::new(context, launch);
        let measured = builder.measure_untouched()?;
        let (registers, static_shared) = match &measured {
            Some(measured) => (measured.registers, measured.static_shared),
            None => (tree.estimate_registers(module.info(), decoded)?, layout.static_bytes),
        };

        let caveats = tree.excluded.iter().map(|callee| format!("`{}` is left alone: {}", callee.name, callee.reason));
        let kernel = search::Kernel {
            name: &info.name,
            launch: builder.launch,
            measured,
            registers,
            static_shared,
            register_bound: info.bounds.registers,
            has_fixed_addresses: layout.has_fixed_addresses,
            uses_setmaxnreg: builder.reachable.iter().any(|&function| module.uses_setmaxnreg(function)),
            obstacle: module.obstacle(index),
            caveats: caveats.collect(),
        };
        let conclusion = search::run(&kernel, goal, self.strategy, &mut builder)?;
        let (mut outcome, winner) = split_conclusion(conclusion, &kernel, builder.untouched);
        self.add_notes_on_build(&mut outcome);
        Ok(Searched { tree, outcome, winner })
    }

    /// Adds what the user should know of the build that is emitted.
    fn add_notes_on_build(&self, outcome: &mut Outcome) {
        let Some(figures) = outcome.final_figures() else { return };
        let mut notes: Vec<_> = figures.measured.warnings.iter().map(|text| format!("ptxas warns: {text}")).collect();
        if figures.is_debug {
            notes.push(DEBUG_BUILD.into());
        }

        let has_pragma = outcome.chosen().is_some_and(|chosen| chosen.candidate.pragma);
        if has_pragma && self.options.ptxas_flags.is_empty() {
            notes.push("ptxas rejects the pragma under some flags, such as -c; --ptxas-flags gives it yours".into());
        }
        outcome.notes.extend(notes);
    }
}

/// Candidates are built without the copies of callees, so each kernel that has any is assembled once more.
pub(in crate::pipeline) fn confirm_copies(
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    outcomes: &Outcomes,
) -> Result<(), Error> {
    for outcome in outcomes.by_kernel.values().filter(|outcome| outcome.copied_callees) {
        let kernel = &outcome.kernel;
        if let Err(reason) = ptxas.assemble(assembly, gpu, Some(kernel))? {
            return Err(Error::refused(format!("ptxas rejects `{kernel}` with its copied callees: {reason}")));
        }
    }
    Ok(())
}

/// Separates what is reported, which covers every trial, from the code that is installed, which is the winner's.
fn split_conclusion<F>(
    conclusion: Conclusion<Rewrite<F>>,
    kernel: &search::Kernel<'_>,
    untouched: Option<Figures>,
) -> (Outcome, Option<Winner<F>>) {
    let mut tried = Vec::new();
    let mut winner = None;
    for (index, trial) in conclusion.trials.into_iter().enumerate() {
        let slab_bytes = trial.slab_bytes();
        let Trial { candidate, build } = trial;
        tried.push(Tried { candidate, summary: build.summary, measured: build.output.measured });
        if conclusion.winner == Some(index)
            && let Some(limits) = conclusion.limits
        {
            winner = Some(Winner { cap: limits.registers, slab_bytes, functions: build.output.functions });
        }
    }

    let outcome = Outcome {
        kernel: kernel.name.to_owned(),
        registers_before: kernel.registers,
        untouched,
        limits: conclusion.limits,
        tried,
        winner: conclusion.winner,
        notes: conclusion.notes,
        copied_callees: false,
    };
    (outcome, winner)
}
