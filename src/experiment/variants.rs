//! The builds of one kernel at one block size.

use super::manifest::Sweep;
use super::plan::Figures;
use super::{RunnerKind, Variant};
use crate::pipeline::{self, Compiled, DEBUG_BUILD, Goal, Input, Options, Outcome, Request, Strategy};
use crate::ptx::{self, Program};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::{Claims, Footprint, Multiprocessor, Occupancy};
use crate::toolchain::{Linkage, Measured, Ptxas};
use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Code {
    pub ptx: String,
    pub cubin: Option<Vec<u8>>,
    pub figures: Figures,
    pub claims: Claims,
    /// What ptxas had to say.
    pub notes: Vec<String>,
}

pub(super) struct Build {
    pub variant: Variant,
    pub goal: String,
    /// The error says why it cannot be built.
    pub code: Result<Code, String>,
    /// Whether that is a failure of a tool, and not a goal that is out of reach.
    pub has_failed: bool,
    pub notes: Vec<String>,
}

impl Build {
    /// A tool that fails on one build must not end the sweep. Any other error does.
    fn failed(variant: Variant, goal: &str, error: Error) -> Result<Self, Error> {
        if error.kind() != ErrorKind::Tool {
            return Err(error);
        }
        Ok(Self { variant, goal: goal.to_owned(), code: Err(error.to_string()), has_failed: true, notes: Vec::new() })
    }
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
        let untouched = match self.untouched() {
            Ok(code) => code,
            Err(error) => return Ok(vec![Build::failed(Variant::Untouched, "", error)?]),
        };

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
            has_failed: false,
            notes: untouched.notes.clone(),
        }];
        for (label, goal) in self.goals(sweep, &untouched) {
            builds.extend(self.variants(&variants, &label, goal, &untouched)?);
        }
        Ok(builds)
    }

    fn untouched(&self) -> Result<Code, Error> {
        let estimate = || {
            let analyzed = pipeline::analyze(self.input, &self.options, Default::default())?;
            Ok(analyzed.functions.iter().find_map(|function| function.estimated_registers).unwrap_or(0))
        };
        let plain = self.compile(None, Strategy::Best)?;
        let code = self.measure(self.unmeasured(&plain), estimate)?;
        code.map_err(|reason| Error::tool(format!("ptxas rejects it: {reason}")))
    }

    fn goals(&self, sweep: &Sweep, untouched: &Code) -> Vec<(String, Result<Goal, String>)> {
        let step = |count: u8| {
            let cap = (0..count).try_fold(untouched.figures.registers, |registers, _| {
                Some(self.occupancy(registers, untouched.figures.static_shared, untouched.claims).next_step?.1)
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
        let demoted = if needs_plan { self.attempt(goal.clone(), Strategy::Demote) } else { Ok(Err(String::new())) };
        let build = |variant: Variant| {
            let own = (variant == Variant::Best).then(|| self.attempt(goal.clone(), Strategy::Best)).transpose()?;
            let compiled = match &own {
                Some(own) => own,
                None => demoted.as_ref().map_err(Error::clone)?,
            };
            let outcome = compiled.as_ref().ok().and_then(outcome_of);
            let left_alone = outcome.is_some_and(|outcome| outcome.chosen().is_none());
            let code = match compiled {
                _ if left_alone => Ok(untouched.clone()),
                Ok(compiled) => self.code(variant, compiled, untouched)?,
                Err(reason) => Err(reason.clone()),
            };
            let explains = left_alone || matches!(variant, Variant::Shared | Variant::Best);
            let mut notes = Vec::from_iter(left_alone.then(|| "left alone".to_owned()));
            match (outcome, &code) {
                (Some(outcome), _) if explains => notes.extend(outcome.notes.iter().cloned()),
                (_, Ok(code)) => notes.extend(code.notes.iter().cloned()),
                _ => {}
            }
            Ok(Build { variant, goal: label.to_owned(), code, has_failed: false, notes })
        };
        variants.iter().map(|&variant| build(variant).or_else(|error| Build::failed(variant, label, error))).collect()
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
        let measure = |compiled: &Compiled| self.measure(self.unmeasured(compiled), || Ok(cap));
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
        let Figures { registers, spill_bytes, .. } = shared.figures;
        let figures = self.figures(registers, untouched.figures.static_shared, spill_bytes, shared.claims);
        let code = Code { ptx: program.to_string(), cubin: None, figures, ..shared.clone() };
        // The simulator runs the slots as written, so it gets the registers that the same plan needed with shared ones.
        if simulated { Ok(Ok(code)) } else { self.measure(code, || Ok(registers)) }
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

    /// The code with all that is known of it without ptxas, which leaves out its registers.
    fn unmeasured(&self, compiled: &Compiled) -> Code {
        let kernel = compiled.kernels.iter().find(|kernel| kernel.name == self.entry);
        let (static_shared, claims) = kernel.map(|kernel| (kernel.static_shared, kernel.claims)).unwrap_or_default();
        let mut ptx = compiled.text.clone();
        // The untouched kernel must be as optimised as the variants that it is compared with.
        if compiled.is_debug_by_lines {
            ptx = ptx::without_debug_target(ptx);
        }
        Code { ptx, cubin: None, figures: self.figures(0, static_shared, None, claims), claims, notes: Vec::new() }
    }

    /// `estimate` stands in for the registers where there is no ptxas.
    fn measure(&self, code: Code, estimate: impl Fn() -> Result<u32, Error>) -> Result<Result<Code, String>, Error> {
        let Some(ptxas) = self.ptxas else {
            let figures = self.figures(estimate()?, code.figures.static_shared, None, code.claims);
            return Ok(Ok(Code { figures, ..code }));
        };
        let assembled = match ptxas.assemble(&code.ptx, self.gpu, Some(self.entry))? {
            Ok(assembled) => assembled,
            Err(reason) => return Ok(Err(reason)),
        };
        if assembled.is_relocatable() {
            return Err(Error::input("an experiment needs binaries that can be loaded, so ptxas cannot be given -c"));
        }
        let kernels = ptx::kernels(&code.ptx);
        let mut callees = ptx::defined_functions(&code.ptx);
        callees.retain(|function| !kernels.contains(function));
        let linkage = Linkage { callees, static_shared: code.figures.static_shared };
        let Measured { resources, warnings, .. } =
            assembled.kernel(self.entry, &linkage).ok_or_else(|| ptxas.unreadable())?;

        let mut notes: Vec<String> = warnings.iter().map(|warning| format!("ptxas warns: {warning}")).collect();
        if assembled.is_debug {
            notes.push(DEBUG_BUILD.into());
        }
        let (claims, spills) = (resources.claims(code.claims), resources.spill_stores + resources.spill_loads);
        let figures = self.figures(resources.registers, resources.static_shared, Some(spills), claims);
        Ok(Ok(Code { ptx: code.ptx, cubin: Some(assembled.binary), figures, claims, notes }))
    }

    fn figures(&self, registers: u32, static_shared: u64, spill_bytes: Option<u32>, claims: Claims) -> Figures {
        let Occupancy { blocks, warps, .. } = self.occupancy(registers, static_shared, claims);
        Figures { registers, static_shared, spill_bytes, blocks_per_sm: blocks, warps_per_sm: warps }
    }

    fn occupancy(&self, registers: u32, static_shared: u64, claims: Claims) -> Occupancy {
        let shared = static_shared + u64::from(self.options.dynamic_shared.unwrap_or(0));
        self.sm.occupancy(Footprint { threads: self.threads, registers, shared, claims })
    }
}

fn outcome_of(compiled: &Compiled) -> Option<&Outcome> {
    compiled.kernels.iter().find_map(|kernel| kernel.demotion.as_ref())
}
