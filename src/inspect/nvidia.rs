//! This stage adds a kernel's figures on an NVIDIA GPU: its shared memory, ptxas's figures, and the occupancy.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::analyzed::Analyzed;
use super::figures::{Container, DynamicShared, FunctionFigures, NextStep, OccupancyModel, Physical, Residency};
use super::ptxas_run::PtxasRun;
use crate::Error;
use crate::analysis::CallGraph;
use crate::binary::Image;
use crate::demote::estimate_from_peak;
use crate::diagnostic::{DEBUG_BUILD, Diagnostic};
use crate::front::{Reading, Session};
use crate::shared::{Layout, Placed, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::nvptx::occupancy::{Claims, Footprint, MOST_REGISTERS, Multiprocessor};
use crate::toolchain::{Linkage, Measured};

/// Estimates the registers of the selected kernels that ptxas gave no figures for, by their index in the module.
///
/// A kernel has `None` if its peak is the best guide.
pub(super) fn estimates(reading: &Reading<'_>, selection: &[usize], run: &PtxasRun) -> Result<Estimates, Error> {
    let names = reading.names();
    let lacks_figures = |&index: &usize| reading.kernels().contains_key(names[index]) && !run.has_kernel(names[index]);
    let kernels: Vec<usize> = selection.iter().copied().filter(lacks_figures).collect();
    // Kernels differ much in size, so each is a task of its own.
    let estimate = |index| Ok((index, reading.estimate_registers(index)?));
    let results: Vec<_> = kernels.into_par_iter().with_max_len(1).map(estimate).collect();
    results.into_iter().collect()
}

type Estimates = BTreeMap<usize, Option<u32>>;

/// ptxas keeps to as few registers as `.minnctapersm` needs.
fn cap_from_bounds(session: &Session, kernel: &FunctionInfo) -> Option<u32> {
    let sm = Multiprocessor::of(session.gpu()?)?;
    sm.registers_for(kernel.bounds.printed_block()?.threads(), kernel.bounds.fewest_blocks?)
}

pub(super) fn add_figures(
    reading: &Reading<'_>,
    calls: &CallGraph,
    run: PtxasRun,
    estimates: &Estimates,
    analyzed: &mut Analyzed,
) {
    let (session, info) = (reading.session, reading.info());
    if analyzed.functions.iter().any(FunctionFigures::is_kernel) {
        let warning = |reason| Diagnostic::warning(format!("no figures from ptxas: {reason}"));
        analyzed.warnings.extend(run.failures.iter().map(warning));
    }
    if let Some(assembled) = &run.assembled {
        if assembled.is_debug {
            analyzed.is_debug_build = true;
            analyzed.warnings.push(Diagnostic::warning(DEBUG_BUILD));
        }
        if let Some(function) = &run.outside {
            analyzed.warnings.push(Diagnostic::note(format!(
                "{} does not define `{function}`, so ptxas was given -c; linking can add registers, stack and \
                 shared memory to these figures",
                analyzed.input
            )));
        }
    }

    let table = SharedTable::new(&[], info);
    let sm = session.gpu().and_then(Multiprocessor::of);
    for function in analyzed.functions.iter_mut().filter(|function| function.is_kernel()) {
        let Some(info) = info.function(&function.name) else { continue };
        let layout = Layout::new(&table, calls, function.index);
        let linkage = Linkage { callees: calls.reachable_names(function.index), static_shared: layout.static_bytes };
        let mut cap = [info.bounds.registers, cap_from_bounds(session, info)].into_iter().flatten().min();
        if let Some(assembled) = &run.assembled
            && let Some(Measured { resources, warnings, .. }) = assembled.kernel(&function.name, &linkage)
        {
            for warning in warnings.iter().map(|warning| Diagnostic::warning(format!("ptxas: {warning}"))) {
                if !analyzed.warnings.contains(&warning) {
                    analyzed.warnings.push(warning);
                }
            }
            function.physical = Physical::Assembled { resources, warnings };
            cap = assembled.register_cap(&function.name);
        } else if let Some(&estimate) = estimates.get(&function.index) {
            let estimate = estimate.unwrap_or(estimate_from_peak(function.depth_units().unwrap_or(0)));
            function.physical = Physical::Estimated(cap.map_or(estimate, |cap| cap.min(estimate)));
        }
        if let Some(kernel) = &mut function.kernel {
            kernel.register_cap = cap;
            kernel.faults.extend(run.faults.get(&function.name).cloned());
        }
        add_shared_memory(function, layout, info.dynamic_shared);
        add_residency(function, sm, calls.claims(function.index), true);
    }

    let input = &session.input;
    let cubin = run.assembled.map(|assembled| Image::of_assembled(&input.name, assembled.binary));
    let module = Arc::new(Container {
        input: input.name.clone(),
        gpu: analyzed.gpu.clone(),
        folder: input.folder.clone(),
        cubin,
        amd_code: None,
    });
    for function in &mut analyzed.functions {
        function.module = Arc::clone(&module);
    }
}

fn add_shared_memory(function: &mut FunctionFigures, layout: Layout, dynamic_shared: Option<u32>) {
    let bytes = function.ptxas().map_or(layout.static_bytes, |found| found.static_shared);
    let Some(kernel) = &mut function.kernel else { return };
    kernel.static_shared = Some(bytes);
    kernel.dynamic_shared = DynamicShared::new(dynamic_shared, layout.uses_dynamic);
    kernel.arrays = layout.arrays;
    // Under the spilling pragma, ptxas has an array of its own.
    if bytes > layout.static_bytes {
        let offset = layout.static_bytes;
        kernel.arrays.push(Placed { name: "added by ptxas".to_owned(), offset, bytes: bytes - offset });
    }
}

/// Only a page draws the curve, and for a large library it takes longer than all the rest.
pub(super) fn add_residency(
    function: &mut FunctionFigures,
    sm: Option<Multiprocessor>,
    claims: Claims,
    with_curve: bool,
) {
    let residency = sm.and_then(|sm| residency(sm, function, claims, with_curve));
    if let Some(kernel) = &mut function.kernel {
        (kernel.residency, kernel.model) = (residency, Some(OccupancyModel::Nvidia(claims)));
    }
}

fn residency(sm: Multiprocessor, kernel: &FunctionFigures, claims: Claims, with_curve: bool) -> Option<Residency> {
    let threads = kernel.block()?.threads();
    let registers = kernel.physical_registers().or(kernel.estimated_registers())?;
    let shared = kernel.shared_bytes()?;
    let claims = kernel.ptxas().map_or(claims, |found| found.claims(claims));
    let footprint = |registers| Footprint { threads, registers, shared, claims };
    let now = sm.occupancy(footprint(registers));
    let curve_end = if with_curve { MOST_REGISTERS } else { 0 };
    Some(Residency {
        registers,
        is_estimate: kernel.ptxas().is_none(),
        resident: now.blocks,
        warps: now.warps,
        limiter: now.limiter.name(),
        next_step: now.next_step.map(|(resident, most)| NextStep { resident, used: registers, most }),
        curve: (1..=curve_end).map(|registers| sm.resident_blocks(footprint(registers)).0).collect(),
    })
}
