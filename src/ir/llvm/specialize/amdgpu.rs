//! Folds a known block into AMDGPU's reads of a launch's shape, which are loads from the dispatch packet or from the
//! kernel's hidden arguments.

use std::ops::Range;

use inkwell::module::Module;
use inkwell::targets::{TargetData, TargetMachine};
use inkwell::values::FunctionValue;

use crate::Error;
use crate::ir::llvm::kernels::bounds;
use crate::ir::llvm::load::{layout_of, run_on, set_attribute};
use crate::ir::llvm::value::{Opcode, Value};
use crate::target::{BlockSize, MOST_THREADS};

const HIDDEN_ARGUMENTS: &str = "llvm.amdgcn.implicitarg.ptr";
const DISPATCH_PACKET: &str = "llvm.amdgcn.dispatch.ptr";
const FIRST_VERSION_WITH_HIDDEN_SIZES: u64 = 500;

// These are offsets in bytes. Sizes and remainders are three 16-bit words each.
const HIDDEN_GROUP_SIZES: i64 = 12;
const HIDDEN_REMAINDERS: i64 = 18;
const HIDDEN_GRID_DIMENSIONS: i64 = 64;
const PACKET_GROUP_SIZES: i64 = 4;

/// A 16-bit field that describes a launch.
#[derive(Clone, Copy)]
enum LaunchField {
    GroupSize {
        axis: usize,
    },
    /// The size of the partial group at the end of an axis.
    Remainder {
        axis: usize,
    },
    /// The number of dimensions that the grid has.
    GridDimensions,
}

/// Declares that `kernel` is launched with this block and no other.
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
    let reads_launch = |call| is_call_of(call, HIDDEN_ARGUMENTS) || is_call_of(call, DISPATCH_PACKET);
    if !function.instructions().into_iter().any(reads_launch) {
        return Ok(false);
    }
    // The pass knows only loads at a constant offset, each the one user of its address.
    run_on(function, c"sroa,early-cse,instcombine<no-verify-fixpoint>,amdgpu-lower-kernel-attributes", machine)?;

    let has_hidden_sizes = code_object_version(module).is_none_or(|version| version >= FIRST_VERSION_WITH_HIDDEN_SIZES);
    let largest_block = function.as_function().and_then(|function| bounds(function).maximum);
    let most_threads = largest_block.map_or(MOST_THREADS, BlockSize::threads);
    let layout = layout_of(module);
    for instruction in function.instructions() {
        let Some(field) = loaded_field(instruction, has_hidden_sizes, &layout) else { continue };
        let range = possible_values(field, exact, most_threads.into());
        if range.start + 1 == range.end {
            instruction.replace_with_constant(range.start);
        } else {
            instruction.set_range("range", module.get_context().i16_type(), range);
        }
    }
    Ok(true)
}

fn is_call_of(instruction: Value<'_>, intrinsic: &str) -> bool {
    instruction.callee().is_some_and(|callee| callee.name() == intrinsic)
}

fn code_object_version(module: &Module<'_>) -> Option<u64> {
    let flag = module.get_flag("amdhsa_code_object_version")?;
    Value::of(flag).operands().first()?.constant_bits()
}

/// Returns the field of the launch that `instruction` loads, if it loads one.
fn loaded_field(instruction: Value<'_>, has_hidden_sizes: bool, layout: &TargetData) -> Option<LaunchField> {
    if !instruction.is_plain_load() || instruction.type_of().integer_bits() != Some(16) {
        return None;
    }
    let (base, offset) = base_and_offset(instruction.operands()[0], layout)?;
    let axis_from = |x_offset: i64| [x_offset, x_offset + 2, x_offset + 4].iter().position(|&word| word == offset);

    if is_call_of(base, DISPATCH_PACKET) {
        return Some(LaunchField::GroupSize { axis: axis_from(PACKET_GROUP_SIZES)? });
    }
    if !has_hidden_sizes || !is_call_of(base, HIDDEN_ARGUMENTS) {
        return None;
    }
    if let Some(axis) = axis_from(HIDDEN_GROUP_SIZES) {
        Some(LaunchField::GroupSize { axis })
    } else if let Some(axis) = axis_from(HIDDEN_REMAINDERS) {
        Some(LaunchField::Remainder { axis })
    } else if offset == HIDDEN_GRID_DIMENSIONS {
        Some(LaunchField::GridDimensions)
    } else {
        None
    }
}

fn possible_values(field: LaunchField, exact: Option<BlockSize>, most_threads: u64) -> Range<u64> {
    let sizes = exact.map(|block| block.dimensions().map(u64::from));
    match (field, sizes) {
        (LaunchField::GroupSize { axis }, Some(sizes)) => sizes[axis]..sizes[axis] + 1,
        (LaunchField::GroupSize { .. }, None) => 1..most_threads + 1,
        (LaunchField::Remainder { axis }, Some(sizes)) => 0..sizes[axis],
        (LaunchField::Remainder { .. }, None) => 0..most_threads,
        // A launch may have more dimensions than the group's shape needs, but not fewer.
        (LaunchField::GridDimensions, Some([_, _, z])) if z > 1 => 3..4,
        (LaunchField::GridDimensions, Some([_, y, _])) if y > 1 => 2..4,
        (LaunchField::GridDimensions, _) => 1..4,
    }
}

/// Splits an address into the pointer that it is computed from and a constant number of bytes.
fn base_and_offset<'c>(mut address: Value<'c>, layout: &TargetData) -> Option<(Value<'c>, i64)> {
    let mut offset = 0_i64;
    while address.has_opcode(Opcode::LLVMGetElementPtr) {
        offset = offset.checked_add(address.constant_offset(layout)?)?;
        address = address.operands()[0];
    }
    Some((address, offset))
}
