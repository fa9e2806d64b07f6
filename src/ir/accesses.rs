//! What a module's accesses mean for new sizes of its shared arrays.

use std::collections::BTreeMap;

use inkwell::module::Module;
use inkwell::targets::TargetData;
use rustc_hash::FxHashSet;

use super::guard::with_context;
use super::load::{Unread, layout_of, load};
use super::rename;
use super::value::{Opcode, Value, definitions};
use crate::Error;
use crate::shared::Access;
use crate::target::SHARED_ADDRESS_SPACE;

const GENERIC_ADDRESS_SPACE: u32 = 0;
const MEMORY_INTRINSICS: [&str; 3] = ["llvm.memset", "llvm.memcpy", "llvm.memmove"];

pub(crate) struct Accesses {
    /// The most bytes that one instruction is known to access, where they could be shared memory.
    ///
    /// LLVM concludes that an access cannot touch an array that is smaller than the access.
    pub widest: u64,
    /// Whether the module declares `memset` or one of its kin for such memory. llc turns the long ones into loops.
    pub declares_block_operations: bool,
    /// For each array, by its name in the assembly, the access at a constant offset that ends last.
    pub furthest: BTreeMap<String, Access>,
}

pub(crate) fn accesses(unread: Unread<'_>) -> Result<Accesses, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        rename::as_llc_does(&module);
        let layout = layout_of(&module);
        let mut furthest = BTreeMap::new();
        for array in module.get_globals().map(Value::of).filter(|global| is_shared(*global)) {
            furthest.extend(furthest_access(array, &layout).map(|access| (array.name(), access)));
        }
        let is_block_operation = |function: Value<'_>| {
            is_memory_intrinsic(&function.name()) && function.parameters().into_iter().any(may_be_shared)
        };
        let declares_block_operations = module.get_functions().map(Value::of).any(is_block_operation);
        Ok(Accesses { widest: widest_access(&module, &layout), declares_block_operations, furthest })
    })
}

pub(super) fn is_shared(pointer: Value<'_>) -> bool {
    pointer.type_of().address_space() == Some(SHARED_ADDRESS_SPACE)
}

fn may_be_shared(pointer: Value<'_>) -> bool {
    is_shared(pointer) || pointer.type_of().address_space() == Some(GENERIC_ADDRESS_SPACE)
}

fn is_memory_intrinsic(name: &str) -> bool {
    MEMORY_INTRINSICS.iter().any(|family| name.starts_with(family))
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

/// How many bytes `instruction` accesses at least, through its operand at `position`.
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
            operands.get(position)?.type_of().address_space()?;
            intrinsic_bytes(&instruction.callee()?.name(), &instruction.arguments(), position)
        }
        _ => None,
    }
}

fn intrinsic_bytes(name: &str, arguments: &[Value<'_>], position: usize) -> Option<u64> {
    const MBARRIER_BYTES: u64 = 8;
    const MATRIX_ROW_BYTES: u64 = 16;
    // Where there is a length, it is the first integer after the addresses.
    let length = || arguments.iter().find(|argument| argument.type_of().integer_bits().is_some())?.constant_bits();
    if is_memory_intrinsic(name) {
        return arguments.get(2)?.constant_bits();
    }
    let parts: Vec<&str> = name.strip_prefix("llvm.")?.split('.').collect();
    match parts[..] {
        ["nvvm", "mbarrier", ..] | ["nvvm", "cp", "async", "mbarrier", ..] => Some(MBARRIER_BYTES),
        ["nvvm", "cp", "async", "ca" | "cg", "shared", "global", bytes, ..] => bytes.parse().ok(),
        // A copy into shared memory names its barrier second.
        ["nvvm", "cp", "async", "bulk", ..]
            if position == 1 && arguments.get(2)?.type_of().address_space().is_some() =>
        {
            Some(MBARRIER_BYTES)
        }
        ["nvvm", "cp", "async", "bulk", "tensor", ..] => Some(1),
        ["nvvm", "wmma", ..] => matrix_bytes(&parts, arguments).or(Some(1)),
        ["nvvm", "cp", "async", "bulk", ..] | ["nvvm", "st", "bulk", ..] => length().or(Some(1)),
        ["nvvm", "ldmatrix" | "stmatrix", ..] => Some(MATRIX_ROW_BYTES),
        ["nvvm", "atomic", ..] | ["nvvm", "tcgen05", "alloc", ..] => Some(4),
        ["amdgcn", ..] if parts.contains(&"lds") => length().or(Some(1)),
        ["amdgcn", "ds", ..] => Some(4),
        _ => None,
    }
}

/// From the first element of a `wmma` matrix to its last. A name ends like `m16n8k32.load.a.row.stride.f16.p3`.
fn matrix_bytes(name: &[&str], arguments: &[Value<'_>]) -> Option<u64> {
    let [_, _, shape, _, matrix, order, .., element, _] = *name else { return None };
    let sizes: Vec<u64> = shape.split(['m', 'n', 'k']).filter_map(|size| size.parse().ok()).collect();
    let (rows, columns) = match (matrix, &sizes[..]) {
        ("a", &[m, _, k]) => (m, k),
        ("b", &[_, n, k]) => (k, n),
        (_, &[m, n, _]) => (m, n),
        _ => return None,
    };
    let (lines, length) = if order == "row" { (rows, columns) } else { (columns, rows) };
    let stride = if name.contains(&"stride") { arguments.last()?.constant_bits().unwrap_or(0) } else { length };
    let bits: u64 = element.trim_start_matches(char::is_alphabetic).parse().ok()?;
    Some(lines.checked_sub(1)?.checked_mul(stride)?.checked_add(length)?.checked_mul(bits)?.div_ceil(8))
}

/// The access to `array` that ends last, among those at a constant offset.
pub(super) fn furthest_access(array: Value<'_>, layout: &TargetData) -> Option<Access> {
    let mut accesses = Vec::new();
    let (mut pending, mut seen) = (vec![(array, 0_i128)], FxHashSet::default());
    while let Some((address, start)) = pending.pop() {
        for user in address.users().into_iter().filter(|&user| seen.insert((user, address))) {
            if matches!(user.opcode(), Some(Opcode::LLVMAddrSpaceCast | Opcode::LLVMGetElementPtr)) {
                pending.extend(user.constant_offset(layout).map(|further| (user, start + i128::from(further))));
                continue;
            }
            let Some(function) = user.function() else { continue };
            for (position, _) in user.operands().into_iter().enumerate().filter(|&(_, operand)| operand == address) {
                if let Some(bytes @ 1..) = bytes_accessed(user, position, layout) {
                    accesses.push(Access { function: function.name(), bytes: start..start + i128::from(bytes) });
                }
            }
        }
    }
    accesses.into_iter().max_by_key(|access| access.bytes.end)
}
