//! Compiling for NVPTX: stop, run the passes and demotion, commit the side table, resume.

mod declare;
mod edit;

use std::collections::BTreeMap;

use self::declare::Declared;
use super::{Compiled, Emit, KernelFigures, Request};
use crate::analysis::CallGraph;
use crate::pass::MachinePass;
use crate::pipeline::Input;
use crate::pipeline::demotion::{Demoter, Outcome, PRAGMA_VERSION, Progress};
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::{self, Resumer};
use crate::pipeline::session::Session;
use crate::shared::{self, Layout, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::nvptx;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Ptxas, Source};
use crate::{Error, ir, ptx};

pub(super) fn compile(
    mut session: Session<'_>,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let input = session.input;
    if request.emit == Emit::Object {
        return Err(Error::input("regroom's options need -filetype=asm: NVPTX has no other"));
    }
    let edits_code = !passes.is_empty() || request.goal.is_some();
    check_llc_can_edit(&session, edits_code)?;
    let advanced = request.goal.map(|_| resume::advance_to_last_pass(&mut session)).transpose()?.flatten();

    let straight = (!input.is_mir).then(|| session.llc()?.run(input.source(), None, None)).transpose()?;
    let warnings = straight.iter().flat_map(|output| output.warnings.lines()).map(String::from).collect();
    let asks_nothing = !edits_code && request.is_empty() && !session.options.describes_launches();
    let straight = match straight.map(|output| output.text) {
        Some(text) if asks_nothing && surely_fits(&text)? => {
            return Ok(Compiled { text, warnings, ..Compiled::default() });
        }
        other => other,
    };
    let stopped = Stopped::new(&session, advanced.as_ref().unwrap_or(input), request, passes, straight)?;
    let mut compiled = stopped.finish(request, passes, progress)?;
    compiled.warnings.splice(..0, warnings);
    Ok(compiled)
}

/// The module at the stop, with the arrays of its passes declared, and the means to go on from there.
struct Stopped<'a> {
    session: &'a Session<'a>,
    machine: Machine,
    declared: Declared,
    resumer: Resumer<'a>,
    /// Whether resuming changes nothing by itself. It matters only if there is something to rewrite.
    trusted: Result<(), Error>,
    /// llc's own assembly, if the input is IR.
    straight: Option<String>,
}

impl<'a> Stopped<'a> {
    fn new(
        session: &'a Session<'a>,
        input: &Input,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
        straight: Option<String>,
    ) -> Result<Self, Error> {
        let (early, ir) =
            (!input.is_mir).then(|| Declared::before_codegen(session, request, passes)).transpose()?.unzip();
        let source = match ir.as_ref().and_then(Option::as_deref) {
            Some(bytes) => Source { bytes, is_mir: false, path: None, user_name: None },
            None => input.source(),
        };
        let mut machine = session.machine(source, straight.as_deref())?;
        session.selection(machine.names())?;
        let declared = early.unwrap_or_else(|| Declared::new(session, request, passes, &machine.info));

        let mut resumer = Resumer::new(session, &mut machine)?;
        let added: Vec<&str> = declared.arrays.iter().map(|array| array.name.as_str()).collect();
        let trusted = straight.as_ref().map_or(Ok(()), |straight| {
            // Preparing the IR can by itself change the code a little, so a straight run of that IR has the last word.
            resumer
                .check(straight, &added)
                .or_else(|_| resumer.check(&session.llc()?.run(source, None, None)?.text, &added))
        });
        Ok(Self { session, machine, declared, resumer, trusted, straight })
    }

    fn finish(
        self,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
        progress: Progress<'_>,
    ) -> Result<Compiled, Error> {
        let Self { session, mut machine, declared, resumer, trusted, straight } = self;
        let untouched = straight.as_deref().unwrap_or(&resumer.baseline);
        let (gpu, options) = (gpu_of(untouched)?, session.options);
        let mut table = SharedTable::new(&declared.arrays, &machine.info);
        edit::size_arrays(&request.sizes, &machine, &mut table)?;
        let edited = edit::run_passes(passes, &mut machine, &mut table)?;

        let demoter = |goal| {
            let ptxas = Ptxas::find(options.ptxas.as_deref(), options.timeout)?;
            let (strategy, assembly_is_current) = (request.strategy, !edited && !table.changes_module());
            Ok(Demoter {
                session,
                resumer: &resumer,
                ptxas,
                gpu,
                goal,
                strategy,
                assembly: untouched,
                assembly_is_current,
                progress,
            })
        };
        let demoter = request.goal.map(demoter).transpose()?;
        let demote = |demoter: &Demoter<'_>| demoter.run(&mut machine, &mut table, &declared.slabs);
        let outcomes = demoter.as_ref().map(demote).transpose()?.unwrap_or_default();

        let calls = machine.calls();
        shared::verify(&table, &machine.info, &machine.module.functions, &calls, gpu.static_shared_limit())?;
        machine.module.set_ir(ir::commit(machine.module.ir(), &table, &machine.info)?);
        let mut warnings: Vec<String> =
            resumer.warnings.lines().filter(|_| straight.is_none()).map(String::from).collect();
        let text = if request.emit == Emit::Mir {
            trusted.map(|()| machine.module.to_string())?
        } else if edited || table.changes_module() {
            let (text, new_warnings) = trusted.and_then(|()| resumer.ptx(&machine.module))?;
            warnings.extend(new_warnings);
            check_bounds_printed(session, &table, &text)?;
            let uses_pragma = outcomes.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.pragma);
            let text = if uses_pragma { ptx::with_version_at_least(&text, PRAGMA_VERSION) } else { text };
            demoter.iter().try_for_each(|demoter| demoter.confirm(&text, &outcomes))?;
            text
        } else {
            untouched.to_owned()
        };
        Ok(Compiled {
            text,
            warnings,
            rewritten: request.compare.then(|| (machine.module.to_string().into(), session.stop.clone())),
            kernels: kernel_figures(&machine, &calls, &table, outcomes),
            arrays: table.arrays,
            renamed: declared.renamed,
            ..Compiled::default()
        })
    }
}

fn kernel_figures(
    machine: &Machine,
    calls: &CallGraph,
    table: &SharedTable,
    mut outcomes: BTreeMap<String, Outcome>,
) -> Vec<KernelFigures> {
    let figures = |(index, kernel): (usize, &FunctionInfo)| {
        let demotion = outcomes.remove(&kernel.name);
        let measured = demotion.as_ref().and_then(|outcome| outcome.chosen()?.measured.clone()?.ok());
        // Under the pragma, ptxas adds shared memory of its own.
        let static_shared = measured
            .map_or_else(|| Layout::new(table, calls, index).static_bytes, |figures| figures.resources.static_shared);
        KernelFigures { demotion, ..KernelFigures::new(kernel, table, static_shared) }
    };
    machine.kernels().map(figures).collect()
}

/// Whether even a kernel that used every shared array would be within the limit.
fn surely_fits(assembly: &str) -> Result<bool, Error> {
    Ok(ptx::declared_shared_bytes(assembly) <= gpu_of(assembly)?.static_shared_limit())
}

fn gpu_of(assembly: &str) -> Result<Gpu, Error> {
    let target = ptx::target(assembly).ok_or_else(|| Error::input("llc printed no PTX under these flags"))?;
    target.parse()
}

fn check_llc_can_edit(session: &Session<'_>, edits_code: bool) -> Result<(), Error> {
    let llc = session.llc()?;
    if edits_code && llc.major != nvptx::BUILDER_LLVM {
        let (needed, path, version) = (nvptx::BUILDER_LLVM, llc.path.display(), &llc.version);
        return Err(Error::tool(format!("rewriting machine code needs llc {needed}, but `{path}` is {version}")));
    }
    Ok(())
}

/// Older llc ignores the attributes in which bounds are written, and a missing bound would let a launch corrupt memory.
fn check_bounds_printed(session: &Session<'_>, table: &SharedTable, text: &str) -> Result<(), Error> {
    let bounded = table.limits.iter().filter(|(_, limits)| limits.block.is_some());
    let printed = ptx::with_directive(text, &[".maxntid", ".reqntid"]);
    for (kernel, _) in bounded {
        if !printed.contains(kernel.as_str()) || session.llc()?.major < nvptx::BUILDER_LLVM {
            let (version, needed) = (&session.llc()?.version, nvptx::BUILDER_LLVM);
            return Err(Error::tool(format!(
                "llc {version} does not print the launch bound that `{kernel}` needs; use llc {needed}"
            )));
        }
    }
    Ok(())
}
