//! What several reports say of a function's figures: their words and cells, and the caveats on what they leave out.

use std::collections::BTreeSet;

use super::short_names::ShortNames;
use super::text::{or_dash, printable};
use crate::front::PassedOver;
use crate::inspect::{Analyzed, FunctionFigures, VirtualFigures};
use crate::target::Target;
use crate::target::amdgpu::TargetId;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::Multiprocessor;

pub(super) fn kind(function: &FunctionFigures) -> &'static str {
    if function.is_kernel() { "kernel" } else { "device" }
}

/// Returns the bytes of shared memory as a table shows them, such as `0 + 4096`.
pub(super) fn static_and_dynamic(fixed: Option<u64>, dynamic: Option<u32>) -> String {
    match dynamic {
        Some(dynamic @ 1..) => format!("{} + {dynamic}", or_dash(fixed)),
        _ => or_dash(fixed),
    }
}

/// Returns the function's name in a table, which says if regroom has rewritten it.
pub(super) fn marked_name(function: &FunctionFigures, names: &ShortNames<'_>) -> String {
    names.labelled(function) + if function.is_rewritten() { " (rewritten)" } else { "" }
}

/// Returns the peak with callees, followed by `+` if it may be higher still.
pub(super) fn depth_cell(function: &VirtualFigures) -> String {
    format!("{}{}", function.depth.units, if function.depth.is_lower_bound { "+" } else { "" })
}

/// Returns the bytes of the stack, followed by `+` if it may grow beyond them.
pub(super) fn stack_cell(function: &FunctionFigures) -> String {
    or_dash(function.stack_bytes()) + if function.is_stack_unbounded() { "+" } else { "" }
}

/// Returns what a target's occupancy is counted in.
pub(super) fn occupancy_unit(target: Target) -> &'static str {
    match target {
        Target::Nvptx => "blocks per SM",
        Target::Amdgpu => "waves per SIMD",
    }
}

/// Returns what the resource that limits occupancy is counted in.
pub(super) fn limiter_unit(limiter: &str) -> &'static str {
    match limiter {
        "lds" => "LDS bytes",
        "sgprs" => "SGPRs",
        "vgprs" => "VGPRs",
        _ => "registers",
    }
}

/// Returns the next step of occupancy and what it takes, such as `3 at 80 registers (-4)`, or what a fault prevents.
pub(super) fn next_step_cell(function: &FunctionFigures) -> String {
    if let Some(fault) = function.faults().first() {
        fault.stage().kind().replace('-', " ")
    } else if let Some(residency) = function.residency()
        && let Some(step) = residency.next_step
    {
        format!("{} at {} {} (-{})", step.resident, step.most, limiter_unit(residency.limiter), step.used - step.most)
    } else {
        "-".into()
    }
}

/// Returns a sentence for each caveat that applies.
pub(super) fn caveats(analyzed: &Analyzed) -> Vec<String> {
    // With a profile, nothing needs to be known of a kernel that did not run.
    let is_meant = |function: &&FunctionFigures| {
        function.heat().is_some() || (function.is_kernel() && analyzed.coverage.is_none())
    };
    let kernels: Vec<&FunctionFigures> = analyzed.functions.iter().filter(is_meant).collect();
    let mut lines = Vec::new();

    if let Some(gpu) = analyzed.coverage.as_ref().and_then(|coverage| coverage.gpu) {
        let is_earlier = |built: Gpu| gpu.runs(built) && built.capability() != gpu.capability();
        if kernels.iter().any(|kernel| analyzed.gpu_of(kernel).and_then(|gpu| gpu.parse().ok()).is_some_and(is_earlier))
        {
            lines.push(format!("A kernel that has a time has the occupancy of {gpu}, on which it ran."));
        }
    }
    if analyzed.is_debug_build {
        lines.push("These are the figures of a debug build, which ptxas does not optimise.".to_owned());
    }
    if analyzed.target == Target::Nvptx && !kernels.is_empty() {
        let gpus: BTreeSet<Option<&str>> = kernels.iter().map(|kernel| analyzed.gpu_of(kernel)).collect();
        if gpus.contains(&None) {
            lines.push("ptxas and occupancy need a GPU: give --mcpu.".into());
        }
        let unknown: Vec<&str> = gpus.into_iter().flatten().filter(|gpu| !is_occupancy_known(gpu)).collect();
        if !unknown.is_empty() {
            let unknown = unknown.join(", ");
            lines.push(format!("Occupancy is known for the GPUs from sm_70 to sm_121, and not for {unknown}."));
        }
        if kernels.iter().any(|kernel| kernel.block().is_none()) {
            lines.push("Occupancy needs a block size: give --block.".into());
        }
    }
    let omits_dynamic = |kernel: &FunctionFigures| kernel.omits_dynamic_shared() && kernel.residency().is_some();
    if kernels.iter().any(|kernel| omits_dynamic(kernel) && kernel.virtual_figures.is_some()) {
        lines.push("Dynamic shared memory is used but counted as 0 bytes: give --dynamic-shared.".into());
    } else if kernels.iter().any(|kernel| omits_dynamic(kernel)) {
        let fact = match analyzed.target {
            Target::Nvptx => "A cubin does not record dynamic shared memory",
            Target::Amdgpu => "A code object does not record dynamic LDS",
        };
        lines.push(format!("{fact}, so it is counted as 0 bytes: give --dynamic-shared."));
    }
    lines.extend(caveats_of_amd_targets(&kernels));
    lines.extend(caveats_of_binaries(analyzed));
    for (input, gpus) in &analyzed.ptx_only {
        let gpus: Vec<String> = gpus.iter().map(Gpu::to_string).collect();
        lines.push(format!(
            "{} has only PTX for {}, which the driver assembles for any GPU from there on that has no machine code. It \
             is not listed: give --mcpu to assemble it.",
            printable(input),
            gpus.join(", ")
        ));
    }
    if kernels.iter().any(|kernel| has_dynamic_stack(kernel)) {
        lines.push(
            "Scratch marked + is a dynamic stack: recursion, unknown callees or variable arrays need more.".into(),
        );
    }
    lines.extend(analyzed.passed_over.and_then(PassedOver::phrase).map(|phrase| phrase + "."));
    lines
}

fn caveats_of_amd_targets(kernels: &[&FunctionFigures]) -> Vec<String> {
    let (mut targets, mut unknown) = (BTreeSet::new(), BTreeSet::new());
    for kernel in kernels.iter().filter(|kernel| kernel.allocation().is_some() && kernel.is_from_binary()) {
        targets.extend(kernel.module.gpu.as_deref());
        if kernel.residency().is_none() && kernel.faults().is_empty() {
            unknown.extend(kernel.module.gpu.as_deref());
        }
    }

    let mut lines = Vec::new();
    for target in targets.into_iter().filter_map(|target| target.parse::<TargetId>().ok()) {
        if let Some(gpu) = target.gpu().filter(|_| target.is_generic()) {
            lines.push(format!("Code for {target} has the occupancy of {gpu}. No GPU of that family has less room."));
        }
    }
    if !unknown.is_empty() {
        let unknown = Vec::from_iter(unknown).join(", ");
        lines.push(format!("Occupancy is known for the GPUs from gfx900 to gfx1201, and not for {unknown}."));
    }
    lines
}

fn caveats_of_binaries(analyzed: &Analyzed) -> Vec<String> {
    let kernels = analyzed.functions.iter().filter(|function| function.is_kernel());
    let shipped: Vec<_> = kernels.filter_map(|kernel| kernel.shipped()).collect();
    let mut lines = Vec::new();
    if shipped.iter().any(|kernel| kernel.reserved_shared > 0) {
        lines.push("From sm_90 on, a cubin's shared bytes include the 1024 that the driver keeps.");
    }
    if shipped.iter().any(|kernel| !kernel.knows_spills) {
        lines.push("Spills marked ? cannot be told from local arrays: ptxas marks them only since CUDA 12.6.");
    }
    if shipped.iter().any(|kernel| kernel.is_stack_unbounded) {
        lines.push("A stack marked + has no bound: the kernel recurses, or calls through a pointer.");
    }
    if shipped.iter().any(|kernel| kernel.is_relocatable) {
        lines
            .push("Some code is yet to be linked, which can add registers, stack and shared memory: give the program.");
    }
    lines.into_iter().map(String::from).collect()
}

/// Returns the caveats, one on each line.
pub(super) fn caveats_text(analyzed: &Analyzed) -> String {
    caveats(analyzed).into_iter().map(|caveat| caveat + "\n").collect()
}

fn is_occupancy_known(gpu: &str) -> bool {
    gpu.parse().is_ok_and(|gpu| Multiprocessor::of(gpu).is_some())
}

fn has_dynamic_stack(kernel: &FunctionFigures) -> bool {
    kernel.allocation().is_some_and(|allocation| allocation.has_dynamic_stack == Some(true))
}
