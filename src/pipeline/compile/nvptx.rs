//! Compiling for NVPTX: stop, run the passes and demotion, commit the side table, resume.

use std::collections::BTreeMap;

use super::{Compiled, Emit, KernelFigures, Request, apply_sizes};
use crate::analysis::Analysis;
use crate::ir::{self, Additions, Prepared};
use crate::pass::{Declarations, FunctionEditor, MachinePass};
use crate::pipeline::demotion::{Demoter, Outcome, PRAGMA_VERSION, Progress};
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::{self, Resumer};
use crate::pipeline::session::Session;
use crate::shared::{self, Layout, SharedTable, SizeRequest};
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::gpu::Gpu;
use crate::target::{Target, nvptx};
use crate::toolchain::{Ptxas, Source};
use crate::{Error, ptx};

pub(super) fn compile(
    mut session: Session<'_>,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let (input, options) = (session.input, session.options);
    if request.emit == Emit::Object {
        return Err(Error::input("regroom's options need -filetype=asm: NVPTX has no other"));
    }
    let edits_code = !passes.is_empty() || request.goal.is_some();
    check_llc_can_edit(&session, edits_code)?;
    let mut compiled = Compiled::default();
    let ptxas = request.goal.map(|_| Ptxas::find(options.ptxas.as_deref(), options.timeout)).transpose()?.flatten();
    let advanced = request.goal.map(|_| resume::advance_to_last_pass(&mut session)).transpose()?.flatten();
    let session = session;

    let straight = (!input.is_mir).then(|| session.llc()?.run(input.source(), None, None)).transpose()?;
    if let Some(straight) = &straight {
        compiled.warnings.extend(straight.warnings.lines().map(String::from));
        let asks_nothing = !edits_code && request.is_empty();
        let fits = ptx::declared_shared_bytes(&straight.text) <= gpu_of(&straight.text)?.static_shared_limit();
        if asks_nothing && fits && !options.describes_launches() {
            return Ok(Compiled { text: straight.text.clone(), ..compiled });
        }
    }
    let straight = straight.map(|output| output.text);

    let mut slabs = BTreeMap::new();
    let mut declare = |info: &ModuleInfo| {
        let mut declarations = Declarations::new(info);
        passes.iter_mut().for_each(|pass| pass.declare(info, &mut declarations));
        for kernel in info.kernels().filter(|kernel| request.goal.is_some() && session.selects(&kernel.name)) {
            slabs.insert(kernel.name.clone(), declarations.shared_array(&format!("slab_{}", kernel.name)));
        }
        declarations.arrays
    };
    let prepared = prepare(&session, request, &mut declare)?;
    let source = match prepared.as_ref().filter(|prepared| !prepared.additions.is_empty()) {
        Some(prepared) => Source { bytes: &prepared.ir, is_mir: false, path: None, user_name: None },
        None => advanced.as_ref().unwrap_or(input).source(),
    };
    let mut machine = session.machine(source, straight.as_deref())?;
    session.selection(machine.names())?;
    let added = prepared.as_ref().map_or_else(|| declare(&machine.info), |prepared| prepared.additions.arrays.clone());

    let mut resumer = Resumer::new(&session, &mut machine)?;
    let added_names: Vec<&str> = added.iter().map(|array| array.name.as_str()).collect();
    let trusted = straight.as_ref().map_or(Ok(()), |straight| {
        // Preparing the IR can by itself change the code a little, so a straight run of that IR has the last word.
        resumer
            .check(straight, &added_names)
            .or_else(|_| resumer.check(&session.llc()?.run(source, None, None)?.text, &added_names))
    });
    if input.is_mir {
        compiled.warnings.extend(resumer.warnings.lines().map(String::from));
    }
    let untouched = straight.as_deref().unwrap_or(&resumer.baseline);
    let gpu = gpu_of(untouched)?;

    let mut table = SharedTable::new(&added, &machine.info);
    size_arrays(&request.sizes, &machine, &mut table)?;
    let edited = run_passes(passes, &mut machine, &mut table)?;

    let demoter = request.goal.map(|goal| Demoter {
        session: &session,
        resumer: &resumer,
        ptxas,
        gpu,
        goal,
        strategy: request.strategy,
        assembly: untouched,
        assembly_is_current: !edited && !table.changes_module(),
        progress,
    });
    let outcomes =
        demoter.as_ref().map_or(Ok(BTreeMap::new()), |demoter| demoter.run(&mut machine, &mut table, &slabs))?;
    let uses_pragma = outcomes.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.pragma);

    let calls = machine.calls();
    shared::verify(&table, &machine.info, &machine.module.functions, &calls, gpu.static_shared_limit())?;
    machine.module.set_ir(ir::commit(machine.module.ir(), &table, &machine.info)?);
    let changed = edited || table.changes_module();
    if changed || request.emit == Emit::Mir {
        trusted?;
    }
    compiled.text = if request.emit == Emit::Mir {
        machine.module.to_string()
    } else if changed {
        let (text, warnings) = resumer.ptx(&machine.module)?;
        compiled.warnings.extend(warnings);
        check_bounds_printed(&session, &table, &text)?;
        let text = if uses_pragma { ptx::with_version_at_least(&text, PRAGMA_VERSION) } else { text };
        demoter.iter().try_for_each(|demoter| demoter.confirm(&text, &outcomes))?;
        text
    } else {
        untouched.to_owned()
    };

    compiled.rewritten = request.compare.then(|| (machine.module.to_string().into(), session.stop.clone()));
    compiled.kernels = kernel_figures(&machine, &table, outcomes);
    compiled.arrays = table.arrays;
    compiled.renamed = prepared.map(|prepared| prepared.renamed).unwrap_or_default();
    Ok(compiled)
}

fn kernel_figures(
    machine: &Machine,
    table: &SharedTable,
    mut outcomes: BTreeMap<String, Outcome>,
) -> Vec<KernelFigures> {
    let (calls, mut kernels) = (machine.calls(), Vec::new());
    for (index, function) in machine.module.functions.iter().enumerate() {
        let Some(kernel) = machine.info.function(function.name()).filter(|info| info.kernel) else { continue };
        let demotion = outcomes.remove(&kernel.name);
        let measured = demotion.as_ref().and_then(|outcome| outcome.chosen()?.measured.clone()?.ok());
        // Under the pragma, ptxas adds shared memory of its own.
        let static_shared = measured
            .map_or_else(|| Layout::new(table, &calls, index).static_bytes, |figures| figures.resources.static_shared);
        kernels.push(KernelFigures { demotion, ..KernelFigures::new(kernel, table, static_shared) });
    }
    kernels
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

/// `None` where there is no IR, or where llc could not read what LLVM's library writes.
fn prepare(
    session: &Session<'_>,
    request: &Request,
    declare: &mut dyn FnMut(&ModuleInfo) -> Vec<SharedVariable>,
) -> Result<Option<Prepared>, Error> {
    let input = session.input;
    if input.is_mir {
        return Ok(None);
    }
    let mut prepared = ir::prepare(session.unread(), |mut info| {
        session.assign_launches(&mut info)?;
        let mut unsized_arrays = Vec::new();
        for size in &request.sizes {
            let array = size.resolve(&info)?;
            if size.size.is_some() && !array.external && array.bytes < nvptx::WIDEST_ACCESS_BYTES {
                unsized_arrays.push(array.name.clone());
            }
        }
        Ok(Additions { arrays: declare(&info), unsized_arrays })
    })?;
    if session.llc()?.major < nvptx::BUILDER_LLVM {
        prepared.additions = Additions::default();
    }
    Ok(Some(prepared))
}

fn size_arrays(sizes: &[SizeRequest], machine: &Machine, table: &mut SharedTable) -> Result<(), Error> {
    for size in sizes.iter().filter(|size| size.size.is_some()) {
        if let SharedVariable { name, external: false, bytes: 0, .. } = size.resolve(&machine.info)? {
            let advice = "declare it `external`, or give IR and llc 22";
            return Err(Error::refused(format!(
                "`{name}` was compiled as an empty array, so it cannot grow; {advice}"
            )));
        }
    }
    let users = |array: &str| {
        let calls = machine.calls();
        let uses_it =
            |kernel| calls.reachable(kernel).iter().any(|&callee| calls.nodes[callee].globals.contains(array));
        let functions =
            machine.names().enumerate().filter_map(|(index, name)| Some((index, machine.info.function(name)?)));
        functions.filter(|(index, info)| info.kernel && uses_it(*index)).map(|(_, info)| info).collect()
    };
    apply_sizes(sizes, &machine.info, table, users)
}

/// Returns whether any function changed.
fn run_passes(
    passes: &mut [&mut dyn MachinePass],
    machine: &mut Machine,
    table: &mut SharedTable,
) -> Result<bool, Error> {
    let mut changed = false;
    for pass in passes {
        for function in &mut machine.module.functions {
            let analysis = Analysis::new(function, Target::Nvptx)?;
            let mut editor = FunctionEditor::new(function, &analysis);
            let outcome = pass.run(&mut editor, table, &machine.info);
            outcome.map_err(|error| error.within(format!("pass `{}` on `{}`", pass.name(), function.name())))?;
            if let Some(edited) = editor.finish() {
                *function = edited;
                changed = true;
            }
        }
    }
    Ok(changed)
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
