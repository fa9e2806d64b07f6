//! The builds of one kernel at one block size.

use super::manifest::Sweep;
use super::plan::Figures;
use super::{RunnerKind, Variant};
use crate::pipeline::{self, Compiled, Goal, Input, Options, Outcome, Request, Strategy};
use crate::ptx::Program;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::{Footprint, Multiprocessor, Occupancy};
use crate::toolchain::Ptxas;
use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Code {
    pub ptx: String,
    pub cubin: Option<Vec<u8>>,
    pub figures: Figures,
}

pub(super) struct Build {
    pub variant: Variant,
    pub goal: String,
    /// The error says why it cannot be built.
    pub code: Result<Code, String>,
    pub notes: Vec<String>,
}

pub(super) struct Builder<'a> {
    pub input: &'a Input,
    /// With the kernel, its block and its dynamic shared bytes.
    pub options: Options,
    pub entry: &'a str,
    pub threads: u32,
    pub gpu: Gpu,
    pub sm: Multiprocessor,
    pub ptxas: Option<&'a Ptxas>,
    pub runner: RunnerKind,
}

impl Builder<'_> {
    pub fn build(&self, sweep: &Sweep) -> Result<Vec<Build>, Error> {
        let plain = self.compile(None, Strategy::Best)?;
        let estimate = || {
            Ok(pipeline::analyze(self.input, &self.options, Default::default())?
                .functions
                .iter()
                .find_map(|function| function.residency.as_ref())
                .map_or(0, |found| found.registers))
        };
        let untouched = self.measure(plain.text.clone(), estimate, self.static_shared(&plain))?;
        let untouched = untouched.map_err(|reason| Error::tool(format!("ptxas rejects it: {reason}")))?;

        // The simulator runs PTX, where ptxas's own spills do not exist, so a cap or the pragma would be a free win.
        let possible = |variant: &Variant| {
            self.runner != RunnerKind::GpgpuSim || matches!(variant, Variant::Shared | Variant::Local)
        };
        let wanted = |variant: &Variant| {
            *variant != Variant::Untouched && sweep.variants.as_ref().is_none_or(|listed| listed.contains(variant))
        };
        let variants: Vec<Variant> = Variant::ALL.into_iter().filter(wanted).filter(possible).collect();
        let mut builds = vec![Build {
            variant: Variant::Untouched,
            goal: String::new(),
            code: Ok(untouched.clone()),
            notes: Vec::new(),
        }];
        for (label, goal) in self.goals(sweep, untouched.figures) {
            builds.extend(self.variants(&variants, &label, goal, &untouched)?);
        }
        Ok(builds)
    }

    fn goals(&self, sweep: &Sweep, untouched: Figures) -> Vec<(String, Result<Goal, String>)> {
        let step = |count: u8| {
            let cap = (0..count).try_fold(untouched.registers, |registers, _| {
                Some(self.occupancy(registers, untouched.static_shared).next_step?.1)
            });
            cap.map(Goal::MaxRegisters).ok_or_else(|| "fewer registers give no such occupancy step".to_owned())
        };
        let mut goals: Vec<_> = sweep.steps.iter().map(|count| (format!("step {count}"), step(count.get()))).collect();
        goals.extend(sweep.max_regs.iter().map(|&cap| (format!("{cap} registers"), Ok(Goal::MaxRegisters(cap)))));
        goals.extend(
            sweep.blocks_per_sm.iter().map(|&blocks| (format!("{blocks} blocks"), Ok(Goal::BlocksPerSm(blocks)))),
        );
        if sweep.auto || goals.is_empty() {
            goals.insert(0, ("auto".into(), Ok(Goal::Auto)));
        }
        goals
    }

    fn variants(
        &self,
        variants: &[Variant],
        label: &str,
        goal: Result<Goal, String>,
        untouched: &Code,
    ) -> Result<Vec<Build>, Error> {
        let needs_plan = variants.iter().any(|&variant| variant != Variant::Best);
        let demoted = if needs_plan { self.attempt(goal.clone(), Strategy::Demote)? } else { Err(String::new()) };
        let build = |&variant: &Variant| {
            let own = (variant == Variant::Best).then(|| self.attempt(goal.clone(), Strategy::Best)).transpose()?;
            let compiled = own.as_ref().unwrap_or(&demoted);
            let outcome = compiled.as_ref().ok().and_then(outcome_of);
            let left_alone = outcome.is_some_and(|outcome| outcome.chosen().is_none());
            let code = match compiled {
                _ if left_alone => Ok(untouched.clone()),
                Ok(compiled) => self.code(variant, compiled, untouched)?,
                Err(reason) => Err(reason.clone()),
            };
            let explains = left_alone || matches!(variant, Variant::Shared | Variant::Best);
            let notes = outcome.filter(|_| explains).into_iter().flat_map(|outcome| outcome.notes.clone());
            let notes = left_alone.then(|| "left alone".to_owned()).into_iter().chain(notes).collect();
            Ok(Build { variant, goal: label.to_owned(), code, notes })
        };
        variants.iter().map(build).collect()
    }

    /// The inner error says why the goal is out of reach.
    fn attempt(&self, goal: Result<Goal, String>, strategy: Strategy) -> Result<Result<Compiled, String>, Error> {
        match goal.map(|goal| self.compile(Some(goal), strategy)) {
            Err(reason) => Ok(Err(reason)),
            Ok(Err(error)) if error.kind() == ErrorKind::Refused => Ok(Err(error.to_string())),
            Ok(compiled) => compiled.map(Ok),
        }
    }

    /// The others aim where `demoted` did, so that under `auto` too they differ only in the means.
    fn code(&self, variant: Variant, demoted: &Compiled, untouched: &Code) -> Result<Result<Code, String>, Error> {
        let cap = outcome_of(demoted).and_then(|outcome| outcome.aim).map_or(0, |(cap, _)| cap);
        let measure =
            |compiled: &Compiled| self.measure(compiled.text.clone(), || Ok(cap), self.static_shared(compiled));
        let capped = |strategy| {
            self.attempt(Ok(Goal::MaxRegisters(cap)), strategy)?
                .map_or_else(|reason| Ok(Err(reason)), |found| measure(&found))
        };
        match variant {
            Variant::Local => self.in_local_memory(demoted, measure(demoted)?, untouched),
            Variant::Pragma if self.ptxas.is_none() => Ok(Err("the pragma needs ptxas".into())),
            Variant::Pragma => capped(Strategy::Pragma),
            Variant::Cap => capped(Strategy::Cap),
            Variant::Untouched | Variant::Shared | Variant::Best => measure(demoted),
        }
    }

    fn in_local_memory(
        &self,
        compiled: &Compiled,
        shared: Result<Code, String>,
        untouched: &Code,
    ) -> Result<Result<Code, String>, Error> {
        let (Ok(shared), Some(slab)) = (&shared, compiled.arrays.iter().find(|array| array.added && array.bytes() > 0))
        else {
            return Ok(shared);
        };
        let mut program = Program::parse(&compiled.text);
        let simulated = self.runner == RunnerKind::GpgpuSim;
        program.move_slab_to_local(&slab.declared.name, slab.bytes(), self.threads, !simulated);
        let (ptx, static_shared) = (program.to_string(), untouched.figures.static_shared);
        if simulated {
            // It runs the slots as written, so it gets the registers that the same plan needed with shared ones.
            let figures = self.figures(shared.figures.registers, static_shared, shared.figures.spill_bytes);
            return Ok(Ok(Code { ptx, cubin: None, figures }));
        }
        self.measure(ptx, || Ok(shared.figures.registers), static_shared)
    }

    fn compile(&self, goal: Option<Goal>, strategy: Strategy) -> Result<Compiled, Error> {
        pipeline::compile(
            self.input,
            &self.options,
            &Request { goal, strategy, table: true, ..Request::default() },
            &mut [],
            &|_, _, _| {},
        )
    }

    fn static_shared(&self, compiled: &Compiled) -> u64 {
        compiled.kernels.iter().find(|kernel| kernel.name == self.entry).map_or(0, |kernel| kernel.static_shared)
    }

    /// `estimate` and `static_shared` stand in where there is no ptxas.
    fn measure(
        &self,
        ptx: String,
        estimate: impl Fn() -> Result<u32, Error>,
        static_shared: u64,
    ) -> Result<Result<Code, String>, Error> {
        let Some(ptxas) = self.ptxas else {
            return Ok(Ok(Code { ptx, cubin: None, figures: self.figures(estimate()?, static_shared, None) }));
        };
        Ok(ptxas.binary(&ptx, self.gpu, self.entry)?.map(|(found, cubin)| {
            let figures =
                self.figures(found.registers, found.static_shared, Some(found.spill_stores + found.spill_loads));
            Code { ptx, cubin: Some(cubin), figures }
        }))
    }

    fn figures(&self, registers: u32, static_shared: u64, spill_bytes: Option<u32>) -> Figures {
        let Occupancy { blocks, warps, .. } = self.occupancy(registers, static_shared);
        Figures { registers, static_shared, spill_bytes, blocks_per_sm: blocks, warps_per_sm: warps }
    }

    fn occupancy(&self, registers: u32, static_shared: u64) -> Occupancy {
        let shared = static_shared + u64::from(self.options.dynamic_shared.unwrap_or(0));
        self.sm.occupancy(Footprint { threads: self.threads, registers, shared })
    }
}

fn outcome_of(compiled: &Compiled) -> Option<&Outcome> {
    compiled.kernels.iter().find_map(|kernel| kernel.demotion.as_ref())
}
