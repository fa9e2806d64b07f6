//! A kernel's figures on an NVIDIA GPU: shared memory, ptxas's word, and occupancy.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Analyzed, FunctionFigures, NextStep, Residency};
use crate::analysis::CallGraph;
use crate::pipeline::DEBUG_BUILD;
use crate::pipeline::demotion::Family;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::shared::{Layout, Placed, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::Target;
use crate::target::nvptx::occupancy::{Claims, Footprint, MOST_REGISTERS, Multiprocessor};
use crate::toolchain::{Assembled, Linkage};
use crate::{Error, ptx};

/// `None` if ptxas was not asked. The counts stand without it, so the reason for its failure is no error.
pub(super) type Verdict = Result<Option<Assembled>, String>;

/// MIR has to be resumed, for which it needs to have been parsed.
pub(super) fn assemble(
    session: &Session<'_>,
    machine: Option<&Machine>,
    given: Option<&str>,
) -> Result<Verdict, Error> {
    let has_kernels = machine.is_none_or(|machine| machine.info.kernels().next().is_some());
    let (Some(ptxas), Some(gpu), true) = (session.options.find_ptxas()?, session.gpu(), has_kernels) else {
        return Ok(Ok(None));
    };
    let run = || {
        let assembly = session.optimizable(match (given, machine) {
            (Some(given), _) => given.to_owned(),
            (None, Some(machine)) => Resumer::new(session, &mut machine.clone())?.baseline,
            (None, None) => session.llc()?.run(session.input.source(), None, None)?.text,
        });
        let kernels: Vec<&str> = ptx::kernels(&assembly).into_iter().filter(|kernel| session.selects(kernel)).collect();
        let only = match kernels[..] {
            [] => return Ok(Ok(None)),
            [only] => Some(only),
            _ => None,
        };
        Ok(ptxas.assemble(&assembly, gpu, only)?.map(Some))
    };
    Ok(run().unwrap_or_else(|error: Error| Err(error.to_string())))
}

/// By index, for the selected kernels that have no word from ptxas.
pub(super) fn estimates(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    selection: &[usize],
    verdict: &Verdict,
) -> Result<BTreeMap<usize, u32>, Error> {
    if session.target != Target::Nvptx {
        return Ok(BTreeMap::new());
    }
    let sm = session.gpu().and_then(Multiprocessor::of);
    let is_needed = |(index, kernel): &(usize, &FunctionInfo)| {
        let is_known = matches!(verdict, Ok(Some(assembled)) if assembled.has_kernel(&kernel.name));
        !is_known && selection.binary_search(index).is_ok()
    };
    let estimate = |(index, kernel): (usize, &FunctionInfo)| {
        // ptxas keeps to as few registers as `.minnctapersm` needs.
        let bounds = kernel.bounds.printed_block().zip(kernel.bounds.fewest_blocks);
        let cap = bounds.and_then(|(block, blocks)| sm?.registers_for(block.threads(), blocks));
        Ok((index, Family::of(machine, calls, index).estimate_registers(machine)?.min(cap.unwrap_or(u32::MAX))))
    };
    let kernels: Vec<_> = machine.kernels().filter(is_needed).collect();
    kernels.into_par_iter().with_max_len(1).map(estimate).collect::<Vec<_>>().into_iter().collect()
}

pub(super) fn add_figures(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    verdict: Verdict,
    estimates: &BTreeMap<usize, u32>,
    analyzed: &mut Analyzed,
) {
    let has_kernels = analyzed.functions.iter().any(|function| function.kernel);
    if let (Err(reason), true) = (&verdict, has_kernels) {
        analyzed.warnings.push(format!("warning: no figures from ptxas: {reason}"));
    }
    let assembled = verdict.ok().flatten();
    analyzed.is_debug_build = assembled.as_ref().is_some_and(|assembled| assembled.is_debug);
    if analyzed.is_debug_build {
        analyzed.warnings.push(format!("warning: {DEBUG_BUILD}"));
    }

    let (table, sm) = (SharedTable::new(&[], &machine.info), session.gpu().and_then(Multiprocessor::of));
    for kernel in analyzed.functions.iter_mut().filter(|function| function.kernel) {
        let layout = Layout::new(&table, calls, kernel.index);
        let linkage =
            Linkage { callees: machine.reachable_names(calls, kernel.index), static_shared: layout.static_bytes };
        if let Some(measured) = assembled.as_ref().and_then(|assembled| assembled.kernel(&kernel.name, &linkage)) {
            for warning in measured.warnings.iter().map(|warning| format!("warning: ptxas: {warning}")) {
                if !analyzed.warnings.contains(&warning) {
                    analyzed.warnings.push(warning);
                }
            }
            (kernel.ptxas, kernel.ptxas_warnings) = (Some(measured.resources), measured.warnings);
        }
        kernel.estimated_registers = estimates.get(&kernel.index).copied();
        kernel.dynamic_shared = machine.info.function(&kernel.name).and_then(|info| info.dynamic_shared);
        add_shared_memory(kernel, layout);
        kernel.residency = sm.and_then(|sm| residency(sm, kernel, calls.claims(kernel.index)));
    }
}

fn add_shared_memory(kernel: &mut FunctionFigures, layout: Layout) {
    let bytes = kernel.ptxas.map_or(layout.static_bytes, |found| found.static_shared);
    kernel.static_shared = Some(bytes);
    kernel.omits_dynamic_shared = kernel.dynamic_shared.is_none() && layout.uses_dynamic;
    kernel.arrays = layout.arrays;
    // Under the spilling pragma, ptxas has an array of its own.
    if bytes > layout.static_bytes {
        let (name, offset) = ("added by ptxas".to_owned(), layout.static_bytes);
        kernel.arrays.push(Placed { name, offset, bytes: bytes - offset });
    }
}

fn residency(sm: Multiprocessor, kernel: &FunctionFigures, claims: Claims) -> Option<Residency> {
    let (threads, registers) = (kernel.block?.threads(), kernel.physical_registers().or(kernel.estimated_registers)?);
    let shared = kernel.static_shared?.saturating_add(kernel.dynamic_shared.unwrap_or(0).into());
    let claims = kernel.ptxas.map_or(claims, |found| found.claims(claims));
    let at = |registers| sm.occupancy(Footprint { threads, registers, shared, claims });
    let now = at(registers);
    Some(Residency {
        registers,
        is_estimate: kernel.ptxas.is_none(),
        resident: now.blocks,
        warps: now.warps,
        limiter: now.limiter.name(),
        next_step: now.next_step.map(|(resident, most)| NextStep { resident, used: registers, most }),
        curve: (1..=MOST_REGISTERS).map(|registers| at(registers).blocks).collect(),
    })
}
