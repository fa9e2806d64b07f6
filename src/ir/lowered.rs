//! IR that AMDGPU's code generator has already lowered.

use std::collections::BTreeSet;

use inkwell::module::Module;
use inkwell::values::FunctionValue;

use super::guard::with_context;
use super::load::{Unread, attribute, is_bitcode, layout_of, load, save, set_attribute};
use super::read_symbols::is_kernel;
use super::value::{Kind, Opcode, Value, definitions};
use crate::Error;
use crate::target::SHARED_ADDRESS_SPACE;

const CONTROL_FLOW: [&str; 5] = ["if", "else", "if.break", "loop", "end.cf"];
const MODULE_LDS: &str = "llvm.amdgcn.module.lds";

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
