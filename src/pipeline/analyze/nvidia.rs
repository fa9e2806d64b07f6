//! This stage adds a kernel's figures on an NVIDIA GPU: its shared memory, ptxas's figures, and the occupancy.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::figures::{Analyzed, FunctionFigures, Module, NextStep, Residency};
use crate::analysis::CallGraph;
use crate::demote::estimate_from_peak;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::CallTree;
use crate::pipeline::machine::Machine;
use crate::pipeline::messages::DEBUG_BUILD;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::sass::Image;
use crate::shared::{Layout, Placed, SharedTable};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::{Claims, Footprint, MOST_REGISTERS, Multiprocessor};
use crate::toolchain::{Assembled, Linkage, Ptxas};
use crate::{Error, ir, ptx};

/// What ptxas said of the module. The counts stand without it, so its failure is no error.
pub(super) enum Verdict {
    NotAsked,
    Assembled {
        assembled: Assembled,
        /// The module needs this function of another, so ptxas was given `-c` without the user's asking.
        outside: Option<String>,
    },
    Failed(String),
}

impl Verdict {
    fn has_kernel(&self, name: &str) -> bool {
        matches!(self, Self::Assembled { assembled, .. } if assembled.has_kernel(name))
    }
}

/// Runs ptxas on the `given` PTX, or else on the resumed `machine`, or else on a straight run of the input.
pub(super) fn assemble(
    session: &Session<'_>,
    machine: Option<&Machine>,
    given: Option<&str>,
) -> Result<Verdict, Error> {
    let Some(ptxas) = session.options.find_ptxas()? else { return Ok(Verdict::NotAsked) };
    let Some(gpu) = session.gpu() else { return Ok(Verdict::NotAsked) };
    if machine.is_some_and(|machine| machine.info.kernels().next().is_none()) {
        return Ok(Verdict::NotAsked);
    }

    let assembly = match (given, machine) {
        (Some(given), _) => Ok(given.to_owned()),
        (None, Some(machine)) => Resumer::new(session, &mut machine.clone()).map(|resumer| resumer.baseline),
        (None, None) => session.straight_run().map(|output| output.text),
    };
    let verdict = assembly.and_then(|assembly| run_ptxas(session, &ptxas, gpu, &session.optimizable(assembly)));
    Ok(verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string())))
}

/// Runs ptxas on an input that is PTX, just as it is.
pub(super) fn assemble_input(session: &Session<'_>, gpu: Gpu) -> Result<Verdict, Error> {
    let Some(ptxas) = session.options.find_ptxas()? else { return Ok(Verdict::NotAsked) };
    let verdict = run_ptxas(session, &ptxas, gpu, session.input.text());
    Ok(verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string())))
}

fn run_ptxas(session: &Session<'_>, ptxas: &Ptxas, gpu: Gpu, assembly: &str) -> Result<Verdict, Error> {
    let kernels: Vec<&str> = ptx::kernels(assembly).into_iter().filter(|kernel| session.selects(kernel)).collect();
    let only = match kernels[..] {
        [] => return Ok(Verdict::NotAsked),
        [only] => Some(only),
        _ => None,
    };
    let reason = match ptxas.assemble(assembly, gpu, only)? {
        Ok(assembled) => return Ok(Verdict::Assembled { assembled, outside: None }),
        Err(reason) => reason,
    };
    let Some(outside) = outside_function(&reason).filter(|_| !ptxas.allows_outside_calls()) else {
        return Ok(Verdict::Failed(reason));
    };

    // No build can assemble such a module without `-c`, so the user's has it too.
    let mut relocating = ptxas.clone();
    relocating.flags.push("-c".into());
    Ok(match relocating.assemble(assembly, gpu, only)? {
        Ok(assembled) => Verdict::Assembled { assembled, outside: Some(outside.to_owned()) },
        Err(reason) => Verdict::Failed(reason),
    })
}

/// Returns the function of another module that is ptxas's `reason` to refuse this one, if a linker can supply it.
fn outside_function(reason: &str) -> Option<&str> {
    let (complaint, rest) = reason.split_once(" '")?;
    let (name, _) = rest.split_once('\'')?;
    let is_missing = matches!(complaint, "Unresolved extern function" | "Cannot take address of function");
    // libdevice is linked as IR and then inlined, so figures with calls to it are those of no build.
    (is_missing && ir::unlinked_library([name].into_iter()).is_none()).then_some(name)
}

/// Estimates the registers of the selected kernels that ptxas gave no figures for, by their index in the module.
pub(super) fn estimates(
    session: &Session<'_>,
    info: &ModuleInfo,
    decoded: &Decoded,
    selection: &[usize],
    verdict: &Verdict,
) -> Result<BTreeMap<usize, u32>, Error> {
    let mut kernels = Vec::new();
    for (index, kernel) in decoded.kernels(info) {
        if !verdict.has_kernel(&kernel.name) && selection.binary_search(&index).is_ok() {
            kernels.push((index, kernel));
        }
    }

    let estimate = |(index, kernel): (usize, &FunctionInfo)| {
        let tree = CallTree::of(info, decoded, index, |_| None);
        let registers = tree.estimate_registers(info, decoded)?;
        Ok((index, registers.min(cap_from_bounds(session, kernel).unwrap_or(u32::MAX))))
    };
    // Kernels differ much in size, so each is a task of its own.
    let results: Vec<_> = kernels.into_par_iter().with_max_len(1).map(estimate).collect();
    results.into_iter().collect()
}

/// Does the same for PTX, whose estimate follows from the peaks that have been measured already.
pub(super) fn estimates_from_peaks(
    session: &Session<'_>,
    info: &ModuleInfo,
    functions: &[FunctionFigures],
    verdict: &Verdict,
) -> BTreeMap<usize, u32> {
    let mut estimates = BTreeMap::new();
    for function in functions {
        if let Some(kernel) = info.function(&function.name)
            && kernel.kernel
            && !verdict.has_kernel(&kernel.name)
        {
            let caps = [kernel.bounds.registers, cap_from_bounds(session, kernel)].into_iter().flatten();
            estimates.insert(function.index, caps.fold(estimate_from_peak(function.depth.units), u32::min));
        }
    }
    estimates
}

/// ptxas keeps to as few registers as `.minnctapersm` needs.
fn cap_from_bounds(session: &Session<'_>, kernel: &FunctionInfo) -> Option<u32> {
    let sm = Multiprocessor::of(session.gpu()?)?;
    sm.registers_for(kernel.bounds.printed_block()?.threads(), kernel.bounds.fewest_blocks?)
}

pub(super) fn add_figures(
    session: &Session<'_>,
    info: &ModuleInfo,
    calls: &CallGraph,
    verdict: Verdict,
    estimates: &BTreeMap<usize, u32>,
    analyzed: &mut Analyzed,
) {
    match &verdict {
        Verdict::Failed(reason) if analyzed.functions.iter().any(|function| function.kernel) => {
            analyzed.warnings.push(format!("warning: no figures from ptxas: {reason}"));
        }
        Verdict::Assembled { assembled, outside } => {
            if assembled.is_debug {
                analyzed.is_debug_build = true;
                analyzed.warnings.push(format!("warning: {DEBUG_BUILD}"));
            }
            if let Some(function) = outside {
                analyzed.warnings.push(format!(
                    "note: {} does not define `{function}`, so ptxas was given -c; linking can add registers, stack and \
                     shared memory to these figures",
                    analyzed.input
                ));
            }
        }
        _ => {}
    }

    let table = SharedTable::new(&[], info);
    let sm = session.gpu().and_then(Multiprocessor::of);
    for kernel in analyzed.functions.iter_mut().filter(|function| function.kernel) {
        let layout = Layout::new(&table, calls, kernel.index);
        let linkage = Linkage { callees: calls.reachable_names(kernel.index), static_shared: layout.static_bytes };
        if let Verdict::Assembled { assembled, .. } = &verdict
            && let Some(measured) = assembled.kernel(&kernel.name, &linkage)
        {
            kernel.ptxas = Some(measured.resources);
            kernel.ptxas_warnings = measured.warnings;
        }
        for warning in kernel.ptxas_warnings.iter().map(|warning| format!("warning: ptxas: {warning}")) {
            if !analyzed.warnings.contains(&warning) {
                analyzed.warnings.push(warning);
            }
        }

        kernel.estimated_registers = estimates.get(&kernel.index).copied();
        kernel.dynamic_shared = info.function(&kernel.name).and_then(|function| function.dynamic_shared);
        add_shared_memory(kernel, layout);
        kernel.residency = sm.and_then(|sm| residency(sm, kernel, calls.claims(kernel.index), true));
    }

    let input = &session.input;
    let cubin = match verdict {
        Verdict::Assembled { assembled, .. } => Some(Image::of_assembled(&input.name, assembled.binary)),
        Verdict::NotAsked | Verdict::Failed(_) => None,
    };
    let module =
        Arc::new(Module { input: input.name.clone(), gpu: analyzed.gpu.clone(), folder: input.folder.clone(), cubin });
    for function in &mut analyzed.functions {
        function.module = Arc::clone(&module);
    }
}

fn add_shared_memory(kernel: &mut FunctionFigures, layout: Layout) {
    let bytes = kernel.ptxas.map_or(layout.static_bytes, |found| found.static_shared);
    kernel.static_shared = Some(bytes);
    kernel.omits_dynamic_shared = kernel.dynamic_shared.is_none() && layout.uses_dynamic;
    kernel.arrays = layout.arrays;
    // Under the spilling pragma, ptxas has an array of its own.
    if bytes > layout.static_bytes {
        let offset = layout.static_bytes;
        kernel.arrays.push(Placed { name: "added by ptxas".to_owned(), offset, bytes: bytes - offset });
    }
}

/// Only a page draws the curve, and for a large library it takes longer than all the rest.
pub(in crate::pipeline) fn residency(
    sm: Multiprocessor,
    kernel: &FunctionFigures,
    claims: Claims,
    with_curve: bool,
) -> Option<Residency> {
    let threads = kernel.block?.threads();
    let registers = kernel.physical_registers().or(kernel.estimated_registers)?;
    let shared = kernel.static_shared?.saturating_add(kernel.dynamic_shared.unwrap_or(0).into());
    let claims = kernel.ptxas.map_or(claims, |found| found.claims(claims));
    let footprint = |registers| Footprint { threads, registers, shared, claims };
    let now = sm.occupancy(footprint(registers));
    let curve_end = if with_curve { MOST_REGISTERS } else { 0 };
    Some(Residency {
        registers,
        is_estimate: kernel.ptxas.is_none(),
        resident: now.blocks,
        warps: now.warps,
        limiter: now.limiter.name(),
        next_step: now.next_step.map(|(resident, most)| NextStep { resident, used: registers, most }),
        curve: (1..=curve_end).map(|registers| sm.resident_blocks(footprint(registers)).0).collect(),
    })
}
