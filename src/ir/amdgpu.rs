//! AMDGPU's kernel attributes, and IR that its code generator has already lowered.

use std::collections::BTreeSet;

use inkwell::module::Module;
use inkwell::targets::{TargetData, TargetMachine};
use inkwell::values::FunctionValue;

use super::guard::with_context;
use super::load::{Unread, attribute, is_bitcode, layout_of, load, save, set_attribute};
use super::read_symbols::{bounds, is_kernel};
use super::specialize::run_on;
use super::value::{Kind, Opcode, Value, definitions};
use crate::Error;
use crate::target::{BlockSize, SHARED_ADDRESS_SPACE};

const LARGEST_GROUP: u64 = 1024;
const FIRST_VERSION_WITH_HIDDEN_SIZES: u64 = 500;
/// Offsets among the hidden arguments. Sizes and remainders are three 16-bit words each.
const GROUP_SIZES: i64 = 12;
const REMAINDERS: i64 = 18;
const GRID_DIMENSIONS: i64 = 64;
/// In the dispatch packet.
const PACKET_GROUP_SIZES: i64 = 4;

const CONTROL_FLOW: [&str; 5] = ["if", "else", "if.break", "loop", "end.cf"];
const MODULE_LDS: &str = "llvm.amdgcn.module.lds";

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
    let most = flat_limit.map_or(LARGEST_GROUP, |limit| limit.threads().into());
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

/// A module that was printed after code generation.
#[derive(Clone, Debug)]
pub(crate) struct Lowered {
    /// The functions with control-flow intrinsics, each with the wave size that those are for.
    pub waves: BTreeSet<(String, u32)>,
    /// A function with a branch or an access to LDS that the code generator has not seen.
    pub unlowered: Option<String>,
    /// The module with what today's instruction selection expects of it, if it lacked any of that.
    pub upgraded: Option<Vec<u8>>,
}

pub(crate) fn lowered(unread: Unread<'_>) -> Result<Option<Lowered>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let (mut waves, mut unlowered) = (BTreeSet::new(), None);
        for function in definitions(&module) {
            for instruction in function.instructions() {
                waves.extend(wave_size(instruction).map(|wave| (function.name(), wave)));
                let is_unlowered = || is_unlowered_branch(instruction) || is_unlowered_lds(function, instruction);
                unlowered = unlowered.or_else(|| is_unlowered().then(|| function.name()));
            }
        }
        // Other marks prove nothing, since front ends write them too, and without these calls plain llc copes.
        if waves.is_empty() {
            return Ok(None);
        }
        let upgraded = pin_module_lds(&module).then(|| save(&module, is_bitcode(unread.bytes)));
        Ok(Some(Lowered { waves, unlowered, upgraded }))
    })
}

/// Of a call such as `llvm.amdgcn.if.i64`.
fn wave_size(call: Value<'_>) -> Option<u32> {
    let name = call.callee()?.name();
    let (operation, mask) = name.strip_prefix("llvm.amdgcn.")?.rsplit_once(".i")?;
    mask.parse().ok().filter(|_| CONTROL_FLOW.contains(&operation.trim_end_matches(".i32").trim_end_matches(".i64")))
}

/// The code generator marks each conditional branch as uniform, or hands it to an intrinsic. It leaves no switch.
fn is_unlowered_branch(instruction: Value<'_>) -> bool {
    let is_handled = |condition: Value<'_>| {
        let source =
            if condition.opcode() == Some(Opcode::LLVMExtractValue) { condition.operands()[0] } else { condition };
        let is_marked =
            ["amdgpu.uniform", "structurizecfg.uniform"].iter().any(|mark| instruction.metadata(mark).is_some());
        is_marked
            || wave_size(source).is_some()
            || !(condition.is_instruction() || condition.kind() == Kind::LLVMArgumentValueKind)
    };
    instruction.opcode() == Some(Opcode::LLVMSwitch)
        || instruction.condition().is_some_and(|condition| !is_handled(condition))
}

/// The code generator gives each array that a callee uses an address, or puts it into a structure of its own.
fn is_unlowered_lds(function: Value<'_>, instruction: Value<'_>) -> bool {
    let mut pending = if function.as_function().is_some_and(is_kernel) { Vec::new() } else { instruction.operands() };
    while let Some(operand) = pending.pop() {
        let is_laid_out =
            || operand.name().starts_with("llvm.amdgcn.") || operand.metadata("absolute_symbol").is_some();
        if operand.is_symbol() && operand.type_of().address_space() == Some(SHARED_ADDRESS_SPACE) && !is_laid_out() {
            return true;
        }
        pending.extend(
            (operand.kind() == Kind::LLVMConstantExprValueKind).then(|| operand.operands()).into_iter().flatten(),
        );
    }
    false
}

/// Up to LLVM 16, selection itself put the LDS that callees use at address 0 of every kernel. Today's reads that from
/// the module, and without it would let a kernel's own arrays overlap them.
fn pin_module_lds(module: &Module<'_>) -> bool {
    let Some(shared) = module.get_global(MODULE_LDS).map(Value::of) else { return false };
    let kernels = || module.get_functions().filter(|&function| is_kernel(function));
    if kernels().any(|kernel| attribute(kernel, "amdgpu-lds-size").is_some()) {
        return false;
    }
    let bytes = shared.inner_type().map_or(0, |contents| contents.bytes(&layout_of(module)));
    shared.set_bounds("absolute_symbol", 32, [0, 1]);
    let needs_it = |kernel: &FunctionValue<'_>| attribute(*kernel, "amdgpu-elide-module-lds").is_none();
    kernels().filter(needs_it).for_each(|kernel| set_attribute(kernel, "amdgpu-lds-size", &bytes.to_string()));
    true
}
