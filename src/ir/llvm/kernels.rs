//! Recognises kernels, reads their launch bounds, and repeats those in the spelling that llc 19 and 20 read.
//!
//! LLVM 22's reader turns `!nvvm.annotations` into attributes and calling conventions. The older versions ignore such
//! attributes without a word, so a module that regroom has rewritten would lose bounds that its code may rely on.

use inkwell::attributes::AttributeLoc;
use inkwell::module::Module;
use inkwell::values::FunctionValue;

use super::load::{attribute, set_attribute};
use super::value::Value;
use crate::Error;
use crate::target::{BlockSize, LaunchBounds, NewLimits};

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
        fewest_waves: numbers(function, "amdgpu-waves-per-eu").first().copied(),
        most_vgprs: numbers(function, "amdgpu-num-vgpr").first().copied().filter(|&most| most > 0),
        is_uniform: attribute(function, "uniform-work-group-size").is_some_and(|value| value != "false"),
        most_groups: numbers(function, "amdgpu-max-num-workgroups").try_into().ok(),
    }
}

/// Changes those limits of an AMD function that `limits` names, and keeps the other end of each range.
pub(super) fn set_limits(function: FunctionValue<'_>, limits: NewLimits) {
    let old = bounds(function);
    if let Some(most) = limits.threads {
        let fewest = old.fewest_threads.unwrap_or(1).min(most);
        set_attribute(function, "amdgpu-flat-work-group-size", &format!("{fewest},{most}"));
    }
    if let Some(fewest) = limits.waves {
        let most = old.most_waves.map(|most| format!(",{most}")).unwrap_or_default();
        set_attribute(function, "amdgpu-waves-per-eu", &format!("{fewest}{most}"));
    }
    if limits.removes_num_vgpr {
        function.remove_string_attribute(AttributeLoc::Function, "amdgpu-num-vgpr");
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

/// This lists each attribute, with the annotation for each of its numbers.
const SPELLINGS: [(&str, &[&str]); 6] = [
    ("nvvm.reqntid", &["reqntidx", "reqntidy", "reqntidz"]),
    ("nvvm.maxntid", &["maxntidx", "maxntidy", "maxntidz"]),
    ("nvvm.cluster_dim", &["cluster_dim_x", "cluster_dim_y", "cluster_dim_z"]),
    ("nvvm.maxnreg", &["maxnreg"]),
    ("nvvm.minctasm", &["minctasm"]),
    ("nvvm.maxclusterrank", &["maxclusterrank"]),
];

pub(super) fn annotate_bounds(module: &Module<'_>) -> Result<(), Error> {
    let context = module.get_context();
    for function in module.get_functions() {
        for (name, keys) in SPELLINGS {
            let numbers = attribute(function, name).unwrap_or_default();
            for (key, number) in keys.iter().zip(numbers.split(',')) {
                let Ok(number) = number.trim().parse() else { continue };
                let node = context.metadata_node(&[
                    function.as_global_value().as_pointer_value().into(),
                    context.metadata_string(key).into(),
                    context.i32_type().const_int(number, false).into(),
                ]);
                let added = module.add_global_metadata("nvvm.annotations", &node);
                added.map_err(|reason| Error::tool(format!("LLVM cannot annotate a kernel: {reason}")))?;
            }
        }
    }
    Ok(())
}
