//! Recognises IR that AMDGPU's code generator has already lowered, and brings it up to date.

use std::collections::BTreeSet;

use inkwell::module::Module;
use inkwell::values::FunctionValue;

use super::context::with_context;
use super::kernels::is_kernel;
use super::load::{attribute, layout_of, load, save, set_attribute};
use super::shared_arrays::is_shared;
use super::value::{Kind, Opcode, Value, definitions};
use crate::Error;
use crate::ir::plain::Lowered;
use crate::ir::unread::{Unread, is_bitcode};

const CONTROL_FLOW: [&str; 5] = ["if", "else", "if.break", "loop", "end.cf"];
const MODULE_LDS: &str = "llvm.amdgcn.module.lds";

/// Returns `None` unless the module calls the intrinsics that the code generator makes of branches.
///
/// Other marks prove nothing, since front ends write them too, and without these calls plain llc copes.
pub(crate) fn lowered(unread: Unread<'_>) -> Result<Option<Lowered>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut waves = BTreeSet::new();
        for function in definitions(&module) {
            for wave in function.instructions().into_iter().filter_map(wave_size) {
                waves.insert((function.name(), wave));
            }
        }
        if waves.is_empty() {
            return Ok(None);
        }

        let unlowered = definitions(&module).find(|&function| has_unlowered_code(function)).map(Value::name);
        let has_changed = pin_module_lds(&module);
        let upgraded = if has_changed { Some(save(&module, is_bitcode(unread.bytes))) } else { None };
        Ok(Some(Lowered { waves, unlowered, upgraded }))
    })
}

/// Returns the wave size of a call such as `llvm.amdgcn.if.i64`, which is the width of its mask.
fn wave_size(call: Value<'_>) -> Option<u32> {
    let name = call.callee()?.name();
    let (operation, mask_bits) = name.strip_prefix("llvm.amdgcn.")?.rsplit_once(".i")?;
    // Some of these intrinsics have two types in their name.
    let operation = operation.trim_end_matches(".i32").trim_end_matches(".i64");
    if CONTROL_FLOW.contains(&operation) { mask_bits.parse().ok() } else { None }
}

fn has_unlowered_code(function: Value<'_>) -> bool {
    let instructions = function.instructions();
    // A kernel may name its own arrays even after lowering.
    instructions.iter().copied().any(is_unlowered_branch)
        || (!is_kernel(function) && instructions.into_iter().any(uses_unplaced_lds))
}

/// The code generator marks each conditional branch as uniform, or hands it to an intrinsic. It leaves no switch.
fn is_unlowered_branch(instruction: Value<'_>) -> bool {
    if instruction.has_opcode(Opcode::LLVMSwitch) {
        return true;
    }
    let Some(condition) = instruction.condition() else { return false };

    let is_uniform =
        instruction.metadata("amdgpu.uniform").is_some() || instruction.metadata("structurizecfg.uniform").is_some();
    let source = if condition.has_opcode(Opcode::LLVMExtractValue) { condition.operands()[0] } else { condition };
    let is_from_intrinsic = wave_size(source).is_some();
    condition.is_runtime_value() && !is_uniform && !is_from_intrinsic
}

/// The code generator gives each array that a callee uses an address, or puts it into a structure of its own.
fn uses_unplaced_lds(instruction: Value<'_>) -> bool {
    let mut worklist = instruction.operands();
    while let Some(operand) = worklist.pop() {
        if operand.kind() == Kind::LLVMConstantExprValueKind {
            worklist.extend(operand.operands());
        } else if operand.is_symbol() && is_shared(operand) {
            let is_placed = operand.name().starts_with("llvm.amdgcn.") || operand.metadata("absolute_symbol").is_some();
            if !is_placed {
                return true;
            }
        }
    }
    false
}

/// Records that the LDS which callees use is at address 0 of every kernel. Returns whether that changed the module.
///
/// Up to LLVM 16, instruction selection itself put it there. Today's reads that from the module, and without it would
/// let a kernel's own arrays overlap it.
fn pin_module_lds(module: &Module<'_>) -> bool {
    let Some(module_lds) = module.get_global(MODULE_LDS).map(Value::of) else { return false };
    let kernels: Vec<FunctionValue<'_>> =
        module.get_functions().filter(|&function| is_kernel(Value::of(function))).collect();
    if kernels.iter().any(|&kernel| attribute(kernel, "amdgpu-lds-size").is_some()) {
        return false;
    }

    module_lds.set_range("absolute_symbol", module.get_context().i32_type(), 0..1);
    let bytes = module_lds.inner_type().map_or(0, |contents| contents.bytes(&layout_of(module)));
    for kernel in kernels {
        if attribute(kernel, "amdgpu-elide-module-lds").is_none() {
            set_attribute(kernel, "amdgpu-lds-size", &bytes.to_string());
        }
    }
    true
}
