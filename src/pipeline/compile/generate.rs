//! This stage hands the module to its target's way of compiling, and checks that the result can be launched.

use super::compiled::{Compiled, KernelFigures};
use super::request::{Emit, Overlaying, Request};
use super::{amdgpu, hosting, nvptx, ptx_in};
use crate::pass::MachinePass;
use crate::pipeline::demotion::Progress;
use crate::pipeline::intake::Intake;
use crate::pipeline::session::Session;
use crate::symbols::is_symbol;
use crate::target::Target;
use crate::{Error, ptx};

const DEBUG_BY_LINES: &str = "warning: nothing was rewritten, so this is llc's own PTX, whose `.target` line says `debug` \
    because of the line tables; take that off, as Triton does, or ptxas makes an unoptimised debug build";

pub(in crate::pipeline) fn generate(
    intake: &Intake<'_>,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let session = &intake.session;
    let mut compiled = match session.target {
        Target::Nvptx if passes.is_empty() && (session.input.is_ptx || request.emit != Emit::Ir) => {
            hosting::compile(session, request, progress)?
        }
        Target::Amdgpu if request.overlay == Overlaying::All => {
            return Err(Error::refused("arrays cannot be overlaid on AMDGPU"));
        }
        _ if session.input.is_ptx => ptx_in::compile(session, request, passes, progress)?,
        _ if request.emit == Emit::Ir => as_ir(session, request)?,
        Target::Nvptx => nvptx::compile(session, request, passes, progress)?,
        Target::Amdgpu if passes.is_empty() => amdgpu::compile(session, request)?,
        Target::Amdgpu => {
            return Err(Error::refused("passes cannot run on AMDGPU, where llc cannot be resumed safely"));
        }
    };

    compiled.renamed.extend(intake.renamed.clone());
    compiled.warnings.splice(..0, intake.warnings.clone());
    if compiled.is_debug_by_lines {
        compiled.warnings.push(DEBUG_BY_LINES.into());
    }
    Ok(compiled)
}

fn as_ir(session: &Session<'_>, request: &Request) -> Result<Compiled, Error> {
    if session.input.is_mir
        || request.goal.is_some()
        || !request.sizes.is_empty()
        || request.compare
        || request.overlay == Overlaying::All
    {
        return Err(Error::input(
            "--emit ir writes the module before codegen: it takes IR, and no size, goal, overlay or page",
        ));
    }
    Ok(Compiled { object: Some(session.input.bytes.to_vec()), ..Compiled::default() })
}

/// Refuses code that the GPU would not launch, or that it would launch in a block that it is wrong for.
pub(in crate::pipeline) fn check_launchable(
    intake: &Intake<'_>,
    request: &Request,
    compiled: &Compiled,
) -> Result<(), Error> {
    let session = &intake.session;
    if let Some(processor) = session.processor
        && let (_, Some(limit)) = processor.shared_limits()
    {
        for kernel in &compiled.kernels {
            check_fits(kernel, limit)?;
        }
    }
    if session.target == Target::Nvptx && request.emit == Emit::Assembly {
        check_blocks_required(intake, &compiled.text)?;
    }
    Ok(())
}

/// `limit` is for static and dynamic shared memory together.
fn check_fits(kernel: &KernelFigures, limit: u64) -> Result<(), Error> {
    let KernelFigures { name, static_shared, .. } = kernel;
    let dynamic = kernel.dynamic_shared.unwrap_or(0);
    if static_shared + u64::from(dynamic) > limit {
        return Err(Error::refused(format!(
            "`{name}` needs {static_shared} static and {dynamic} dynamic bytes of shared memory, over the limit of {limit}"
        )));
    }
    Ok(())
}

/// A specialised kernel computes the wrong thing in any other block, so its PTX must forbid those.
fn check_blocks_required(intake: &Intake<'_>, assembly: &str) -> Result<(), Error> {
    let Some(specialization) = &intake.specialization else { return Ok(()) };
    let bound = ptx::with_directive(assembly, &[".reqntid"]);
    for (kernel, block) in &specialization.kernels {
        if block.is_some() && !bound.iter().any(|printed| is_symbol(printed, kernel)) {
            return Err(Error::tool(format!(
                "llc did not print the `.reqntid` that `{kernel}` now relies on; use llc 22"
            )));
        }
    }
    Ok(())
}
