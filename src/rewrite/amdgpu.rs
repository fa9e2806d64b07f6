//! Sizes the arrays of a module for AMDGPU, which is all that can be rewritten there.

use super::compiled::{Compiled, CompiledKernel};
use super::draft::apply_sizes;
use crate::Error;
use crate::diagnostic::{Diagnostic, Flag, Named};
use crate::front::Session;
use crate::shared::SharedTable;
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::amdgpu;

pub(super) fn compile(session: &Session, has_passes: bool, compiled: &mut Compiled) -> Result<(), Error> {
    let request = &session.request;
    check_request(session, has_passes)?;

    let mut committed = None;
    if !request.rewriting.is_empty() || request.options.describes_launches() {
        committed = Some(commit_sizes(session)?);
    }
    let changed = committed.as_ref().filter(|committed| committed.table.changes_module());
    let code = session.compile_amdgpu(changed.map(|committed| &committed.ir[..]))?;
    (compiled.text, compiled.object, compiled.as_input) = (code.assembly, code.object, code.as_input);
    compiled.warnings.extend(code.warnings);

    if let Some(committed) = committed {
        compiled.kernels = kernel_figures(&committed, &compiled.text);
        if let Some(kernel) =
            committed.info.kernels().find(|kernel| request.kernel(&kernel.name, session.processor).goal.is_some())
        {
            let ignored = format!("the settings' goal for {} is ignored: goals are for NVPTX", Named(&kernel.name));
            compiled.warnings.push(Diagnostic::warning(ignored));
        }
        compiled.arrays = committed.table.arrays;
    }
    Ok(())
}

/// A module whose arrays have their requested sizes.
struct Committed {
    ir: Vec<u8>,
    table: SharedTable,
    info: ModuleInfo,
}

fn commit_sizes(session: &Session) -> Result<Committed, Error> {
    let (request, name) = (&session.request, &session.input.name);
    let (ir, table, info) = session.commit_before_codegen(|info, users| {
        request.resolve(name, session.processor, info)?;
        request.selection(name, info.functions.iter().map(FunctionInfo::name))?;

        let mut table = SharedTable::new(&[], info);
        let kernels_using =
            |array: &str| users.get(array).into_iter().flatten().filter_map(|kernel| info.function(kernel)).collect();
        apply_sizes(&request.rewriting.sizes, info, &mut table, kernels_using)?;
        Ok(table)
    })?;
    Ok(Committed { ir, table, info })
}

fn kernel_figures(committed: &Committed, assembly: &str) -> Vec<CompiledKernel> {
    let allocations = amdgpu::allocations(assembly);
    let mut figures = Vec::new();
    for kernel in committed.info.kernels() {
        if let Some(lds) = allocations.get(kernel.name()).and_then(|allocation| allocation.lds) {
            figures.push(CompiledKernel::new(kernel, &committed.table, lds.into()));
        }
    }
    figures
}

fn check_request(session: &Session, has_passes: bool) -> Result<(), Error> {
    let (name, rewriting) = (&session.input.name, &session.request.rewriting);
    if has_passes {
        return Err(Error::refused("passes cannot run on AMDGPU, where llc cannot be resumed safely"));
    }
    if rewriting.goal.is_some() {
        let [registers, blocks, spills, auto] = ["max-regs", "blocks-per-sm", "no-spills", "auto"].map(Flag);
        return Err(Error::refused(format!(
            "demotion to LDS is not supported on AMDGPU: {registers}, {blocks}, {spills} and {auto} are for NVPTX. \
             The attribute \"amdgpu-waves-per-eu\" makes llc itself aim at an occupancy"
        )));
    }
    session.refuse_resuming_amdgpu()?;
    if session.starts_at_selection && !rewriting.sizes.is_empty() {
        return Err(Error::refused(format!(
            "{name} is already lowered, so its LDS is laid out for good; size it in the IR before code generation"
        )));
    }
    Ok(())
}
