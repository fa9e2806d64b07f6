//! Compiling for AMDGPU. Resuming llc is unsafe there, so the side table is committed to the IR, which is compiled whole.

use super::{Compiled, Emit, KernelFigures, Request, Rewritten, apply_sizes};
use crate::pipeline::session::Session;
use crate::shared::SharedTable;
use crate::target::amdgpu;
use crate::toolchain::Source;
use crate::{Error, ir};

pub(super) fn compile(session: &Session<'_>, request: &Request) -> Result<Compiled, Error> {
    let (input, llc) = (session.input, session.llc()?);
    check_request(session, request)?;
    let needs_module = !request.is_empty() || session.options.describes_launches();
    let committed = needs_module.then(|| {
        ir::commit_before_codegen(session.unread(), |info, users| {
            session.assign_launches(info)?;
            session.selection(info.functions.iter().map(|function| function.name()))?;
            let mut table = SharedTable::new(&[], info);
            let kernels = |array: &str| {
                users.get(array).into_iter().flatten().filter_map(|kernel| info.function(kernel)).collect()
            };
            apply_sizes(&request.sizes, info, &mut table, kernels)?;
            Ok(table)
        })
    });
    let committed = committed.transpose()?;
    let source = match committed.as_ref().filter(|(_, table, _)| table.changes_module()) {
        Some((bytes, ..)) => Source { bytes, path: None, ..input.source() },
        None => input.source(),
    };
    let over_limit = |error: Error| match error.to_string().split_once("local memory (") {
        Some((_, excess)) => {
            Error::refused(format!("too much LDS: local memory ({}", excess.lines().next().unwrap_or(excess)))
        }
        None => error,
    };
    let output = llc.run(source, None, None).map_err(over_limit)?;

    let mut compiled =
        Compiled { warnings: output.warnings.lines().map(String::from).collect(), ..Compiled::default() };
    compiled.object = (request.emit == Emit::Object).then(|| llc.object(source)).transpose()?;
    compiled.rewritten =
        request.compare.then(|| Rewritten { module: source.bytes.to_vec(), stop: session.stop.clone(), ptx: None });
    if let Some((_, table, info)) = &committed {
        let allocations = amdgpu::allocations(&output.text);
        let figures = |kernel| Some(KernelFigures::new(kernel, table, allocations.get(kernel.name())?.lds?.into()));
        compiled.kernels = info.kernels().filter_map(figures).collect();
        compiled.arrays = table.arrays.clone();
    }
    Ok(Compiled { text: output.text, ..compiled })
}

fn check_request(session: &Session<'_>, request: &Request) -> Result<(), Error> {
    let name = &session.input.name;
    Err(Error::refused(match request {
        _ if request.goal.is_some() => {
            "demotion to LDS is not supported on AMDGPU: --max-regs, --blocks-per-sm and --auto are for NVPTX. \
            The attribute \"amdgpu-waves-per-eu\" makes llc itself aim at an occupancy"
                .into()
        }
        _ if session.input.is_mir => format!(
            "{name} is AMDGPU MIR, from which llc cannot be resumed safely; it can be analysed, but compile its IR"
        ),
        _ if request.emit == Emit::Mir => "llc cannot be resumed safely from AMDGPU MIR, so none is emitted".into(),
        _ if session.options.starts_at_selection && !request.sizes.is_empty() => {
            format!(
                "{name} is already lowered, so its LDS is laid out for good; size it in the IR before code generation"
            )
        }
        _ => return Ok(()),
    }))
}
