//! Measures a module's accesses to shared memory, which decide what new sizes its shared arrays may get.

use std::collections::BTreeMap;

use inkwell::module::Module;
use inkwell::targets::TargetData;
use rustc_hash::FxHashSet;

use super::context::with_context;
use super::load::{layout_of, load};
use super::rename;
use super::shared_arrays::{is_shared, shared_arrays};
use super::value::{Opcode, Value, definitions, functions};
use crate::Error;
use crate::ir::plain::Accesses;
use crate::ir::unread::Unread;
use crate::shared::Access;

const GENERIC_ADDRESS_SPACE: u32 = 0;
const MEMORY_INTRINSICS: [&str; 3] = ["llvm.memset", "llvm.memcpy", "llvm.memmove"];
const MBARRIER_BYTES: u64 = 8;
const MATRIX_ROW_BYTES: u64 = 16;

pub(crate) fn accesses(unread: Unread<'_>) -> Result<Accesses, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        rename::as_llc_does(&module);
        let layout = layout_of(&module);

        let mut furthest = BTreeMap::new();
        for array in shared_arrays(&module).map(Value::of) {
            if let Some(access) = furthest_access(array, &layout) {
                furthest.insert(array.name(), access);
            }
        }
        Ok(Accesses {
            widest: widest_access(&module, &layout),
            declares_block_operations: functions(&module).any(is_block_operation),
            furthest,
        })
    })
}

/// Returns the access to `array` that ends last, among those at a constant offset.
pub(super) fn furthest_access(array: Value<'_>, layout: &TargetData) -> Option<Access> {
    let mut accesses = Vec::new();
    let mut seen = FxHashSet::default();
    // The worklist holds addresses within the array, each with its offset.
    let mut worklist = vec![(array, 0_i128)];
    while let Some((address, start)) = worklist.pop() {
        for user in address.users() {
            if !seen.insert((user, address)) {
                continue;
            }
            if !matches!(user.opcode(), Some(Opcode::LLVMAddrSpaceCast | Opcode::LLVMGetElementPtr)) {
                accesses.extend(accesses_through(user, address, start, layout));
            } else if let Some(offset) = user.constant_offset(layout) {
                worklist.push((user, start + i128::from(offset)));
            }
        }
    }
    accesses.into_iter().max_by_key(|access| access.bytes.end)
}

/// Returns the accesses that `user` makes through `address`, which is `start` bytes into its array.
fn accesses_through<'c>(user: Value<'c>, address: Value<'c>, start: i128, layout: &TargetData) -> Vec<Access> {
    let Some(function) = user.function() else { return Vec::new() };
    let mut accesses = Vec::new();
    for (position, operand) in user.operands().into_iter().enumerate() {
        if operand == address
            && let Some(bytes) = bytes_accessed(user, position, layout)
            && bytes > 0
        {
            accesses.push(Access { function: function.name(), bytes: start..start + i128::from(bytes) });
        }
    }
    accesses
}

fn may_be_shared(pointer: Value<'_>) -> bool {
    is_shared(pointer) || pointer.type_of().address_space() == Some(GENERIC_ADDRESS_SPACE)
}

fn is_memory_intrinsic(name: &str) -> bool {
    MEMORY_INTRINSICS.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns whether the function is `memset` or one of its kin, for memory that may be shared.
fn is_block_operation(function: Value<'_>) -> bool {
    is_memory_intrinsic(&function.name()) && function.parameters().into_iter().any(may_be_shared)
}

fn widest_access(module: &Module<'_>, layout: &TargetData) -> u64 {
    let mut widest = 0;
    for instruction in definitions(module).flat_map(Value::instructions) {
        // This intrinsic gives the code the declared size itself.
        if instruction.callee().is_some_and(|callee| callee.name().starts_with("llvm.objectsize")) {
            return u64::MAX;
        }
        for (position, operand) in instruction.operands().into_iter().enumerate() {
            if may_be_shared(operand) {
                widest = widest.max(bytes_accessed(instruction, position, layout).unwrap_or(0));
            }
        }
    }
    widest
}

/// Returns how many bytes `instruction` accesses at least, through its operand at `position`.
fn bytes_accessed(instruction: Value<'_>, position: usize, layout: &TargetData) -> Option<u64> {
    let operands = instruction.operands();
    let size_of = |value: Value<'_>| value.type_of().bits(layout).div_ceil(8);
    match (instruction.opcode()?, position) {
        (Opcode::LLVMLoad, 0) => Some(size_of(instruction)),
        (Opcode::LLVMStore, 1) => Some(size_of(operands[0])),
        (Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg, 0) => Some(size_of(operands[1])),
        (Opcode::LLVMCall, _) => {
            if let Some(copied) = instruction.by_value_type(position) {
                return Some(copied.bytes(layout));
            }
            if !operands.get(position)?.type_of().is_pointer() {
                return None;
            }
            intrinsic_bytes(&instruction.callee()?.name(), &instruction.arguments(), position)
        }
        _ => None,
    }
}

/// Returns how many bytes an intrinsic accesses at least, through its argument at `position`.
fn intrinsic_bytes(name: &str, arguments: &[Value<'_>], position: usize) -> Option<u64> {
    if is_memory_intrinsic(name) {
        return arguments.get(2)?.constant_bits();
    }

    let parts: Vec<&str> = name.strip_prefix("llvm.")?.split('.').collect();
    match parts[..] {
        ["nvvm", "mbarrier", ..] | ["nvvm", "cp", "async", "mbarrier", ..] => Some(MBARRIER_BYTES),
        ["nvvm", "cp", "async", "ca" | "cg", "shared", "global", bytes, ..] => bytes.parse().ok(),
        // A copy into shared memory names its barrier second.
        ["nvvm", "cp", "async", "bulk", ..] if position == 1 && arguments.get(2)?.type_of().is_pointer() => {
            Some(MBARRIER_BYTES)
        }
        ["nvvm", "cp", "async", "bulk", "tensor", ..] => Some(1),
        ["nvvm", "wmma", ..] => Some(matrix_bytes(&parts, arguments).unwrap_or(1)),
        ["nvvm", "cp", "async", "bulk", ..] | ["nvvm", "st", "bulk", ..] => Some(least_length(arguments)),
        ["nvvm", "ldmatrix" | "stmatrix", ..] => Some(MATRIX_ROW_BYTES),
        ["nvvm", "atomic", ..] | ["nvvm", "tcgen05", "alloc", ..] => Some(4),
        ["amdgcn", ..] if parts.contains(&"lds") => Some(least_length(arguments)),
        ["amdgcn", "ds", ..] => Some(4),
        _ => None,
    }
}

/// Returns the length of a copy, which is the first integer after its addresses, or 1 if that is not a constant.
fn least_length(arguments: &[Value<'_>]) -> u64 {
    let length = arguments.iter().find(|argument| argument.type_of().integer_bits().is_some());
    length.and_then(|length| length.constant_bits()).unwrap_or(1)
}

/// Returns the bytes from the first element of a `wmma` matrix to its last.
///
/// `name` holds the parts of a name such as `nvvm.wmma.m16n8k32.load.a.row.stride.f16.p3`.
fn matrix_bytes(name: &[&str], arguments: &[Value<'_>]) -> Option<u64> {
    let [_, _, shape, _, matrix, order, .., element, _] = *name else { return None };
    let sizes: Vec<u64> = shape.split(['m', 'n', 'k']).filter_map(|size| size.parse().ok()).collect();
    let [m, n, k] = sizes[..] else { return None };
    let (rows, columns) = match matrix {
        "a" => (m, k),
        "b" => (k, n),
        _ => (m, n),
    };

    // A line is a row or a column, whichever is contiguous in memory.
    let (lines, line_length) = if order == "row" { (rows, columns) } else { (columns, rows) };
    let stride = if name.contains(&"stride") { arguments.last()?.constant_bits().unwrap_or(0) } else { line_length };
    let elements = lines.checked_sub(1)?.checked_mul(stride)?.checked_add(line_length)?;
    let element_bits: u64 = element.trim_start_matches(char::is_alphabetic).parse().ok()?;
    Some(elements.checked_mul(element_bits)?.div_ceil(8))
}
