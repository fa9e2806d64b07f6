//! Runs the search on each selected kernel of a module, and installs the winners.

use std::collections::BTreeMap;

use super::builder::{Context, MirBuilder, Rewrite, SelectedKernel};
use super::call_tree::CallTree;
use super::install::install;
use super::outcome::{Figures, Outcome, Progress, Tried};
use crate::mir::Function;
use crate::pipeline::machine::Machine;
use crate::pipeline::messages::DEBUG_BUILD;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::search::{self, Conclusion, Goal, Launch, Strategy, Trial};
use crate::shared::{Layout, SharedId, SharedTable};
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::Ptxas;
use crate::{Error, ptx};

/// The goal and the tools, which all the kernels of a module have in common.
pub(in crate::pipeline) struct Demoter<'a> {
    pub session: &'a Session<'a>,
    pub resumer: &'a Resumer<'a>,
    pub ptxas: Option<&'a Ptxas>,
    pub gpu: Gpu,
    /// The command line's goal. Without one, each kernel's comes from the settings.
    pub goal: Option<Goal>,
    pub strategy: Strategy,
    /// The module's assembly before any pass.
    pub assembly: String,
    /// Whether passes and sizes have left `assembly` up to date.
    pub assembly_is_current: bool,
    pub progress: Progress<'a>,
}

/// What has to go into the module for the candidate that won.
struct Winner {
    cap: u32,
    slab_bytes: u64,
    functions: Vec<Option<Function>>,
}

impl Demoter<'_> {
    /// Demotes the kernels that `slabs` has an array for. Both maps go by the kernel's name.
    pub fn run(
        &self,
        machine: &mut Machine,
        table: &mut SharedTable,
        slabs: &BTreeMap<String, SharedId>,
    ) -> Result<BTreeMap<String, Outcome>, Error> {
        self.check_request(machine, slabs)?;
        for function in &mut machine.module.functions {
            function.clear_last_use_marks();
            function.reset_origins();
        }

        // Most modules have no `setmaxnreg`, and then no kernel needs to be searched for one.
        let module_has_setmaxnreg = self.assembly.contains("setmaxnreg");
        let mut decoded = machine.decode()?;
        let mut outcomes = BTreeMap::new();
        for kernel in selected_kernels(machine, slabs) {
            let Some(goal) = self.session.goal_of(self.goal, &kernel.info.name) else { continue };
            let tree = CallTree::of(machine, &decoded.calls, kernel.index);
            let context = Context {
                machine,
                table,
                decoded: &decoded,
                kernel: &kernel,
                tree: &tree,
                resumer: self.resumer,
                ptxas: self.ptxas,
                progress: self.progress,
            };
            let (mut outcome, winner) = self.search(context, goal, module_has_setmaxnreg)?;
            self.add_notes_on_build(&mut outcome);

            if let Some(winner) = winner {
                let threads = kernel.info.block.map_or(0, |block| block.threads());
                outcome.copied_callees = install(machine, &decoded.calls, &tree, winner.functions, threads)?;
                kernel.record(table, winner.cap, winner.slab_bytes);
            }
            // Without copies, only functions that no other kernel reaches have changed, so the old model still serves.
            if outcome.copied_callees {
                decoded = machine.decode()?;
            }
            outcomes.insert(kernel.info.name, outcome);
        }
        Ok(outcomes)
    }

    fn check_request(&self, machine: &Machine, slabs: &BTreeMap<String, SharedId>) -> Result<(), Error> {
        if let Some(function) = &self.session.options.function
            && self.goal.is_some()
            && slabs.is_empty()
        {
            return Err(Error::input(format!("`{function}` is not a kernel; name the kernel that calls it")));
        }
        if self.ptxas.is_none() && self.strategy == Strategy::Pragma {
            return Err(Error::tool("--strategy pragma needs ptxas, which refuses the pragma for many kernels"));
        }
        for kernel in machine.info.kernels() {
            if self.session.goal_of(self.goal, &kernel.name).is_some() && !slabs.contains_key(&kernel.name) {
                return Err(Error::refused(format!("`{}` cannot be demoted: it has no name in the IR", kernel.name)));
            }
        }
        Ok(())
    }

    /// Describes one kernel to the search, and lets it choose. The module is not changed yet.
    fn search(
        &self,
        context: Context<'_>,
        goal: Goal,
        module_has_setmaxnreg: bool,
    ) -> Result<(Outcome, Option<Winner>), Error> {
        let Context { machine, table, decoded, kernel: SelectedKernel { index, info, .. }, tree, .. } = context;
        let calls = &decoded.calls;
        let layout = Layout::new(table, calls, *index);
        let launch = Launch {
            block: info.block,
            dynamic_shared: info.dynamic_shared,
            uses_dynamic_shared: layout.uses_dynamic,
            claims: calls.claims(*index),
            ..Launch::on(self.gpu)?
        };

        let mut builder = MirBuilder::new(context, launch);
        let current_assembly = if self.assembly_is_current { Some(self.assembly.as_str()) } else { None };
        let measured = builder.measure_untouched(current_assembly)?;
        let (registers, static_shared) = match &measured {
            Some(measured) => (measured.registers, measured.static_shared),
            None => (tree.estimate_registers(machine, decoded)?, layout.static_bytes),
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
            uses_setmaxnreg: module_has_setmaxnreg
                && ptx::has_instruction(&self.assembly, &machine.reachable_names(calls, *index), "setmaxnreg"),
            caveats: caveats.collect(),
        };
        let conclusion = search::run(&kernel, goal, self.strategy, &mut builder)?;
        Ok(split_conclusion(conclusion, &kernel, builder.untouched))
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

/// Candidates are built without the copies of callees, so each kernel that has any is assembled once more.
pub(in crate::pipeline) fn confirm_copies(
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    outcomes: &BTreeMap<String, Outcome>,
) -> Result<(), Error> {
    for outcome in outcomes.values().filter(|outcome| outcome.copied_callees) {
        let kernel = &outcome.kernel;
        if let Err(reason) = ptxas.assemble(assembly, gpu, Some(kernel))? {
            return Err(Error::refused(format!("ptxas rejects `{kernel}` with its copied callees: {reason}")));
        }
    }
    Ok(())
}

fn selected_kernels(machine: &Machine, slabs: &BTreeMap<String, SharedId>) -> Vec<SelectedKernel> {
    let mut selected = Vec::new();
    for (index, info) in machine.kernels() {
        if let Some(&slab) = slabs.get(&info.name) {
            selected.push(SelectedKernel { index, info: info.clone(), slab });
        }
    }
    selected
}

/// Separates what is reported, which covers every trial, from the code that is installed, which is the winner's.
fn split_conclusion(
    conclusion: Conclusion<Rewrite>,
    kernel: &search::Kernel<'_>,
    untouched: Option<Figures>,
) -> (Outcome, Option<Winner>) {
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
