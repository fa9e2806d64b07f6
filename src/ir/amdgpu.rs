//! AMDGPU's kernel attributes, and the reads of a launch's shape that follow from them.

use inkwell::module::Module;
use inkwell::targets::{TargetData, TargetMachine};
use inkwell::values::FunctionValue;

use super::load::{layout_of, run_on, set_attribute};
use super::read_symbols::bounds;
use super::value::{Opcode, Value};
use crate::Error;
use crate::target::{BlockSize, MOST_THREADS};

const FIRST_VERSION_WITH_HIDDEN_SIZES: u64 = 500;
/// Offsets among the hidden arguments. Sizes and remainders are three 16-bit words each.
const GROUP_SIZES: i64 = 12;
const REMAINDERS: i64 = 18;
const GRID_DIMENSIONS: i64 = 64;
/// In the dispatch packet.
const PACKET_GROUP_SIZES: i64 = 4;

pub(super) fn require(kernel: FunctionValue<'_>, block: BlockSize) {
    let context = kernel.get_type().get_context();
    let sizes = block.dimensions().map(|size| context.i32_type().const_int(size.into(), false).into());
    kernel.as_global_value().set_metadata(context.metadata_node(&sizes), context.get_kind_id("reqd_work_group_size"));
    set_attribute(kernel, "amdgpu-flat-work-group-size", &format!("{0},{0}", block.threads()));
}

/// Runs LLVM's own pass, and adds the ranges that it lacks. Returns whether the function reads anything that they cover.
pub(super) fn fold_kernel_attributes(
    module: &Module<'_>,
    function: Value<'_>,
    exact: Option<BlockSize>,
    machine: &TargetMachine,
) -> Result<bool, Error> {
    let is_base = |call: &Value<'_>, name: &str| {
        call.callee().is_some_and(|callee| callee.name() == format!("llvm.amdgcn.{name}.ptr"))
    };
    if !function.instructions().iter().any(|call| is_base(call, "implicitarg") || is_base(call, "dispatch")) {
        return Ok(false);
    }
    // The pass knows only loads at a constant offset, each the one user of its address.
    run_on(function, c"sroa,early-cse,instcombine<no-verify-fixpoint>,amdgpu-lower-kernel-attributes", machine)?;

    let version = module
        .get_flag("amdhsa_code_object_version")
        .and_then(|flag| Value::of(flag).operands().first()?.constant_bits());
    let has_hidden_sizes = version.is_none_or(|version| version >= FIRST_VERSION_WITH_HIDDEN_SIZES);
    let flat_limit = function.as_function().and_then(|function| bounds(function).maximum);
    let most = u64::from(flat_limit.map_or(MOST_THREADS, BlockSize::threads));
    let layout = layout_of(module);
    for load in function
        .instructions()
        .into_iter()
        .filter(|load| load.opcode() == Some(Opcode::LLVMLoad) && !load.is_volatile())
    {
        let Some((base, offset)) =
            base_and_offset(load.operands()[0], &layout).filter(|_| load.type_of().integer_bits() == Some(16))
        else {
            continue;
        };
        let axis = |first: i64| [0, 2, 4].iter().position(|step| first + step == offset);
        let size = |axis: usize| exact.map(|block| u64::from(block.dimensions()[axis]));
        let is_hidden = has_hidden_sizes && is_base(&base, "implicitarg");
        let sizes_at =
            if is_hidden { Some(GROUP_SIZES) } else { is_base(&base, "dispatch").then_some(PACKET_GROUP_SIZES) };
        let range = match (sizes_at.and_then(axis), axis(REMAINDERS)) {
            (Some(axis), _) => size(axis).map_or([1, most + 1], |size| [size, size + 1]),
            (_, Some(axis)) if is_hidden => [0, size(axis).unwrap_or(most)],
            // A launch may have more dimensions than the group's shape needs, but not fewer.
            _ if is_hidden && offset == GRID_DIMENSIONS => {
                [(1..3).rfind(|&axis| size(axis) > Some(1)).unwrap_or(0) as u64 + 1, 4]
            }
            _ => continue,
        };
        if range[0] + 1 == range[1] {
            load.replace_with_constant(range[0])
        } else {
            load.set_bounds("range", 16, range)
        }
    }
    Ok(true)
}

fn base_and_offset<'c>(mut address: Value<'c>, layout: &TargetData) -> Option<(Value<'c>, i64)> {
    let mut offset = 0_i64;
    while address.opcode() == Some(Opcode::LLVMGetElementPtr) {
        (address, offset) = (address.operands()[0], offset.checked_add(address.constant_offset(layout)?)?);
    }
    Some((address, offset))
}
