//! The words and cells for a function's figures that several reports share.

use crate::pipeline::FunctionFigures;
use crate::target::Target;

pub(super) fn kind(function: &FunctionFigures) -> &'static str {
    if function.kernel { "kernel" } else { "device" }
}

/// Returns the peak with callees, followed by `+` if it may be higher still.
pub(super) fn depth_cell(function: &FunctionFigures) -> String {
    format!("{}{}", function.depth.units, if function.depth.is_lower_bound { "+" } else { "" })
}

/// Returns the bytes of ptxas's spill stores and spill loads together.
pub(super) fn spill_bytes(function: &FunctionFigures) -> Option<u32> {
    function.ptxas.and(function.spill_bytes())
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

/// Returns the next step of occupancy and what it takes, such as `3 at 80 registers (-4)`.
pub(super) fn next_step_cell(function: &FunctionFigures) -> String {
    if let Some(residency) = &function.residency
        && let Some(step) = residency.next_step
    {
        format!("{} at {} {} (-{})", step.resident, step.most, limiter_unit(residency.limiter), step.used - step.most)
    } else {
        "-".into()
    }
}
