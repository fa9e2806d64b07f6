//! This file holds a module between the stop and the resumption of llc. Each stage in between is one method.

use std::collections::BTreeSet;

use super::declare::Declared;
use super::sizes;
use super::straight::{Straight, gpu_of};
use crate::pass::MachinePass;
use crate::pipeline::compile::compiled::{Compiled, KernelFigures};
use crate::pipeline::compile::passes;
use crate::pipeline::compile::request::{Emit, Overlaying, Request};
use crate::pipeline::demotion::{self, MirModule, Outcomes, PRAGMA_VERSION, Progress};
use crate::pipeline::diff::Rewritten;
use crate::pipeline::input::Input;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::shared::{self, SharedTable};
use crate::target::nvptx;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Ptxas, Source};
use crate::{Error, ir, ptx};

pub(super) struct Stopped<'a> {
    session: &'a Session<'a>,
    machine: Machine,
    declared: Declared,
    table: SharedTable,
    /// It is filled only where sizes or passes need it. Demotion looks for itself.
    with_bare_addresses: BTreeSet<String>,
    resumer: Resumer<'a>,
    /// This is an error if resuming changes the code by itself, which matters only if there is something to rewrite.
    can_resume: Result<(), Error>,
    /// The module's assembly before any edit.
    untouched: String,
    gpu: Gpu,
    /// A pass has changed some function.
    is_edited: bool,
    outcomes: Outcomes,
    /// The ptxas that demotion measured with.
    ptxas: Option<Ptxas>,
    warnings: Vec<String>,
}

impl<'a> Stopped<'a> {
    /// Declares the arrays, runs llc up to the stop, and tests that it resumes to the code of the `straight` run.
    pub fn new(
        session: &'a Session<'a>,
        input: &Input,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
        straight: Option<Straight>,
    ) -> Result<Self, Error> {
        let mut declared_early = None;
        if !input.is_mir {
            declared_early = Some(Declared::before_codegen(session, request, passes)?);
        }
        let prepared_ir = declared_early.as_mut().and_then(|declared| declared.prepared_ir.take());
        let source = prepared_ir.as_deref().map_or_else(|| input.source(), Source::own_ir);

        let mut machine = session.machine_from(source, straight.as_ref().map(|run| run.assembly.as_str()))?;
        session.selection(machine.names())?;
        let declared = declared_early.unwrap_or_else(|| Declared::new(session, request, passes, &machine.info));

        let mut resumer = Resumer::new(session, &mut machine)?;
        let mut can_resume = Ok(());
        if let Some(straight) = &straight
            && resumer.check(&straight.assembly).is_err()
        {
            // Preparing the IR can by itself change the code a little, so a straight run of that IR has the last word.
            can_resume = session.llc()?.run(source, None, None).and_then(|output| resumer.check(&output.text));
        }
        declared.reveal(&mut machine);

        let (untouched, warnings) = match straight {
            Some(straight) => (straight.assembly, straight.warnings),
            None => (resumer.baseline.clone(), resumer.warnings.lines().map(String::from).collect()),
        };
        Ok(Self {
            session,
            gpu: gpu_of(&untouched)?,
            table: SharedTable::new(&declared.arrays, &machine.info),
            with_bare_addresses: BTreeSet::new(),
            machine,
            declared,
            resumer,
            can_resume,
            untouched,
            is_edited: false,
            outcomes: Outcomes::default(),
            ptxas: None,
            warnings,
        })
    }

    /// Gives the arrays their requested sizes, and runs the user's passes.
    pub fn edit(&mut self, request: &Request, passes: &mut [&mut dyn MachinePass]) -> Result<(), Error> {
        if !request.sizes.is_empty() || !passes.is_empty() {
            let decoded = self.machine.decode()?;
            self.with_bare_addresses = decoded.with_bare_addresses(&self.machine.info);
            request.size_arrays(&self.machine.info, &decoded, &mut self.table)?;
        }
        self.is_edited = passes::run_on_mir(passes, &mut self.machine, &mut self.table)?;
        sizes::check(self.session, &self.machine, &self.table, &self.declared.hidden)
    }

    pub fn demote(&mut self, request: &Request, progress: Progress<'_>) -> Result<(), Error> {
        self.ptxas = self.session.options.find_ptxas()?;
        let demoter = request.demoter(self.session, &self.machine.info, self.ptxas.as_ref(), self.gpu, progress)?;
        let assembly = self.session.optimizable(self.untouched.clone());
        let is_current = !self.is_rewritten();
        let mut module =
            MirModule::new(&mut self.machine, &self.resumer, assembly, is_current, self.can_resume.is_ok());
        let decoded = module.decode()?;
        self.outcomes = demoter.run(&mut module, &decoded, &mut self.table, &self.declared.slabs)?;
        self.warnings.append(&mut self.outcomes.warnings);
        Ok(())
    }

    /// Verifies the side table against the code, and writes it into the embedded IR. Returns each kernel's figures.
    pub fn verify_and_commit(&mut self, request: &Request) -> Result<Vec<KernelFigures>, Error> {
        let Self { machine, table, with_bare_addresses, .. } = self;
        let decoded = machine.decode()?;
        let limit = if request.overlay == Overlaying::Later { u64::MAX } else { self.gpu.static_shared_limit() };
        shared::verify(table, &machine.info, &decoded.functions, &decoded.calls, with_bare_addresses, limit)?;
        machine.module.set_ir(ir::commit(machine.module.ir(), table, &machine.info)?);
        Ok(KernelFigures::of_module(&machine.info, &decoded, table, &self.outcomes))
    }

    /// Returns the module's final assembly. llc is resumed only if something has changed.
    pub fn resume(&mut self, request: &Request) -> Result<String, Error> {
        let emit = request.emit;
        if self.is_rewritten() || emit == Emit::Mir {
            self.can_resume.clone()?;
        }
        if !self.is_rewritten() {
            let untouched = self.untouched.clone();
            return Ok(if self.session.options.mends() { self.session.optimizable(untouched) } else { untouched });
        }

        let (mut assembly, warnings) = self.resumer.ptx(&self.machine.module)?;
        self.warnings.extend(warnings);
        self.check_bounds_printed(&assembly)?;

        if self.outcomes.has_pragma() {
            let raised = ptx::with_version_at_least(&assembly, PRAGMA_VERSION);
            if emit == Emit::Mir && raised != assembly {
                self.warnings.push("warning: this MIR has NVIDIA's pragma, so resume it with -mattr=+ptx87".into());
            }
            assembly = raised;
        }
        if let Some(ptxas) = &self.ptxas {
            demotion::confirm_copies(ptxas, self.gpu, &assembly, &self.outcomes, request.cache.as_ref())?;
        }
        Ok(assembly)
    }

    pub fn finish_passes(&self, assembly: String) -> Result<String, Error> {
        passes::finish(assembly, &self.table, &self.machine.info)
    }

    pub fn into_compiled(
        mut self,
        request: &Request,
        assembly: String,
        kernels: Vec<KernelFigures>,
    ) -> Result<Compiled, Error> {
        let is_debug_by_lines = self.session.is_debug_by_lines(&assembly);
        let mut rewritten = None;
        if request.compare {
            let module = self.machine.module.to_string().into();
            rewritten = Some(Rewritten { module, stop: Some(self.session.stop.clone()), ptx: Some(assembly.clone()) });
        }
        let text = if request.emit == Emit::Mir { self.print_mir()? } else { assembly };

        Ok(Compiled {
            text,
            kernels,
            arrays: self.table.arrays,
            renamed: self.declared.renamed,
            warnings: self.warnings,
            is_debug_by_lines,
            rewritten,
            ..Compiled::default()
        })
    }

    /// Prints the module as MIR that a stock llc resumes to the same code.
    fn print_mir(&mut self) -> Result<String, Error> {
        if let Some(warning) = self.resumer.check_without_regroom(&self.machine.module)? {
            self.warnings.push(warning);
        }
        // With the sections of its line tables, llc would mark the module as a debug build again.
        if (self.is_rewritten() || self.session.options.mends()) && !self.session.hints.has_full_debug_info {
            self.machine.module.set_ir(ir::without_debug_sections(self.machine.module.ir()));
        }
        Ok(self.machine.module.to_string())
    }

    fn is_rewritten(&self) -> bool {
        self.is_edited || self.table.changes_module()
    }

    /// An older llc ignores the attributes that hold bounds, and a missing bound would let a launch corrupt memory.
    fn check_bounds_printed(&self, assembly: &str) -> Result<(), Error> {
        let llc = self.session.llc()?;
        let needed = nvptx::BUILDER_LLVM;
        let printed = ptx::with_directive(assembly, &[".maxntid", ".reqntid"]);
        for (kernel, limits) in &self.table.limits {
            if limits.block.is_some() && (!printed.contains(kernel.as_str()) || llc.major < needed) {
                return Err(Error::tool(format!(
                    "llc {} does not print the launch bound that `{kernel}` needs; use llc {needed}",
                    llc.version
                )));
            }
        }
        Ok(())
    }
}
