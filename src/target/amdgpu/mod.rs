//! AMDGPU: its register files, its GPUs, and the passes that matter to an analysis.

mod allocation;
mod gpu;
mod registers;
mod target_id;

pub(crate) use allocation::{Allocation, allocations};
pub(crate) use gpu::{AmdGpu, ComputeUnit, Usage};
pub(crate) use registers::{Lanes, class_named, lanes, physical_lanes, register_name};
pub(crate) use target_id::TargetId;

/// Before this pass come the IR passes that a lowered module has already been through.
pub(crate) const SELECTOR: &str = "amdgpu-isel";

/// Returns the pass after which little is reordered before registers are allocated.
pub(crate) fn last_pass_to_shape_pressure(is_unoptimised: bool) -> &'static str {
    if is_unoptimised { "twoaddressinstruction" } else { "machine-scheduler" }
}
