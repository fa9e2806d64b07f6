//! This file lists the stages of compiling for NVPTX: stop llc, edit, commit the side table, and resume.

mod declare;
mod sizes;
mod stopped;
mod straight;

use self::stopped::Stopped;
use self::straight::Straight;
use super::compiled::Compiled;
use super::request::{Emit, Request};
use crate::Error;
use crate::pass::MachinePass;
use crate::pipeline::demotion::Progress;
use crate::pipeline::resume;
use crate::pipeline::session::Session;
use crate::target::nvptx;

pub(super) fn compile(
    session: &Session<'_>,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let has_goals = session.has_goals(request.goal);
    let edits_code = !passes.is_empty() || has_goals;
    check_request(session, request, edits_code)?;

    let mut session = session.clone();
    let mut advanced = None;
    if has_goals {
        advanced = resume::advance_to_last_pass(&mut session)?;
    }

    let mut straight = None;
    if !session.input.is_mir {
        let run = Straight::run(&session)?;
        let asks_nothing = !edits_code && request.is_empty() && !session.options.describes_launches();
        if asks_nothing && run.surely_fits()? {
            return Ok(run.into_compiled(&session));
        }
        straight = Some(run);
    }

    let input = advanced.as_ref().unwrap_or(&session.input);
    let mut stopped = Stopped::new(&session, input, request, passes, straight)?;
    stopped.edit(request, passes)?;
    if has_goals {
        stopped.demote(request, progress)?;
    }
    let kernels = stopped.verify_and_commit(request)?;
    let mut assembly = stopped.resume(request)?;
    if !passes.is_empty() {
        assembly = stopped.finish_passes(assembly)?;
    }
    stopped.into_compiled(request, assembly, kernels)
}

fn check_request(session: &Session<'_>, request: &Request, edits_code: bool) -> Result<(), Error> {
    if request.emit == Emit::Object {
        return Err(Error::input("regroom's options need -filetype=asm: NVPTX has no other"));
    }
    let llc = session.llc()?;
    let needed = nvptx::BUILDER_LLVM;
    if edits_code && llc.major != needed {
        let path = llc.path.display();
        return Err(Error::tool(format!("rewriting machine code needs llc {needed}, but `{path}` is {}", llc.version)));
    }
    Ok(())
}
