//! The figures of one function, on each target, and the arrays in its shared memory.

use std::collections::BTreeMap;

use serde::Serialize;

use super::document::{InOrder, LineJson};
use crate::analysis::Pressure;
use crate::front::TritonSpecialization;
use crate::inspect::{FunctionFigures, Physical, VirtualFigures};
use crate::symbols::demangle;
use crate::target::{RegClass, Target};

#[derive(Serialize)]
pub(super) struct FiguresJson<'a> {
    name: &'a str,
    demangled: Option<String>,
    kernel: bool,
    peak: Option<PeakJson>,
    static_shared: Option<u64>,
    dynamic_shared: Option<u32>,
    threads: Option<u32>,
    bounds: Option<BoundsJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    triton: Option<&'a TritonSpecialization>,
    #[serde(flatten)]
    target: TargetJson<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum TargetJson<'a> {
    Nvptx(NvptxJson<'a>),
    Amdgpu(AmdgpuJson<'a>),
}

#[derive(Serialize)]
struct BoundsJson {
    block: Option<[u32; 3]>,
    max_threads: Option<u32>,
    min_threads: Option<u32>,
    max_registers: Option<u32>,
    min_blocks: Option<u32>,
    uniform: bool,
    max_groups: Option<[u32; 3]>,
}

pub(super) fn figures(function: &FunctionFigures, target: Target) -> FiguresJson<'_> {
    FiguresJson {
        name: &function.name,
        demangled: demangle(&function.name),
        kernel: function.is_kernel(),
        peak: function.virtual_figures.as_ref().map(|own| peak(own, target)),
        static_shared: function.static_shared(),
        dynamic_shared: function.dynamic_shared(),
        threads: function.block().map(|block| block.threads()),
        bounds: function.kernel.as_ref().map(|kernel| kernel.bounds).map(|bounds| BoundsJson {
            block: bounds.required.map(|block| block.dimensions()),
            max_threads: bounds.maximum.map(|block| block.threads()),
            min_threads: bounds.fewest_threads,
            max_registers: bounds.registers,
            min_blocks: bounds.fewest_blocks,
            uniform: bounds.is_uniform,
            max_groups: bounds.most_groups,
        }),
        triton: function.triton(),
        target: match target {
            Target::Nvptx => TargetJson::Nvptx(nvptx(function)),
            Target::Amdgpu => TargetJson::Amdgpu(amdgpu(function)),
        },
    }
}

#[derive(Serialize)]
struct PeakJson {
    units: u32,
    with_callees: u32,
    callees_complete: bool,
    #[serde(flatten)]
    parts: PeakPartsJson,
}

#[derive(Serialize)]
#[serde(untagged)]
enum PeakPartsJson {
    Nvptx { classes: ByClass, predicates: u32 },
    Amdgpu(RegisterFilesJson),
}

fn peak(function: &VirtualFigures, target: Target) -> PeakJson {
    let parts = match target {
        Target::Nvptx => {
            let classes = RegClass::ALL.into_iter().filter(|&class| class != RegClass::Pred);
            PeakPartsJson::Nvptx {
                classes: by_class(&classes.map(|class| (class, function.peak.count(class))).collect()),
                predicates: function.highest.count(RegClass::Pred),
            }
        }
        Target::Amdgpu => PeakPartsJson::Amdgpu(register_files(function.highest)),
    };
    PeakJson {
        units: function.peak.units(),
        with_callees: function.depth.units,
        callees_complete: !function.depth.is_lower_bound,
        parts,
    }
}

/// An object with a key for each class whose count is above 0.
pub(super) type ByClass = InOrder<'static, u32>;

pub(super) fn by_class(counts: &BTreeMap<RegClass, u32>) -> ByClass {
    InOrder(counts.iter().filter(|&(_, &count)| count > 0).map(|(class, &count)| (class.name(), count)).collect())
}

#[derive(Serialize)]
pub(super) struct RegisterFilesJson {
    vgprs: u32,
    agprs: u32,
    sgprs: u32,
}

pub(super) fn register_files(live: Pressure) -> RegisterFilesJson {
    let [vgprs, agprs, sgprs] = [RegClass::Vgpr, RegClass::Agpr, RegClass::Sgpr].map(|file| live.count(file));
    RegisterFilesJson { vgprs, agprs, sgprs }
}

#[derive(Serialize)]
struct NvptxJson<'a> {
    gpu: Option<&'a str>,
    ptxas: Option<PtxasJson<'a>>,
    estimated_registers: Option<u32>,
    occupancy: Option<BlocksJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary: Option<BinaryJson>,
    registers: Option<ByClass>,
    declared: Option<ByClass>,
}

#[derive(Serialize)]
struct PtxasJson<'a> {
    registers: u32,
    static_shared: u64,
    stack_frame: u32,
    spill_stores: Option<u32>,
    spill_loads: Option<u32>,
    barriers: u32,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct BlocksJson {
    registers: u32,
    estimated: bool,
    blocks_per_sm: u32,
    warps_per_sm: u32,
    limiter: &'static str,
    next_step: Option<MoreBlocksJson>,
}

#[derive(Serialize)]
struct MoreBlocksJson {
    blocks_per_sm: u32,
    max_registers: u32,
}

#[derive(Serialize)]
struct BinaryJson {
    reserved_shared: u64,
    unbounded_stack: bool,
    relocatable: bool,
}

fn nvptx(function: &FunctionFigures) -> NvptxJson<'_> {
    let knows_spills = function.spill_bytes().is_some();
    NvptxJson {
        gpu: function.module.gpu.as_deref(),
        ptxas: function.ptxas().map(|ptxas| PtxasJson {
            registers: ptxas.registers,
            static_shared: ptxas.static_shared,
            stack_frame: ptxas.stack_frame,
            spill_stores: knows_spills.then_some(ptxas.spill_stores),
            spill_loads: knows_spills.then_some(ptxas.spill_loads),
            barriers: ptxas.barriers,
            warnings: if let Physical::Assembled { warnings, .. } = &function.physical { warnings } else { &[] },
        }),
        estimated_registers: function.estimated_registers(),
        occupancy: function.residency().map(|residency| BlocksJson {
            registers: residency.registers,
            estimated: residency.is_estimate,
            blocks_per_sm: residency.resident,
            warps_per_sm: residency.warps,
            limiter: residency.limiter,
            next_step: residency
                .next_step
                .map(|step| MoreBlocksJson { blocks_per_sm: step.resident, max_registers: step.most }),
        }),
        binary: function.shipped().map(|shipped| BinaryJson {
            reserved_shared: shipped.reserved_shared,
            unbounded_stack: shipped.is_stack_unbounded,
            relocatable: shipped.is_relocatable,
        }),
        registers: function.virtual_figures.as_ref().map(|own| by_class(&own.counts.emitted)),
        declared: function.virtual_figures.as_ref().map(|own| by_class(&own.counts.declared)),
    }
}

#[derive(Serialize)]
struct AmdgpuJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<&'a str>,
    wave_size: Option<u32>,
    resources: Option<AllocationJson>,
    occupancy: Option<WavesJson>,
}

#[derive(Serialize)]
struct AllocationJson {
    vgprs: Option<u32>,
    sgprs: Option<u32>,
    agprs: Option<u32>,
    lds: Option<u32>,
    scratch: Option<u32>,
    occupancy: Option<u32>,
    vgpr_spills: Option<u32>,
    sgpr_spills: Option<u32>,
    dynamic_stack: Option<bool>,
}

#[derive(Serialize)]
struct WavesJson {
    registers: u32,
    waves_per_simd: u32,
    limiter: &'static str,
    next_step: Option<MoreWavesJson>,
}

#[derive(Serialize)]
struct MoreWavesJson {
    waves_per_simd: u32,
    used: u32,
    most: u32,
}

fn amdgpu(function: &FunctionFigures) -> AmdgpuJson<'_> {
    AmdgpuJson {
        gpu: function.module.gpu.as_deref(),
        wave_size: if let Physical::Allocated { wave_size, .. } = function.physical { wave_size } else { None },
        resources: function.allocation().map(|allocation| AllocationJson {
            vgprs: allocation.vgprs,
            sgprs: allocation.sgprs,
            agprs: allocation.agprs,
            lds: allocation.lds,
            scratch: allocation.scratch,
            occupancy: allocation.occupancy,
            vgpr_spills: allocation.vgpr_spills,
            sgpr_spills: allocation.sgpr_spills,
            dynamic_stack: allocation.has_dynamic_stack,
        }),
        occupancy: function.residency().map(|residency| WavesJson {
            registers: residency.registers,
            waves_per_simd: residency.resident,
            limiter: residency.limiter,
            next_step: residency.next_step.map(|step| MoreWavesJson {
                waves_per_simd: step.resident,
                used: step.used,
                most: step.most,
            }),
        }),
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum ArraysJson<'a> {
    Plain { shared_arrays: Vec<ArrayJson<'a>> },
    WithLifetimes { shared_arrays: Vec<LivingArrayJson<'a>>, overlay: OverlayJson<'a> },
}

#[derive(Serialize)]
pub(super) struct ArrayJson<'a> {
    name: &'a str,
    bytes: u64,
    offset: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct LivingArrayJson<'a> {
    #[serde(flatten)]
    array: ArrayJson<'a>,
    #[serde(flatten)]
    first_access: LineJson<'a>,
    lifetime: Option<LifetimeJson>,
    stays: Option<&'static str>,
    overlaid_offset: u64,
}

#[derive(Serialize)]
struct LifetimeJson {
    first: usize,
    last: usize,
}

#[derive(Serialize)]
pub(super) struct OverlayJson<'a> {
    phases: usize,
    static_shared: u64,
    saved_bytes: u64,
    blocks_per_sm: Option<u32>,
    barrier: Option<BarrierJson<'a>>,
}

#[derive(Serialize)]
struct BarrierJson<'a> {
    before_array: &'a str,
    #[serde(flatten)]
    line: LineJson<'a>,
    saved_bytes: u64,
    blocks_per_sm: Option<u32>,
}

/// Returns `None` for a function without static arrays.
pub(super) fn arrays(function: &FunctionFigures) -> Option<ArraysJson<'_>> {
    let kernel = function.kernel.as_ref()?;
    let Some(overlay) = &kernel.overlay else {
        let arrays = kernel.arrays.iter();
        let arrays =
            arrays.map(|array| ArrayJson { name: &array.name, bytes: array.bytes, offset: Some(array.offset) });
        return (!kernel.arrays.is_empty()).then(|| ArraysJson::Plain { shared_arrays: arrays.collect() });
    };

    let arrays = overlay.arrays.iter().map(|array| LivingArrayJson {
        array: ArrayJson { name: &array.name, bytes: array.bytes, offset: array.offset },
        first_access: LineJson::new(array.lines.iter().flatten().next()),
        lifetime: overlay.lifetime(array).map(|(first, last)| LifetimeJson { first, last }),
        stays: array.stays,
        overlaid_offset: array.overlaid_offset,
    });
    let overlay = OverlayJson {
        phases: overlay.phases,
        static_shared: overlay.bytes[1],
        saved_bytes: overlay.saved_bytes(),
        blocks_per_sm: overlay.blocks,
        barrier: overlay.advice.as_ref().map(|advice| BarrierJson {
            before_array: &advice.array,
            line: LineJson::new(advice.line.as_ref()),
            saved_bytes: advice.bytes,
            blocks_per_sm: advice.blocks,
        }),
    };
    Some(ArraysJson::WithLifetimes { shared_arrays: arrays.collect(), overlay })
}
