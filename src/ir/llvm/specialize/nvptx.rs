//! Folds a known block into the reads of NVPTX's special registers.

use inkwell::attributes::AttributeLoc;
use inkwell::values::FunctionValue;

use super::known_block::KnownBlock;
use crate::ir::llvm::load::set_attribute;
use crate::ir::llvm::value::Value;
use crate::target::BlockSize;

/// Makes a launch of `kernel` with any other block fail.
pub(super) fn require(kernel: FunctionValue<'_>, block: BlockSize) {
    let [x, y, z] = block.dimensions();
    // ptxas rejects a kernel that has both.
    kernel.remove_string_attribute(AttributeLoc::Function, "nvvm.maxntid");
    set_attribute(kernel, "nvvm.reqntid", &format!("{x},{y},{z}"));
}

/// Turns the reads of `ntid` and `tid` into constants, or gives them ranges. Returns whether it changed any.
pub(super) fn fold_special_registers(function: Value<'_>, block: KnownBlock) -> bool {
    let word = function.type_of().context().i32_type();
    let mut has_changed = false;
    for call in function.instructions() {
        let Some(name) = call.callee().map(Value::name) else { continue };
        let Some((register, axis)) = register_and_axis(&name) else { continue };
        let exact_size = block.exact.map(|exact| exact.dimensions()[axis]);
        let Some(most) = exact_size.or(block.most_threads).map(u64::from) else { continue };

        match register {
            "ntid" if exact_size.is_some() => call.replace_with_constant(most),
            "ntid" => call.set_range("range", word, 1..most + 1),
            "tid" if most == 1 => call.replace_with_constant(0),
            "tid" => call.set_range("range", word, 0..most),
            _ => continue,
        }
        has_changed = true;
    }
    has_changed
}

/// Returns `tid` and 1 for `llvm.nvvm.read.ptx.sreg.tid.y`, and so on.
fn register_and_axis(intrinsic: &str) -> Option<(&str, usize)> {
    let (register, axis) = intrinsic.strip_prefix("llvm.nvvm.read.ptx.sreg.")?.split_once('.')?;
    Some((register, ["x", "y", "z"].iter().position(|&name| name == axis)?))
}
