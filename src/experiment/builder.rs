//! This module compiles one kernel at one block size in the ways that an experiment needs, and measures the results.

use super::launches::LaunchConfig;
use super::plan::Figures;
use crate::diagnostic::DEBUG_BUILD;
use crate::ptx::{self, Program};
use crate::request::{Input, Options, Rewriting};
use crate::rewrite::Compiled;
use crate::search::{Goal, Launcher, Strategy};
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::{Claims, Footprint, Multiprocessor, Occupancy};
use crate::toolchain::{Linkage, Measured, Ptxas};
use crate::{Error, ErrorKind, pipeline};

/// A measured build of the kernel.
#[derive(Clone)]
pub(super) struct Code {
    pub ptx: String,
    /// The binary, if ptxas has assembled this very PTX.
    pub cubin: Option<Vec<u8>>,
    pub figures: Figures,
    pub needs: Needs,
    /// The warnings of ptxas, and a remark if this is a debug build.
    pub notes: Vec<String>,
    /// The name and the bytes of a slab that `ptx` has in shared memory, and that the simulator is to get in local memory.
    pub local_slab: Option<(String, u64)>,
}

/// What a build takes of an SM, beside its registers and its static shared memory.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub claims: Claims,
    /// The bytes to launch it with, which include a dynamic slab.
    pub dynamic_shared: u32,
}

/// The reason why a variant has no code.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum NotBuilt {
    /// The goal is out of reach, or ptxas rejects the code.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] Error),
}

#[derive(Clone)]
pub(super) struct Builder<'a> {
    pub input: &'a Input,
    /// These come from [`options_for`].
    pub options: Options,
    pub entry: &'a str,
    pub launch: LaunchConfig,
    pub gpu: Gpu,
    pub multiprocessor: Multiprocessor,
    pub ptxas: Option<&'a Ptxas>,
    /// The code is for the simulator, which runs PTX and not the binary.
    pub is_simulated: bool,
    pub dynamic_slab: bool,
    /// A tuned build is for the user's program, and any other is for the experiment alone.
    pub launcher: Launcher,
}

/// Returns `options`, naming the kernel and describing its launch.
///
/// Only tuning has settings. Their limits hold for all the program's launches, so its builds are made for those.
pub(super) fn options_for(options: &Options, entry: &str, gpu: Gpu, launch: LaunchConfig) -> Options {
    let stated = options.settings.entry_of(entry, Some(Processor::Nvidia(gpu)));
    // An entry with a usual block gets no bound that it does not state.
    let is_bounded = stated.is_none_or(|stated| stated.usual_block.is_none());
    Options {
        function: Some(entry.to_owned()),
        block: stated.and_then(|stated| stated.block).or(is_bounded.then_some(launch.block)),
        dynamic_shared: stated.and_then(|stated| stated.dynamic_shared).or(Some(launch.dynamic_shared)),
        ..options.clone()
    }
}

impl<'a> Builder<'a> {
    /// Returns a builder of another kernel, for the same GPU and runner.
    pub fn of_other(&self, input: &'a Input, options: &Options, entry: &'a str, launch: LaunchConfig) -> Self {
        Self { input, options: options_for(options, entry, self.gpu, launch), entry, launch, ..*self }
    }

    /// Builds the kernel as llc alone would.
    pub fn untouched(&self) -> Result<Code, Error> {
        let compiled = self.compile(None, Strategy::Best)?;
        // The estimate takes an analysis of its own, and counts only where there is no ptxas.
        let estimate = if self.ptxas.is_none() { self.estimate_registers()? } else { 0 };
        match self.measure(&compiled, estimate) {
            Ok(code) => Ok(code),
            Err(NotBuilt::Refused(reason)) => Err(Error::tool(format!("ptxas rejects it: {reason}"))),
            Err(NotBuilt::Failed(error)) => Err(error),
        }
    }

    pub fn compile_for(&self, goal: Goal, strategy: Strategy) -> Result<Compiled, NotBuilt> {
        match self.compile(Some(goal), strategy) {
            Ok(compiled) => Ok(compiled),
            Err(error) if error.kind() == ErrorKind::Refused => Err(NotBuilt::Refused(error.to_string())),
            Err(error) => Err(NotBuilt::Failed(error)),
        }
    }

    /// Measures a kernel that was compiled to fit in `cap` registers. Without ptxas, it is taken to use them all.
    pub fn measure(&self, compiled: &Compiled, cap: u32) -> Result<Code, NotBuilt> {
        let mut ptx = compiled.text.clone();
        // The untouched kernel must be as optimised as the variants that it is compared with.
        if compiled.is_debug_by_lines {
            ptx = ptx::without_debug_target(ptx);
        }
        let kernel = compiled.kernels.iter().find(|kernel| kernel.name == self.entry);
        let slab = kernel.and_then(|kernel| kernel.demotion.as_ref()?.dynamic_slab());
        let needs = Needs {
            claims: kernel.map(|kernel| kernel.claims).unwrap_or_default(),
            dynamic_shared: slab.map_or(self.launch.dynamic_shared, |slab| slab.end),
        };
        self.measure_ptx(ptx, cap, kernel.map_or(0, |kernel| kernel.static_shared), needs)
    }

    /// Builds the same demotion as `demoted`, but with its slots in local memory.
    pub fn with_local_slots(&self, demoted: &Compiled, cap: u32, untouched: &Code) -> Result<Code, NotBuilt> {
        let shared = self.measure(demoted, cap)?;
        if shared.needs.dynamic_shared != self.launch.dynamic_shared {
            return Err(NotBuilt::Refused("only a static slab can be moved to local memory".into()));
        }
        let Some(slab) = demoted.arrays.iter().find(|array| array.added && array.bytes() > 0) else {
            return Ok(shared);
        };

        let threads = self.launch.block.threads();
        let static_shared = untouched.figures.static_shared;
        let registers = shared.figures.registers;
        let slots = slab.bytes().div_ceil(threads.into()) as u32;

        // The simulator runs the slots as written, so it gets the registers and the spills of the plan with shared ones.
        if self.is_simulated {
            let local_bytes = Some(shared.figures.local_bytes.unwrap_or(0) + slots);
            let figures = self.figures(registers, static_shared, shared.needs);
            let figures = Figures { spill_bytes: shared.figures.spill_bytes, local_bytes, ..figures };
            return Ok(Code { figures, local_slab: Some((slab.declared.name.clone(), slab.bytes())), ..shared });
        }
        let mut program = Program::parse(&demoted.text);
        program.move_slab_to_local(&slab.declared.name, slab.bytes(), threads, true);
        let mut code = self.measure_ptx(program.to_string(), registers, static_shared, shared.needs)?;
        code.figures.local_bytes.get_or_insert(slots);
        Ok(code)
    }

    pub fn occupancy(&self, registers: u32, static_shared: u64, needs: Needs) -> Occupancy {
        let threads = self.launch.block.threads();
        let shared = static_shared + u64::from(needs.dynamic_shared);
        self.multiprocessor.occupancy(Footprint { threads, registers, shared, claims: needs.claims })
    }

    fn compile(&self, goal: Option<Goal>, strategy: Strategy) -> Result<Compiled, Error> {
        let rewriting = Rewriting {
            goal,
            strategy,
            table: true,
            launcher: self.launcher,
            dynamic_slab: self.dynamic_slab,
            ..Rewriting::default()
        };
        pipeline::compile_to_measure(self.input, &self.options, &rewriting)
    }

    fn estimate_registers(&self) -> Result<u32, Error> {
        let analyzed = pipeline::analyze(self.input, &self.options, Default::default())?;
        Ok(analyzed.functions.iter().find_map(|function| function.estimated_registers()).unwrap_or(0))
    }

    /// The arguments are what is known of the kernel before ptxas has seen it, and all that is known without ptxas.
    fn measure_ptx(&self, ptx: String, registers: u32, static_shared: u64, needs: Needs) -> Result<Code, NotBuilt> {
        let Some(ptxas) = self.ptxas else {
            let figures = self.figures(registers, static_shared, needs);
            return Ok(Code { ptx, cubin: None, figures, needs, notes: Vec::new(), local_slab: None });
        };
        let assembled = ptxas
            .assemble(&ptx, self.gpu, Some(self.entry))?
            .map_err(|failure| NotBuilt::Refused(failure.to_string()))?;
        if assembled.is_relocatable() {
            let message = "an experiment needs binaries that can be loaded, so ptxas cannot be given -c";
            return Err(NotBuilt::Failed(Error::input(message)));
        }

        // ptxas was given one entry, so any other function that has code in the binary is one of its callees.
        let kernels = ptx::kernels(&ptx);
        let mut callees = ptx::defined_functions(&ptx);
        callees.retain(|function| !kernels.contains(function));
        let Measured { resources, warnings, .. } =
            assembled.kernel(self.entry, &Linkage { callees, static_shared }).ok_or_else(|| ptxas.unreadable())?;

        let mut notes: Vec<String> = warnings.iter().map(|warning| format!("ptxas warns: {warning}")).collect();
        if assembled.is_debug {
            notes.push(DEBUG_BUILD.into());
        }

        let needs = Needs { claims: resources.claims(needs.claims), ..needs };
        let figures = Figures {
            spill_bytes: Some(resources.spill_bytes()),
            local_bytes: Some(resources.stack_frame),
            ..self.figures(resources.registers, resources.static_shared, needs)
        };
        Ok(Code { ptx, cubin: Some(assembled.binary), figures, needs, notes, local_slab: None })
    }

    fn figures(&self, registers: u32, static_shared: u64, needs: Needs) -> Figures {
        let Occupancy { blocks, warps, .. } = self.occupancy(registers, static_shared, needs);
        Figures {
            registers,
            static_shared,
            spill_bytes: None,
            local_bytes: None,
            blocks_per_sm: blocks,
            warps_per_sm: warps,
        }
    }
}
