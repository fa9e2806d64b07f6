//! This file compiles for AMDGPU, where llc cannot be resumed safely.
//!
//! So the side table is committed to the IR, which llc then compiles in one run.

use super::compiled::{Compiled, KernelFigures};
use super::request::{Emit, Request};
use crate::Error;
use crate::pipeline::diff::Rewritten;
use crate::pipeline::session::Session;
use crate::shared::SharedTable;
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::amdgpu;
use crate::toolchain::Source;

pub(super) fn compile(session: &Session<'_>, request: &Request) -> Result<Compiled, Error> {
    let llc = session.llc()?;
    check_request(session, request)?;

    let mut committed = None;
    if !request.is_empty() || session.options.describes_launches() {
        committed = Some(commit_sizes(session, request)?);
    }
    let mut source = session.input.source();
    if let Some(committed) = &committed
        && committed.table.changes_module()
    {
        source = Source { bytes: &committed.ir, path: None, ..source };
    }

    let output = llc.run(source, None, None).map_err(explain_too_much_lds)?;
    let warnings = output.warnings.lines().map(String::from).collect();
    let mut compiled = Compiled { text: output.text, warnings, ..Compiled::default() };
    if request.emit == Emit::Object {
        compiled.object = Some(llc.object(source)?);
    }
    if request.compare {
        compiled.rewritten =
            Some(Rewritten { module: source.bytes.to_vec(), stop: Some(session.stop.clone()), ptx: None });
    }
    if let Some(committed) = committed {
        compiled.kernels = kernel_figures(&committed, &compiled.text);
        if let Some(kernel) = committed.info.kernels().find(|kernel| session.goal_of(None, &kernel.name).is_some()) {
            let name = &kernel.name;
            compiled.warnings.push(format!("warning: the settings' goal for `{name}` is ignored: goals are for NVPTX"));
        }
        compiled.arrays = committed.table.arrays;
    }
    Ok(compiled)
}

/// A module whose arrays have their requested sizes.
struct Committed {
    ir: Vec<u8>,
    table: SharedTable,
    info: ModuleInfo,
}

fn commit_sizes(session: &Session<'_>, request: &Request) -> Result<Committed, Error> {
    let (ir, table, info) = session.llvm().commit_before_codegen(|info, users| {
        session.assign_launches(info)?;
        session.selection(info.functions.iter().map(FunctionInfo::name))?;

        let mut table = SharedTable::new(&[], info);
        let kernels_using =
            |array: &str| users.get(array).into_iter().flatten().filter_map(|kernel| info.function(kernel)).collect();
        request.apply_sizes(info, &mut table, kernels_using)?;
        Ok(table)
    })?;
    Ok(Committed { ir, table, info })
}

fn kernel_figures(committed: &Committed, assembly: &str) -> Vec<KernelFigures> {
    let allocations = amdgpu::allocations(assembly);
    let mut figures = Vec::new();
    for kernel in committed.info.kernels() {
        if let Some(lds) = allocations.get(kernel.name()).and_then(|allocation| allocation.lds) {
            figures.push(KernelFigures::new(kernel, &committed.table, lds.into()));
        }
    }
    figures
}

/// llc calls LDS "local memory", which means something else to those who come from CUDA.
fn explain_too_much_lds(error: Error) -> Error {
    let message = error.to_string();
    let Some((_, excess)) = message.split_once("local memory (") else { return error };
    Error::refused(format!("too much LDS: local memory ({}", excess.lines().next().unwrap_or(excess)))
}

fn check_request(session: &Session<'_>, request: &Request) -> Result<(), Error> {
    let name = &session.input.name;
    if request.goal.is_some() {
        return Err(Error::refused(
            "demotion to LDS is not supported on AMDGPU: --max-regs, --blocks-per-sm and --auto are for NVPTX. \
             The attribute \"amdgpu-waves-per-eu\" makes llc itself aim at an occupancy",
        ));
    }
    if session.input.is_mir {
        return Err(Error::refused(format!(
            "{name} is AMDGPU MIR, from which llc cannot be resumed safely; it can be analysed, but compile its IR"
        )));
    }
    if request.emit == Emit::Mir {
        return Err(Error::refused("llc cannot be resumed safely from AMDGPU MIR, so none is emitted"));
    }
    if session.starts_at_selection && !request.sizes.is_empty() {
        return Err(Error::refused(format!(
            "{name} is already lowered, so its LDS is laid out for good; size it in the IR before code generation"
        )));
    }
    Ok(())
}
