//! Finds where AMDGPU's code generator puts each array, by running its pass and watching what becomes of an address.

use std::collections::BTreeMap;

use inkwell::module::Module;
use inkwell::targets::{TargetData, TargetMachine};
use rustc_hash::FxHashSet;

use super::kernels::is_kernel;
use super::load::{layout_of, run_passes};
use super::shared_arrays::is_shared;
use super::value::{Opcode, Value, definitions};
use crate::Error;

/// Returns the offsets by kernel and array. One that a callee uses is the same in all kernels, and goes by no kernel.
///
/// The module is lowered afterwards. An array that a callee looks up in a table at run time gets no offset.
pub(super) fn lds_offsets(
    module: &Module<'_>,
    machine: &TargetMachine,
) -> Result<BTreeMap<(Option<String>, String), u64>, Error> {
    let layout = layout_of(module);
    let mut watched = BTreeMap::new();
    for function in definitions(module) {
        let kernel = is_kernel(function).then(|| function.name());
        for instruction in function.instructions() {
            for (position, operand) in instruction.operands().into_iter().enumerate() {
                if let Some((array, offset)) = constant_address(operand, &layout) {
                    watched.entry((kernel.clone(), array.name())).or_insert((instruction, position, offset));
                }
            }
        }
    }

    run_passes(module, "amdgpu-lower-module-lds", machine)?;
    // The handle of an instruction that the pass has erased must not be read.
    let remaining: FxHashSet<Value<'_>> = definitions(module).flat_map(Value::instructions).collect();
    let mut offsets = BTreeMap::new();
    for (key, (instruction, position, within_array)) in watched {
        if remaining.contains(&instruction)
            && let Some(&operand) = instruction.operands().get(position)
            && let Some((frame, within_frame)) = constant_address(operand, &layout)
            && let Some(start) =
                frame.metadata("absolute_symbol").and_then(|range| range.operands().first()?.constant_bits())
            && let Some(offset) = start.checked_add_signed(within_frame.saturating_sub(within_array))
        {
            offsets.insert(key, offset);
        }
    }
    Ok(offsets)
}

/// Returns the variable in LDS that an address is a constant offset into, and that offset.
fn constant_address<'c>(mut address: Value<'c>, layout: &TargetData) -> Option<(Value<'c>, i64)> {
    // In code that cannot be reached, an instruction may be its own operand.
    const LONGEST_CHAIN: usize = 64;

    let mut offset: i64 = 0;
    for _ in 0..LONGEST_CHAIN {
        if !matches!(address.opcode(), Some(Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast)) {
            break;
        }
        offset = offset.checked_add(address.constant_offset(layout)?)?;
        address = *address.operands().first()?;
    }
    (address.is_variable() && is_shared(address)).then_some((address, offset))
}
