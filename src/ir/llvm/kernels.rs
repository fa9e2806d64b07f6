//! Recognises kernels, and reads their launch bounds.
//!
//! LLVM's reader has already turned `!nvvm.annotations` into attributes and calling conventions.

use inkwell::values::FunctionValue;

use super::load::attribute;
use super::value::Value;
use crate::target::{BlockSize, LaunchBounds};

// These are the numbers of LLVM's calling conventions.
const PTX_KERNEL: u32 = 71;
pub(super) const SPIR_KERNEL: u32 = 76;
pub(super) const AMDGPU_KERNEL: u32 = 91;

pub(super) fn is_kernel(symbol: Value<'_>) -> bool {
    symbol.as_function().is_some_and(|function| matches!(function.get_call_conventions(), PTX_KERNEL | AMDGPU_KERNEL))
}

pub(super) fn bounds(function: FunctionValue<'_>) -> LaunchBounds {
    let reqntid = block_attribute(function, "nvvm.reqntid");
    let (fewest_threads, most_threads) = match numbers(function, "amdgpu-flat-work-group-size")[..] {
        [fewest, most, ..] => (Some(fewest), Some(most)),
        _ => (None, None),
    };
    LaunchBounds {
        required: reqntid.or_else(|| work_group_size(function)?.parse().ok()),
        is_in_assembly: reqntid.is_some(),
        maximum: block_attribute(function, "nvvm.maxntid").or_else(|| BlockSize::new(most_threads?, 1, 1).ok()),
        fewest_threads,
        registers: numbers(function, "nvvm.maxnreg").first().copied(),
        fewest_blocks: numbers(function, "nvvm.minctasm").first().copied(),
        most_waves: numbers(function, "amdgpu-waves-per-eu").get(1).copied(),
        is_uniform: attribute(function, "uniform-work-group-size").is_some_and(|value| value != "false"),
        most_groups: numbers(function, "amdgpu-max-num-workgroups").try_into().ok(),
    }
}

/// Returns OpenCL's required work-group size, spelled as `X,Y,Z`.
pub(super) fn work_group_size(function: FunctionValue<'_>) -> Option<String> {
    let operands = Value::of(function).metadata("reqd_work_group_size")?.operands();
    let sizes: Vec<String> = operands.iter().map(|size| size.constant_bits().unwrap_or(0).to_string()).collect();
    Some(sizes.join(","))
}

fn block_attribute(function: FunctionValue<'_>, key: &str) -> Option<BlockSize> {
    attribute(function, key)?.parse().ok()
}

/// Returns the numbers of an attribute such as `"1,256"`, or none at all if it is missing or malformed.
fn numbers(function: FunctionValue<'_>, key: &str) -> Vec<u32> {
    let Some(list) = attribute(function, key) else { return Vec::new() };
    let numbers: Result<Vec<u32>, _> = list.split(',').map(|number| number.trim().parse()).collect();
    numbers.unwrap_or_default()
}
