//! A kernel's figures on an NVIDIA GPU: shared memory, ptxas's word, and occupancy.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Analyzed, FunctionFigures, NextStep, Residency, SharedArray};
use crate::analysis::CallGraph;
use crate::pipeline::demotion::Family;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::shared::{Layout, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::nvptx::occupancy::{Footprint, MOST_REGISTERS, Multiprocessor};
use crate::toolchain::{Ptxas, Resources};
use crate::{Error, ptx};

/// By kernel. The counts stand without ptxas, so the reason for its failure is no error.
pub(super) type Assembled = Result<BTreeMap<String, Resources>, String>;

/// MIR has to be resumed, for which it needs to have been parsed.
pub(super) fn assemble(
    session: &Session<'_>,
    machine: Option<&Machine>,
    given: Option<&str>,
) -> Result<Assembled, Error> {
    let options = session.options;
    let has_kernels = machine.is_none_or(|machine| machine.info.kernels().next().is_some());
    let Some((ptxas, gpu)) =
        Ptxas::find(options.ptxas.as_deref(), options.timeout)?.zip(session.gpu()).filter(|_| has_kernels)
    else {
        return Ok(Ok(BTreeMap::new()));
    };
    let run = || {
        let assembly: Cow<'_, str> = match (given, machine) {
            (Some(given), _) => given.into(),
            (None, Some(machine)) => Resumer::new(session, &mut machine.clone())?.baseline.into(),
            (None, None) => session.llc()?.run(session.input.source(), None, None)?.text.into(),
        };
        match ptx::kernels(&assembly).into_iter().filter(|kernel| session.selects(kernel)).collect::<Vec<_>>()[..] {
            [] => Ok(Ok(BTreeMap::new())),
            [only] => ptxas.assemble_all(&assembly, gpu, Some(only)),
            _ => ptxas.assemble_all(&assembly, gpu, None),
        }
    };
    Ok(run().unwrap_or_else(|error: Error| Err(error.to_string())))
}

/// By index, for the selected kernels that have an occupancy but no word from ptxas.
pub(super) fn estimates(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    selection: &[usize],
    assembled: &Assembled,
) -> Result<BTreeMap<usize, u32>, Error> {
    let Some(sm) = session.gpu().and_then(Multiprocessor::of) else { return Ok(BTreeMap::new()) };
    let is_needed = |(index, kernel): &(usize, &FunctionInfo)| {
        let is_known = assembled.as_ref().is_ok_and(|kernels| kernels.contains_key(&kernel.name));
        kernel.block.is_some() && !is_known && selection.binary_search(index).is_ok()
    };
    let estimate = |(index, kernel): (usize, &FunctionInfo)| {
        // ptxas keeps to as few registers as `.minnctapersm` needs.
        let bounds = kernel.bounds.printed_block().zip(kernel.bounds.fewest_blocks);
        let cap = bounds.and_then(|(block, blocks)| sm.registers_for(block.threads(), blocks));
        Ok((index, Family::of(machine, calls, index).estimate_registers(machine)?.min(cap.unwrap_or(u32::MAX))))
    };
    let kernels: Vec<_> = machine.kernels().filter(is_needed).collect();
    kernels.into_par_iter().with_max_len(1).map(estimate).collect::<Vec<_>>().into_iter().collect()
}

pub(super) fn add_figures(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    assembled: Assembled,
    estimates: &BTreeMap<usize, u32>,
    analyzed: &mut Analyzed,
) {
    let has_kernels = analyzed.functions.iter().any(|function| function.kernel);
    let reason = assembled.as_ref().err().filter(|_| has_kernels);
    analyzed.warnings.extend(reason.map(|reason| format!("warning: no figures from ptxas: {reason}")));
    let (assembled, table) = (assembled.unwrap_or_default(), SharedTable::new(&[], &machine.info));
    let add = |kernel: &mut FunctionFigures| {
        let layout = Layout::new(&table, calls, kernel.index);
        let array = |&(id, offset)| SharedArray { name: table.name(id).into(), offset, bytes: table.bytes(id) };
        kernel.arrays = layout.arrays.iter().map(array).collect();
        kernel.static_shared = Some(layout.static_bytes);
        kernel.dynamic_shared = machine.info.function(&kernel.name).and_then(|info| info.dynamic_shared);
        kernel.omits_dynamic_shared = kernel.dynamic_shared.is_none() && layout.uses_dynamic;
        kernel.ptxas = assembled.get(&kernel.name).copied();

        let Some((sm, block)) = session.gpu().and_then(Multiprocessor::of).zip(kernel.block) else { return };
        let Some(registers) = kernel.physical_registers().or(estimates.get(&kernel.index).copied()) else { return };
        let shared = kernel.ptxas.map_or(layout.static_bytes, |found| found.static_shared);
        let shared = shared.saturating_add(kernel.dynamic_shared.unwrap_or(0).into());
        let at = |registers| sm.occupancy(Footprint { threads: block.threads(), registers, shared });
        let now = at(registers);
        kernel.residency = Some(Residency {
            registers,
            is_estimate: kernel.ptxas.is_none(),
            resident: now.blocks,
            warps: now.warps,
            limiter: now.limiter.name(),
            next_step: now.next_step.map(|(resident, most)| NextStep { resident, used: registers, most }),
            curve: (1..=MOST_REGISTERS).map(|registers| at(registers).blocks).collect(),
        });
    };
    analyzed.functions.par_iter_mut().filter(|function| function.kernel).for_each(add);
}
