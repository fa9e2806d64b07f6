//! A module that is read to be measured and explained, and not to be edited.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::call_tree::CallTree;
use super::decoded::{Decoded, Scanned};
use super::format::{self, Format};
use super::machine::Machine;
use super::module::Module;
use super::ptx_module::{PtxModule, warn_of_unknown_opcodes};
use super::resume::Resumer;
use super::session::{Session, side_by_side};
use super::{check, mir_listing, ptx_listing};
use crate::analysis::{Analysis, CallGraph};
use crate::code::Code;
use crate::diagnostic::Diagnostic;
use crate::explain::Listing;
use crate::ir::Sketch;
use crate::mir::dump::dumps;
use crate::request::Kernels;
use crate::symbols::ModuleInfo;
use crate::target::{NewLimits, Target, nvptx};
use crate::toolchain::LlcInput;
use crate::{Error, code, finding, ir};

pub(crate) struct Reading<'a> {
    pub session: &'a Session,
    /// The major version of the llc that would print the functions, which decides how registers are counted.
    pub llvm: u32,
    body: Body,
}

enum Body {
    Mir {
        machine: Box<Machine>,
        kernels: Kernels,
        decoded: Decoded,
    },
    /// Its functions are decoded one at a time, since the model is several times as large as the text.
    Ptx(Box<PtxModule>, OnceLock<Scanned>),
}

/// Gives the module's assembly as ptxas would get it, where there is any. For IR and MIR that takes a run of llc.
pub(crate) type AssemblyOnDemand<'a> = &'a dyn Fn() -> Result<Option<Cow<'a, str>>, Error>;

impl<'a> Reading<'a> {
    /// Reads the module, and has `assemble` called. For IR the two run side by side, since each waits for a tool.
    pub fn new<T: Send>(
        session: &'a Session,
        assemble: impl FnOnce(AssemblyOnDemand<'_>) -> T + Send,
    ) -> Result<(Self, T), Error> {
        let (machine, assembled) = match session.format {
            Format::Ptx => {
                let body = Body::Ptx(Box::new(PtxModule::parse(session.clone())?), OnceLock::new());
                let assembled = assemble(&|| session.assembly());
                return Ok((Self { session, llvm: nvptx::BUILDER_LLVM, body }, assembled));
            }
            Format::Ir => {
                let (assembled, machine) = side_by_side(|| assemble(&|| session.assembly()), || session.machine());
                (machine?, assembled)
            }
            Format::Mir => {
                let machine = session.machine()?;
                let assembled = assemble(&|| {
                    if let Some(assembly) = session.assembly()? {
                        return Ok(Some(assembly));
                    }
                    // llc cannot be resumed safely on AMDGPU, and without a kernel ptxas has nothing to say.
                    if session.target == Target::Amdgpu || machine.info.kernels().next().is_none() {
                        return Ok(None);
                    }
                    Ok(Some(session.optimizable(Resumer::new(session, &mut machine.clone())?.baseline).into()))
                });
                (machine, assembled)
            }
        };
        Ok((Self::of_machine(session, machine)?, assembled))
    }

    fn of_machine(session: &'a Session, mut machine: Machine) -> Result<Self, Error> {
        let kernels = session.request.resolve(&session.input.name, session.processor, &mut machine.info)?;
        let llvm = if session.format == Format::Ir || session.options().llc.is_some() {
            session.llc()?.major
        } else if machine.has_old_classes() {
            nvptx::OLD_CLASSES_LLVM
        } else {
            nvptx::BUILDER_LLVM
        };
        Ok(Self { session, llvm, body: Body::Mir { decoded: machine.decode()?, machine: Box::new(machine), kernels } })
    }

    pub fn info(&self) -> &ModuleInfo {
        match &self.body {
            Body::Mir { machine, .. } => &machine.info,
            Body::Ptx(module, _) => module.info(),
        }
    }

    /// Returns what is asked for each kernel.
    pub fn kernels(&self) -> &Kernels {
        match &self.body {
            Body::Mir { kernels, .. } => kernels,
            Body::Ptx(module, _) => module.kernels(),
        }
    }

    /// Returns the names of the functions, which go by their index among these.
    pub fn names(&self) -> Vec<&str> {
        match &self.body {
            Body::Mir { machine, .. } => machine.names().collect(),
            Body::Ptx(module, _) => module.module.functions.iter().map(|function| function.name.as_str()).collect(),
        }
    }

    /// Returns the pass that llc stopped after, if llc has had a part in it.
    pub fn stop(&self) -> Option<String> {
        matches!(self.body, Body::Mir { .. }).then(|| self.session.stop.clone())
    }

    /// Returns whether no later pass can change the counts.
    pub fn is_final(&self) -> bool {
        let session = self.session;
        match &self.body {
            Body::Mir { .. } if session.target == Target::Amdgpu => session.format == Format::Ir,
            Body::Mir { machine, .. } => session.stops_at_last_pass() && machine.too_early_for(session).is_none(),
            Body::Ptx(..) => true,
        }
    }

    /// Gives `measure` at least the functions at these `indices` and all that they call, from several threads.
    ///
    /// Returns its results in the order of the module, and the calls between all the functions.
    pub fn measure_each<T: Send>(
        &self,
        indices: &[usize],
        measure: impl Fn(usize, Arc<Code>) -> Result<T, Error> + Sync,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Vec<T>, &CallGraph), Error> {
        let name = &self.session.input.name;
        let measure = |index, code| measure(index, code).map_err(|error| error.within(name));
        match &self.body {
            Body::Mir { machine, decoded, .. } => {
                warnings.extend(machine.warnings.iter().cloned().chain(warnings_about_symbols(self.session, machine)));
                let needed = Vec::from_iter(decoded.calls.called_from(indices.iter().copied()));
                let results: Vec<_> =
                    needed.par_iter().map(|&index| measure(index, Arc::clone(&decoded.functions[index]))).collect();
                Ok((results.into_iter().collect::<Result<_, _>>()?, &decoded.calls))
            }
            Body::Ptx(module, kept) => {
                let (measured, scanned) = module.scan(measure)?;
                warnings.extend(warn_of_unknown_opcodes(name, &scanned.remarks));
                Ok((measured, &kept.get_or_init(|| scanned).calls))
            }
        }
    }

    /// Estimates a kernel's physical registers, where that can be done better than from its peak.
    pub fn estimate_registers(&self, kernel: usize) -> Result<Option<u32>, Error> {
        let Body::Mir { machine, decoded, .. } = &self.body else { return Ok(None) };
        CallTree::of(&machine.info, decoded, kernel, |_| None).estimate_registers(&machine.info, decoded).map(Some)
    }

    /// Lists the functions at these `indices`, with the place that each instruction came from, and has each explained.
    pub fn list<T: Send>(
        &self,
        indices: &[usize],
        explain: impl Fn(&Analysis, Listing) -> T + Sync,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Vec<T>, Error> {
        let results = match &self.body {
            Body::Mir { machine, decoded, .. } => {
                let lister = mir_listing::Lister { session: self.session, machine, decoded, llvm: self.llvm };
                lister.list(indices, self.is_final(), explain, warnings)
            }
            Body::Ptx(module, _) => ptx_listing::list(&module.module, indices, explain),
        };
        results.into_iter().collect()
    }

    /// Returns the module if the input is assembly, and what [`Self::measure_each`] has left of its functions.
    pub fn as_assembly(&self) -> Option<(&PtxModule, Option<&Scanned>)> {
        match &self.body {
            Body::Ptx(module, scanned) => Some((module, scanned.get())),
            Body::Mir { .. } => None,
        }
    }

    /// Frees the module on another thread. That takes a tenth of the whole time, and the command is about to end anyway.
    pub fn close(self) {
        let body = self.body;
        rayon::spawn(move || drop(body));
    }
}

impl Session {
    /// Refuses an input on which llc's passes cannot be watched.
    pub fn require_passes(&self) -> Result<(), Error> {
        if self.format == Format::Ir {
            return Ok(());
        }
        let (name, format) = (&self.input.name, self.format.name());
        Err(Error::input(format!("--by-pass runs the passes, so it needs IR; {name} is {format}")))
    }

    /// Gives `measure` the functions with these `names` as they are after each machine pass, from one run of llc.
    ///
    /// Each result comes with the name of its function and of its pass.
    pub fn after_each_pass<T: Send>(
        &self,
        names: &[&str],
        measure: impl Fn(Code) -> Result<T, Error> + Sync,
    ) -> Result<Vec<(String, String, T)>, Error> {
        let llc = self.llc()?;
        let log = llc.dump_after(format::for_llc(&self.input), &llc.machine_passes(&self.triple)?, names)?;
        let dumps: Vec<_> = dumps(&log).filter(|dump| names.contains(&dump.function)).collect();
        let results: Vec<Result<_, Error>> = dumps
            .par_iter()
            .map(|dump| {
                let (function, pass) = (dump.function, dump.pass);
                let unreadable = |error| Error::tool(format!("llc's dump of `{function}` after {pass}:{error}"));
                let code = code::mir::decode(&dump.parse().map_err(unreadable)?, self.target)?;
                Ok((function.to_owned(), pass.to_owned(), measure(code)?))
            })
            .collect();
        results.into_iter().collect()
    }

    /// Returns the assembly that llc makes of IR. MIR is not resumed for that.
    pub fn compiled(&self) -> Result<Option<PtxModule>, Error> {
        if self.format != Format::Ir {
            return Ok(None);
        }
        PtxModule::of_assembly(self, self.optimizable(self.straight_run()?.text.clone())).map(Some)
    }

    /// Returns the module's PTX as ptxas would get it. MIR has none, unless regroom has made it.
    pub fn assembly(&self) -> Result<Option<Cow<'_, str>>, Error> {
        Ok(match self.format {
            Format::Ptx => Some(self.input.text().into()),
            Format::Mir if self.straight.get().is_none() => None,
            Format::Ir | Format::Mir => Some(match self.straight_run() {
                Ok(output) => self.optimizable(output.text.clone()).into(),
                // A kernel with too much LDS is reported as a fault, and the others keep their figures.
                Err(error) if error.complaint().is_some_and(|complaint| complaint.excess_of_lds.is_some()) => {
                    self.llc()?.run_despite_lds(format::for_llc(&self.input)).ok_or(error)?.into()
                }
                Err(error) => return Err(error),
            }),
        })
    }

    /// Returns the assembly that an AMD `kernel` would have under other `limits`.
    pub fn assembly_under(&self, kernel: &str, limits: NewLimits) -> Result<String, Error> {
        let ir = self.llvm().with_limits(kernel, limits)?;
        Ok(self.llc()?.run(LlcInput::own_ir(&ir), None, None)?.text)
    }

    /// Returns how a module for AMDGPU uses its arrays, unless it is too late to look at those.
    pub fn sketch(&self) -> Result<Option<Sketch>, Error> {
        if self.format != Format::Ir || self.starts_at_selection {
            return Ok(None);
        }
        self.llvm().sketch().map(Some)
    }
}

/// The counts stand even if a name is illegal or undefined, but what `check` would say of it is worth knowing.
fn warnings_about_symbols(session: &Session, machine: &Machine) -> Vec<Diagnostic> {
    let input = &session.input;
    if session.target == Target::Nvptx
        && session.format == Format::Ir
        && machine.info.names.iter().any(|name| ir::is_suspect(name))
    {
        let mut findings = check::findings(session).unwrap_or_default();
        findings.retain(|finding| matches!(finding.code, "name" | "unresolved"));
        return finding::warnings(&input.name, &findings);
    }
    let undefined: BTreeSet<&str> = machine.info.undefined.iter().map(String::as_str).collect();
    finding::warnings(&input.name, &ir::unlinked_library(undefined.into_iter()))
}
