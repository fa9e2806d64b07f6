//! The stages of rewriting a module, in order, and the checks that the result can be launched.

use super::amdgpu;
use super::compiled::{Compiled, CompiledKernel};
use super::demotion::{self, Progress};
use super::draft::Draft;
use super::overlayer::Overlayer;
use crate::diagnostic::{Diagnostic, Named};
use crate::front::{self, Intake, Module, PtxModule, Session};
use crate::pass::MachinePass;
use crate::request::Emit;
use crate::shared::Array;
use crate::symbols::is_symbol;
use crate::target::Target;
use crate::{Error, ptx};

const DEBUG_BY_LINES: &str = "nothing was rewritten, so this is llc's own PTX, whose `.target` line says `debug` because \
    of the line tables; take that off, as Triton does, or ptxas makes an unoptimised debug build";

type Passes<'a, 'b> = &'a mut [&'b mut dyn MachinePass];

pub(crate) fn rewrite(intake: &Intake, passes: Passes<'_, '_>, progress: Progress<'_>) -> Result<Compiled, Error> {
    let session = &intake.session;
    let request = &session.request;
    let mut compiled = Compiled { warnings: intake.warnings.clone(), ..Compiled::default() };
    if session.target == Target::Amdgpu && request.rewriting.overlay {
        return Err(Error::refused("arrays cannot be overlaid on AMDGPU"));
    }

    if request.rewriting.emit == Emit::Ir {
        compiled.object = Some(session.emit_ir()?);
    } else if session.target == Target::Amdgpu {
        amdgpu::compile(session, !passes.is_empty(), &mut compiled)?;
    } else if needs_assembly(session, !passes.is_empty())? {
        let (assembly, earlier_arrays) = to_assembly(session, passes, &mut compiled)?;
        on_assembly(assembly, progress, &mut compiled)?;
        compiled.arrays.extend(earlier_arrays);
    } else {
        in_place(session, passes, progress, &mut compiled)?;
    }

    check_launchable(intake, &compiled)?;
    compiled.renamed.extend(intake.renamed.clone());
    if compiled.is_debug_by_lines {
        compiled.warnings.push(Diagnostic::warning(DEBUG_BY_LINES));
    }
    Ok(compiled)
}

/// Returns whether the work has to go on from the module's assembly.
///
/// An overlay is safe only where no later step can move an access across a barrier. ptxas must measure what passes have
/// made. And it is in PTX that a second body is written, that arrays move, and that a pragma is taken out.
fn needs_assembly(session: &Session, has_passes: bool) -> Result<bool, Error> {
    let request = &session.request;
    if request.has_overlays() || request.has_usual_blocks() || (request.has_goals() && has_passes) {
        return Ok(true);
    }
    if !request.has_goals() || request.rewriting.emit != Emit::Assembly {
        return Ok(false);
    }
    front::preview(session)?.map_or(Ok(false), |module| demotion::needs_assembly(&module))
}

/// Rewrites the module as it is opened: as MIR between the stop and the resumption of llc, or as the PTX that was given.
fn in_place(
    session: &Session,
    passes: Passes<'_, '_>,
    progress: Progress<'_>,
    compiled: &mut Compiled,
) -> Result<(), Error> {
    let has_goals = session.request.has_goals();
    let Some(mut draft) = Draft::open(session, passes, has_goals, compiled)? else { return Ok(()) };
    draft.edit(passes)?;
    if has_goals {
        let searched = draft.search(None, progress, compiled)?;
        draft.install(searched, compiled)?;
    }
    draft.finish(compiled)
}

/// Applies the sizes and the passes. Returns the assembly that comes of them, and the arrays that they have changed.
fn to_assembly(
    session: &Session,
    passes: Passes<'_, '_>,
    compiled: &mut Compiled,
) -> Result<(PtxModule, Vec<Array>), Error> {
    let rewriting = &session.request.rewriting;
    if passes.is_empty()
        && rewriting.sizes.is_empty()
        && let Some(assembly) = front::open_as_assembly(session)?
    {
        return Ok((assembly, Vec::new()));
    }
    if rewriting.emit != Emit::Assembly {
        return Err(Error::input(
            "an overlay or a second body is made on the PTX that llc prints, so it cannot be emitted as anything else",
        ));
    }

    let mut changed = Vec::new();
    if let Some(mut draft) = Draft::open(session, passes, false, compiled)? {
        draft.edit(passes)?;
        // Arrays that are too large together may fit once they are overlaid.
        let limit = if session.request.has_overlays() { u64::MAX } else { draft.module.gpu().static_shared_limit() };
        compiled.text = draft.print(limit, compiled)?;
        changed.extend(draft.table.arrays.into_iter().filter(Array::is_changed));
    }
    Ok((PtxModule::of_assembly(session, std::mem::take(&mut compiled.text))?, changed))
}

/// Overlays the arrays, and brings the kernels to their goals in the room that this frees.
fn on_assembly(assembly: PtxModule, progress: Progress<'_>, compiled: &mut Compiled) -> Result<(), Error> {
    let has_goals = assembly.session().request.has_goals();
    let overlayer = Overlayer(assembly);
    let (mut draft, mut overlays) = overlayer.draft(&|_| false)?;
    if has_goals {
        let hosted = overlayer.draft_with_all_hosts(compiled)?;
        let mut searched = draft.search(hosted.as_ref(), progress, compiled)?;
        if searched.has_hosted_slabs() {
            (draft, overlays) = overlayer.draft(&|kernel| searched.hosts_its_slab(kernel))?;
            searched = draft.carry_over(searched, compiled)?;
        }
        draft.install(searched, compiled)?;
    }
    draft.finish(compiled)?;
    overlayer.report(overlays, compiled)
}

/// Refuses code that the GPU would not launch, or that it would launch in a block that it is wrong for.
fn check_launchable(intake: &Intake, compiled: &Compiled) -> Result<(), Error> {
    let session = &intake.session;
    if let Some(processor) = session.processor
        && let (_, Some(limit)) = processor.shared_limits()
    {
        for kernel in &compiled.kernels {
            check_fits(kernel, limit)?;
        }
    }
    if session.target == Target::Nvptx && session.request.rewriting.emit == Emit::Assembly {
        check_blocks_required(intake, &compiled.text)?;
    }
    Ok(())
}

/// `limit` is for static and dynamic shared memory together.
fn check_fits(kernel: &CompiledKernel, limit: u64) -> Result<(), Error> {
    let CompiledKernel { name, static_shared, .. } = kernel;
    let dynamic = kernel.dynamic_shared.unwrap_or(0);
    if static_shared + u64::from(dynamic) > limit {
        return Err(Error::refused(format!(
            "{} needs {static_shared} static and {dynamic} dynamic bytes of shared memory, over the limit of {limit}",
            Named(name)
        )));
    }
    Ok(())
}

/// A specialised kernel computes the wrong thing in any other block, so its PTX must forbid those.
fn check_blocks_required(intake: &Intake, assembly: &str) -> Result<(), Error> {
    let Some(specialization) = &intake.specialization else { return Ok(()) };
    let bound = ptx::with_directive(assembly, &[".reqntid"]);
    for (kernel, block) in &specialization.kernels {
        if block.is_some() && !bound.iter().any(|printed| is_symbol(printed, kernel)) {
            return Err(Error::tool(format!(
                "llc did not print the `.reqntid` that {} now relies on; use llc 22",
                Named(kernel)
            )));
        }
    }
    Ok(())
}
