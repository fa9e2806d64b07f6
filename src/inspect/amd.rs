//! This stage adds a function's figures on an AMD GPU: what llc allocated, and the occupancy.

use std::collections::BTreeMap;

use super::analyzed::Analyzed;
use super::figures::{DynamicShared, NextStep, OccupancyModel, Physical, Residency};
use crate::Error;
use crate::front::{AssemblyOnDemand, Reading};
use crate::target::BlockSize;
use crate::target::amdgpu::{self, Allocation, ComputeUnit, Usage};

/// Returns what llc allocates to each function.
pub(super) fn allocate(assembly: AssemblyOnDemand<'_>) -> Result<BTreeMap<String, Allocation>, Error> {
    Ok(assembly()?.map(|assembly| amdgpu::allocations(&assembly)).unwrap_or_default())
}

pub(super) fn add_figures(reading: &Reading<'_>, allocations: &BTreeMap<String, Allocation>, analyzed: &mut Analyzed) {
    let session = reading.session;
    for function in &mut analyzed.functions {
        let Some(mut allocation) = allocations.get(&function.name).copied() else { continue };
        let Some(info) = reading.info().function(&function.name) else { continue };

        let (gpu, features) = session.amd_gpu_and_features(info);
        if let Some((kernel, gpu)) = function.kernel.as_mut().zip(gpu) {
            kernel.static_shared = allocation.lds.map(u64::from);
            kernel.dynamic_shared = DynamicShared::new(info.dynamic_shared, allocation.uses_dynamic_lds);
            if let Some((unit, usage)) =
                ComputeUnit::of(gpu, features.iter().copied()).zip(Usage::of(gpu, info.bounds, allocation))
            {
                allocation.occupancy.get_or_insert(unit.count(usage));
                let is_block_fixed = reading.kernels()[&info.name].block.is_some() || info.bounds.required.is_some();
                let block = info.block.filter(|_| is_block_fixed);
                kernel.residency = Some(residency(unit, usage, block, info.dynamic_shared.unwrap_or(0)));
                kernel.model = Some(OccupancyModel::Amd(unit, usage));
            }
        }
        function.physical = Physical::Allocated {
            allocation,
            vector_registers: gpu.and_then(|gpu| Some(gpu.vector_registers(allocation.vgprs?, allocation.agprs?))),
            wave_size: gpu.map(|gpu| gpu.wave_size(features.iter().copied())),
        };
    }
}

/// The launch may fix the `block`, and add `dynamic` bytes of LDS.
pub(super) fn residency(unit: ComputeUnit, usage: Usage, block: Option<BlockSize>, dynamic: u32) -> Residency {
    let launched = as_launched(usage, block, dynamic);
    let curve = (1..=unit.addressable).map(|vector_registers| unit.count(Usage { vector_registers, ..launched }));
    Residency { curve: curve.collect(), ..residency_without_curve(unit, usage, block, dynamic) }
}

fn as_launched(mut usage: Usage, block: Option<BlockSize>, dynamic: u32) -> Usage {
    usage.lds = usage.lds.saturating_add(dynamic);
    if let Some(block) = block {
        usage.threads = (block.threads(), block.threads());
    }
    usage
}

/// Only a page draws the curve, and for a large library it takes longer than all the rest.
pub(super) fn residency_without_curve(
    unit: ComputeUnit,
    usage: Usage,
    block: Option<BlockSize>,
    dynamic: u32,
) -> Residency {
    let usage = as_launched(usage, block, dynamic);
    let waves = unit.waves(usage);
    Residency {
        registers: usage.vector_registers,
        is_estimate: false,
        resident: waves.count,
        warps: waves.count,
        limiter: waves.limiter,
        next_step: waves.next_step.map(|(resident, used, most)| NextStep { resident, used, most }),
        curve: Vec::new(),
    }
}
