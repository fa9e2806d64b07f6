//! This stage adds a function's figures on an AMD GPU: what llc allocated, and the occupancy.

use std::collections::BTreeMap;

use super::figures::{Analyzed, NextStep, Residency};
use crate::Error;
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::symbols::FunctionInfo;
use crate::target::MOST_THREADS;
use crate::target::amdgpu::{self, Allocation, AmdGpu, ComputeUnit, Usage};

/// Returns what llc allocates to each function. MIR gets nothing, because llc cannot be resumed safely on this target.
pub(super) fn allocate(session: &Session<'_>) -> Result<BTreeMap<String, Allocation>, Error> {
    if session.input.is_mir {
        return Ok(BTreeMap::new());
    }
    Ok(amdgpu::allocations(&session.straight_run()?.text))
}

pub(super) fn add_figures(
    session: &Session<'_>,
    machine: &Machine,
    allocations: &BTreeMap<String, Allocation>,
    analyzed: &mut Analyzed,
) {
    analyzed.is_final = !session.input.is_mir;
    for function in &mut analyzed.functions {
        function.allocation = allocations.get(&function.name).copied();
        let Some(allocation) = &mut function.allocation else { continue };
        let Some(info) = machine.info.function(&function.name) else { continue };

        // The attribute overrides `-mcpu`.
        let Some(gpu) = info.cpu.as_ref().and_then(|cpu| cpu.parse().ok()).or(session.amd_gpu()) else { continue };
        let features: Vec<&str> = info.features.split(',').chain(session.features()).collect();
        function.wave_size = Some(gpu.wave_size(features.iter().copied()));
        function.vector_registers =
            allocation.vgprs.zip(allocation.agprs).map(|(vgprs, agprs)| gpu.vector_registers(vgprs, agprs));
        if function.kernel {
            function.static_shared = allocation.lds.map(u64::from);
            function.dynamic_shared = info.dynamic_shared;
            function.omits_dynamic_shared = allocation.uses_dynamic_lds && info.dynamic_shared.is_none();
            function.residency = residency(gpu, &features, info, allocation, session.block_of(&info.name).is_some());
        }
    }
}

fn residency(
    gpu: AmdGpu,
    features: &[&str],
    kernel: &FunctionInfo,
    allocation: &mut Allocation,
    is_block_given: bool,
) -> Option<Residency> {
    let unit = ComputeUnit::of(gpu, features.iter().copied())?;
    let bounds = kernel.bounds;
    let compiled = Usage {
        vector_registers: gpu.vector_registers(allocation.vgprs?, allocation.agprs?),
        sgprs: allocation.sgprs?,
        lds: allocation.lds?,
        threads: (bounds.fewest_threads.unwrap_or(1), bounds.maximum.map_or(MOST_THREADS, |block| block.threads())),
        most_waves: bounds.most_waves,
    };
    allocation.occupancy.get_or_insert(unit.count(compiled));

    // llc knows only the bounds. The launch may fix the block, and add dynamic LDS.
    let mut usage = compiled;
    usage.lds = usage.lds.saturating_add(kernel.dynamic_shared.unwrap_or(0));
    if let Some(block) = kernel.block
        && (is_block_given || bounds.required.is_some())
    {
        usage.threads = (block.threads(), block.threads());
    }

    let waves = unit.waves(usage);
    Some(Residency {
        registers: usage.vector_registers,
        is_estimate: false,
        resident: waves.count,
        warps: waves.count,
        limiter: waves.limiter,
        next_step: waves.next_step.map(|(resident, used, most)| NextStep { resident, used, most }),
        curve: (1..=unit.addressable).map(|vector_registers| unit.count(Usage { vector_registers, ..usage })).collect(),
    })
}
