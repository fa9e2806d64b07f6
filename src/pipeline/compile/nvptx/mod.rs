//! Compiling for NVPTX: stop, run the passes and demotion, commit the side table, resume.

mod declare;
mod edit;
mod sizes;

use std::collections::BTreeMap;

use self::declare::Declared;
use super::{Compiled, Emit, KernelFigures, Request, Rewritten};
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
use crate::toolchain::Source;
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
    let mut warnings = Vec::new();
    if let Some(output) = &straight {
        warnings.extend(output.warnings.lines().map(String::from));
        warnings.extend(ptx::called_intrinsic(&output.text).map(|intrinsic| session.unknown_intrinsic(intrinsic)));
    }
    let asks_nothing = !edits_code && request.is_empty() && !session.options.describes_launches();
    let straight = match straight.map(|output| output.text) {
        Some(text) if asks_nothing && surely_fits(&text)? => {
            let text = if session.options.mends() { session.optimizable(text) } else { text };
            let is_debug_by_lines = session.is_debug_by_lines(&text);
            return Ok(Compiled { text, warnings, is_debug_by_lines, ..Compiled::default() });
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
        let trusted = straight.as_ref().map_or(Ok(()), |straight| {
            // Preparing the IR can by itself change the code a little, so a straight run of that IR has the last word.
            resumer.check(straight).or_else(|_| resumer.check(&session.llc()?.run(source, None, None)?.text))
        });
        declared.reveal(&mut machine);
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
        let gpu = gpu_of(untouched)?;
        let mut table = SharedTable::new(&declared.arrays, &machine.info);
        edit::size_arrays(&request.sizes, &machine, &mut table)?;
        let edited = edit::run_passes(passes, &mut machine, &mut table)?;
        sizes::check(session, &machine, &table, &declared.hidden)?;

        let (mut demoter, mut outcomes) = (None, BTreeMap::new());
        if let Some(goal) = request.goal {
            let demoter = demoter.insert(Demoter {
                session,
                resumer: &resumer,
                ptxas: session.options.find_ptxas()?,
                gpu,
                goal,
                strategy: request.strategy,
                assembly: session.optimizable(untouched.to_owned()),
                assembly_is_current: !edited && !table.changes_module(),
                progress,
            });
            outcomes = demoter.run(&mut machine, &mut table, &declared.slabs)?;
        }

        let calls = machine.calls();
        shared::verify(&table, &machine.info, &machine.module.functions, &calls, gpu.static_shared_limit())?;
        machine.module.set_ir(ir::commit(machine.module.ir(), &table, &machine.info)?);
        let mut warnings = Vec::new();
        if straight.is_none() {
            warnings.extend(resumer.warnings.lines().map(String::from));
        }
        let is_rewritten = edited || table.changes_module();
        if is_rewritten || request.emit == Emit::Mir {
            trusted?;
        }

        let mut assembly = untouched.to_owned();
        if is_rewritten {
            let new_warnings;
            (assembly, new_warnings) = resumer.ptx(&machine.module)?;
            warnings.extend(new_warnings);
            check_bounds_printed(session, &table, &assembly)?;
            if outcomes.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.pragma) {
                let raised = ptx::with_version_at_least(&assembly, PRAGMA_VERSION);
                if request.emit == Emit::Mir && raised != assembly {
                    warnings.push("warning: this MIR has NVIDIA's pragma, so resume it with -mattr=+ptx87".into());
                }
                assembly = raised;
            }
            if let Some(demoter) = &demoter {
                demoter.confirm(&assembly, &outcomes)?;
            }
        } else if session.options.mends() {
            assembly = session.optimizable(assembly);
        }

        let mut compiled = Compiled {
            is_debug_by_lines: session.is_debug_by_lines(&assembly),
            kernels: kernel_figures(&machine, &calls, &table, outcomes),
            arrays: table.arrays,
            renamed: declared.renamed,
            ..Compiled::default()
        };
        if request.compare {
            let module = machine.module.to_string().into();
            compiled.rewritten = Some(Rewritten { module, stop: session.stop.clone(), ptx: Some(assembly.clone()) });
        }
        if request.emit != Emit::Mir {
            return Ok(Compiled { text: assembly, warnings, ..compiled });
        }
        warnings.extend(resumer.check_without_regroom(&machine.module)?);
        if (is_rewritten || session.options.mends()) && !session.hints.has_full_debug_info {
            machine.module.set_ir(ir::without_debug_sections(machine.module.ir()));
        }
        Ok(Compiled { text: machine.module.to_string(), warnings, ..compiled })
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
        // Under the pragma, ptxas adds shared memory of its own.
        let static_shared = match demotion.as_ref().and_then(Outcome::final_figures) {
            Some(figures) => figures.measured.resources.static_shared,
            None => Layout::new(table, calls, index).static_bytes,
        };
        KernelFigures { demotion, claims: calls.claims(index), ..KernelFigures::new(kernel, table, static_shared) }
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
