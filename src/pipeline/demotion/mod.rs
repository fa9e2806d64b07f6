//! Brings each kernel down to a register cap, by whichever means costs least.

mod aim;
mod family;
mod search;
mod trial;

use std::collections::BTreeMap;

use self::aim::{Aim, Decision, FIXED_ADDRESSES};
pub(super) use self::family::Family;
use self::search::Searched;
use self::trial::Bench;
pub(crate) use self::trial::Candidate;
pub(super) use self::trial::PRAGMA_VERSION;
use super::DEBUG_BUILD;
use super::machine::Machine;
use super::resume::Resumer;
use super::session::Session;
use crate::analysis::CallGraph;
use crate::demote::Summary;
use crate::shared::{Layout, SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::MOST_REGISTERS;
use crate::toolchain::{Measured, Ptxas};
use crate::{Error, ptx};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    MaxRegisters(u32),
    BlocksPerSm(u32),
    /// One occupancy step after another, while the cost model says that each pays.
    Auto,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strategy {
    #[default]
    Best,
    Demote,
    Pragma,
    Cap,
}

/// ptxas's word on one build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Figures {
    pub measured: Measured,
    /// `None` if the block size or the dynamic shared memory is not known.
    pub blocks: Option<u32>,
    pub is_debug: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Tried {
    pub candidate: Candidate,
    pub summary: Option<Summary>,
    /// `None` without ptxas. The error is its reason for rejecting the candidate.
    pub measured: Option<Result<Figures, String>>,
}

impl Tried {
    pub fn figures(&self) -> Option<&Figures> {
        self.measured.as_ref()?.as_ref().ok()
    }
}

/// What was done to one kernel, and why.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub kernel: String,
    /// Without a cap; an estimate unless `untouched` is there.
    pub registers_before: u32,
    pub untouched: Option<Figures>,
    /// The cap, and the blocks per SM that it allows.
    pub aim: Option<(u32, Option<u32>)>,
    pub tried: Vec<Tried>,
    /// An index into `tried`; `None` if the kernel is left alone.
    pub winner: Option<usize>,
    pub notes: Vec<String>,
    copied_callees: bool,
}

impl Outcome {
    pub fn chosen(&self) -> Option<&Tried> {
        self.tried.get(self.winner?)
    }

    /// ptxas's word on the kernel as it is emitted.
    pub fn final_figures(&self) -> Option<&Figures> {
        self.chosen().map_or(self.untouched.as_ref(), Tried::figures)
    }
}

/// Told the kernel's name, the builds finished for it, and the most that there will be.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str, usize, usize) + Sync);

struct Kernel {
    /// In the module.
    index: usize,
    info: FunctionInfo,
    slab: SharedId,
}

pub(super) struct Demoter<'a> {
    pub session: &'a Session<'a>,
    pub resumer: &'a Resumer<'a>,
    pub ptxas: Option<Ptxas>,
    pub gpu: Gpu,
    pub goal: Goal,
    pub strategy: Strategy,
    /// The module's assembly before any pass.
    pub assembly: String,
    /// Whether passes and sizes have left `assembly` up to date.
    pub assembly_is_current: bool,
    pub progress: Progress<'a>,
}

impl Demoter<'_> {
    /// `slabs` has an array for each selected kernel, by the kernel's name.
    pub fn run(
        &self,
        machine: &mut Machine,
        table: &mut SharedTable,
        slabs: &BTreeMap<String, SharedId>,
    ) -> Result<BTreeMap<String, Outcome>, Error> {
        if let Some(function) = self.session.options.function.as_ref().filter(|_| slabs.is_empty()) {
            return Err(Error::input(format!("`{function}` is not a kernel; name the kernel that calls it")));
        }
        if self.ptxas.is_none() && self.strategy == Strategy::Pragma {
            return Err(Error::tool("--strategy pragma needs ptxas, which refuses the pragma for many kernels"));
        }
        if let Some(kernel) = machine
            .info
            .kernels()
            .find(|kernel| self.session.selects(&kernel.name) && !slabs.contains_key(&kernel.name))
        {
            return Err(Error::refused(format!("`{}` cannot be demoted: it has no name in the IR", kernel.name)));
        }
        for function in &mut machine.module.functions {
            function.clear_last_use_marks();
            function.reset_origins();
        }
        let trades_registers = self.assembly.contains("setmaxnreg");
        let (mut outcomes, mut calls) = (BTreeMap::new(), machine.calls());
        let kernels = machine
            .kernels()
            .filter_map(|(index, info)| Some(Kernel { index, slab: *slabs.get(&info.name)?, info: info.clone() }));
        for kernel in kernels.collect::<Vec<_>>() {
            let mut outcome = self.kernel(machine, table, &calls, &kernel, trades_registers)?;
            outcome.notes.extend(self.notes_on_build(&outcome));
            // Otherwise only functions that no other kernel reaches have changed.
            if outcome.copied_callees {
                calls = machine.calls();
            }
            outcomes.insert(kernel.info.name, outcome);
        }
        Ok(outcomes)
    }

    /// What the user should know of the build that is emitted.
    fn notes_on_build(&self, outcome: &Outcome) -> Vec<String> {
        let Some(figures) = outcome.final_figures() else { return Vec::new() };
        let mut notes: Vec<String> =
            figures.measured.warnings.iter().map(|text| format!("ptxas warns: {text}")).collect();
        if figures.is_debug {
            notes.push(DEBUG_BUILD.into());
        }
        if outcome.chosen().is_some_and(|chosen| chosen.candidate.pragma) && self.session.options.ptxas_flags.is_empty()
        {
            notes.push("ptxas rejects the pragma under some flags, such as -c; --ptxas-flags gives it yours".into());
        }
        notes
    }

    fn kernel(
        &self,
        machine: &mut Machine,
        table: &mut SharedTable,
        calls: &CallGraph,
        &Kernel { index, info: ref kernel, slab }: &Kernel,
        may_trade_registers: bool,
    ) -> Result<Outcome, Error> {
        let name = kernel.name.clone();
        let family = Family::of(machine, calls, index);
        let layout = Layout::new(table, calls, index);
        let aim = Aim::untouched(self.gpu, kernel, &layout, calls.claims(index), self.goal)?;
        let (resumer, ptxas, reachable) = (self.resumer, self.ptxas.as_ref(), calls.reachable(index));
        let mut bench = Bench {
            machine,
            table,
            resumer,
            ptxas,
            kernel,
            family: &family,
            calls,
            index,
            reachable,
            slab,
            aim,
            measured: Default::default(),
        };

        (self.progress)(&name, 0, search::MOST_BUILDS);
        let untouched = ptxas.map(|ptxas| self.untouched(&bench, ptxas)).transpose()?;
        let resources = untouched.as_ref().map(|figures| figures.measured.resources);
        let registers_before = match resources {
            Some(resources) => resources.registers,
            None => family.estimate_registers(machine)?,
        };
        let mut outcome = Outcome {
            kernel: name.clone(),
            registers_before,
            untouched: untouched.clone(),
            aim: None,
            tried: Vec::new(),
            winner: None,
            notes: Vec::new(),
            copied_callees: false,
        };

        let names = machine.reachable_names(calls, index);
        let trades_registers = may_trade_registers && ptx::has_instruction(&self.assembly, &names, "setmaxnreg");
        let static_shared = resources.map_or(layout.static_bytes, |resources| resources.static_shared);
        let aim = resources.map_or(aim, |resources| aim.measured(resources));
        let (strategy, decision) = self.decide(aim, &outcome, kernel, static_shared, trades_registers)?;
        match decision {
            Decision::LeaveAlone(reason) => {
                outcome.notes.push(reason);
                return Ok(outcome);
            }
            Decision::Reach(aim) => bench.aim = aim,
        }
        outcome.aim = Some((bench.aim.registers, bench.aim.blocks));
        if layout.has_fixed_addresses {
            outcome.notes.push(format!("no shared memory is added: {FIXED_ADDRESSES}"));
        }
        outcome
            .notes
            .extend(family.left_alone.iter().map(|(callee, reason)| format!("`{callee}` is left alone: {reason}")));

        let progress = |done| (self.progress)(&name, done, search::MOST_BUILDS);
        let Searched { mut trials, winner, remark } =
            search::search(&mut bench, strategy, untouched.as_ref(), &progress)?;
        outcome.tried = trials.iter().map(|trial| trial.tried.clone()).collect();
        outcome.notes.extend(remark);
        let (winner, aim, trial) = match winner {
            Ok((winner, aim)) => {
                outcome.aim = Some((aim.registers, aim.blocks));
                (winner, aim, trials.swap_remove(winner))
            }
            Err(reason) if self.goal == Goal::Auto => {
                outcome.notes.push(reason);
                return Ok(outcome);
            }
            Err(reason) => return Err(Error::refused(format!("`{name}`: {reason}"))),
        };
        outcome.winner = Some(winner);
        let slab_bytes = trial.tried.slab_bytes();
        let after = trial
            .tried
            .figures()
            .map_or(static_shared + slab_bytes, |figures| figures.measured.resources.static_shared);
        outcome.notes.extend(bench.aim.opt_in_note(static_shared, after));
        let threads = bench.aim.block.map_or(0, |block| block.threads());
        let functions_before = machine.module.functions.len();
        family.adopt(machine, calls, trial.functions, threads)?;
        outcome.copied_callees = machine.module.functions.len() > functions_before;
        trial::record(table, &name, aim, slab, slab_bytes);
        Ok(outcome)
    }

    fn decide(
        &self,
        aim: Aim,
        outcome: &Outcome,
        kernel: &FunctionInfo,
        static_shared: u64,
        trades_registers: bool,
    ) -> Result<(Strategy, Decision), Error> {
        let towards = |strategy, registers| {
            let decision = aim.towards(strategy, registers, static_shared, trades_registers);
            decision.map(|decision| (strategy, decision)).map_err(|error| error.within(format!("`{}`", kernel.name)))
        };
        match towards(self.strategy, outcome.registers_before)? {
            // An estimate that meets the goal narrowly proves nothing. A cap makes sure, and costs nothing if it was right.
            (_, Decision::LeaveAlone(_)) if outcome.untouched.is_none() && self.goal != Goal::Auto => towards(
                Strategy::Cap,
                (outcome.registers_before * 3 / 2).min(kernel.bounds.registers.unwrap_or(MOST_REGISTERS)),
            ),
            decided => Ok(decided),
        }
    }

    /// Candidates are built without the copies of callees, so a module that has any is assembled once more.
    pub fn confirm(&self, assembly: &str, outcomes: &BTreeMap<String, Outcome>) -> Result<(), Error> {
        let copied = outcomes.values().filter(|outcome| outcome.copied_callees);
        for (outcome, ptxas) in copied.filter_map(|outcome| Some((outcome, self.ptxas.as_ref()?))) {
            let rejected = |reason| {
                Error::refused(format!("ptxas rejects `{}` with its copied callees: {reason}", outcome.kernel))
            };
            ptxas.assemble(assembly, self.gpu, Some(&outcome.kernel))?.map_err(rejected)?;
        }
        Ok(())
    }

    fn untouched(&self, bench: &Bench<'_>, ptxas: &Ptxas) -> Result<Figures, Error> {
        let name = &bench.kernel.name;
        let figures = match self.assembly_is_current {
            true => bench.assemble(ptxas, &self.assembly, bench.table)?,
            false => bench.measure(ptxas, &[], bench.table, false)?,
        };
        figures.map_err(|reason| {
            Error::tool(format!("ptxas rejects `{name}` even untouched: {reason}; `--ptxas none` goes on without it"))
        })
    }
}
