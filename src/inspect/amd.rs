//! This stage adds a function's figures on an AMD GPU: what llc allocated, and the occupancy.

use std::collections::BTreeMap;

use super::analyzed::Analyzed;
use super::figures::{DynamicShared, NextStep, Physical, Residency};
use crate::Error;
use crate::front::{AssemblyOnDemand, Reading};
use crate::symbols::FunctionInfo;
use crate::target::MOST_THREADS;
use crate::target::amdgpu::{self, Allocation, AmdGpu, ComputeUnit, Usage};

/// Returns what llc allocates to each function.
pub(super) fn allocate(assembly: AssemblyOnDemand<'_>) -> Result<BTreeMap<String, Allocation>, Error> {
    Ok(assembly()?.map(|assembly| amdgpu::allocations(&assembly)).unwrap_or_default())
}

pub(super) fn add_figures(reading: &Reading<'_>, allocations: &BTreeMap<String, Allocation>, analyzed: &mut Analyzed) {
    let session = reading.session;
    for function in &mut analyzed.functions {
        let Some(mut allocation) = allocations.get(&function.name).copied() else { continue };
        let Some(info) = reading.info().function(&function.name) else { continue };

        // The attribute overrides `-mcpu`.
        let gpu = info.cpu.as_ref().and_then(|cpu| cpu.parse().ok()).or(session.amd_gpu());
        let features: Vec<&str> = info.features.split(',').chain(session.features()).collect();
        if let Some((kernel, gpu)) = function.kernel.as_mut().zip(gpu) {
            kernel.static_shared = allocation.lds.map(u64::from);
            kernel.dynamic_shared = DynamicShared::new(info.dynamic_shared, allocation.uses_dynamic_lds);
            kernel.residency =
                residency(gpu, &features, info, &mut allocation, reading.kernels()[&info.name].block.is_some());
        }
        function.physical = Physical::Allocated {
            allocation,
            vector_registers: gpu.and_then(|gpu| Some(gpu.vector_registers(allocation.vgprs?, allocation.agprs?))),
            wave_size: gpu.map(|gpu| gpu.wave_size(features.iter().copied())),
        };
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
