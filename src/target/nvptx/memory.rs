//! The addresses in loads, stores and atomics.

use super::asm_memory::asm_converted;
use crate::mir::{Instr, Operand, OperandKind};

/// A register or a global, plus a constant.
pub(crate) struct Address<'a> {
    pub base: Operand<'a>,
    pub offset: i64,
}

fn is_base(operand: &Operand<'_>) -> bool {
    !operand.is_def() && matches!(operand.kind(), OperandKind::Virtual(_) | OperandKind::Global)
}

/// The address that `instr` accesses, and how many bytes.
pub(crate) fn accessed_address(instr: &Instr) -> Option<(Address<'_>, u64)> {
    let opcode = instr.opcode();
    let mut bases = instr.operands().enumerate().filter(|(_, operand)| is_base(operand));
    // A store names its values first.
    let (index, base) = if opcode.starts_with("ST_") || opcode.starts_with("STV_") {
        bases.next_back()?
    } else if opcode.starts_with("LD_") || opcode.starts_with("LDV_") || opcode.contains("ATOM") {
        bases.next()?
    } else {
        return None;
    };
    let offset = instr.operand(index + 1).and_then(Operand::immediate).unwrap_or(0);
    Some((Address { base, offset }, access_bytes(instr.memory_operands()).unwrap_or(1)))
}

/// Each register or global that is followed by a constant, in an instruction that accesses memory in some other way.
pub(crate) fn other_addresses(instr: &Instr) -> impl Iterator<Item = Address<'_>> {
    let by_name = ["CP_ASYNC", "MBARRIER"].iter().any(|kind| instr.opcode().starts_with(kind));
    let accesses = accessed_address(instr).is_none() && (by_name || !instr.memory_operands().is_empty());
    let pairs = instr.operands().zip(instr.operands().skip(1)).filter(move |(base, _)| accesses && is_base(base));
    pairs.filter_map(|(base, offset)| Some(Address { base, offset: offset.immediate()? }))
}

/// The size in `(load (s32) from ...)` or `(store (<4 x s32>) into ...)`.
fn access_bytes(memory_operands: &str) -> Option<u64> {
    let kind = memory_operands.split(" (").nth(1)?.split(')').next()?.trim_matches(['<', '>']);
    let (lanes, element) = kind.split_once(" x ").unwrap_or(("1", kind));
    Some((lanes.parse::<u64>().ok()?.checked_mul(element.strip_prefix('s')?.parse().ok()?)?).div_ceil(8))
}

/// What `instr` defines, if that is another address moved, converted or plus a constant.
pub(crate) fn address_copy(instr: &Instr) -> Option<Address<'_>> {
    if let Some(base) = asm_converted(instr) {
        return Some(Address { base, offset: 0 });
    }
    let base = instr.operand(1).filter(is_base)?;
    match instr.opcode() {
        "ADD64ri" | "ADD32ri" | "ADDi64ri" | "ADDi32ri" => {
            Some(Address { base, offset: instr.operand(2)?.immediate()? })
        }
        opcode
            if ["MOV_", "IMOV", "COPY", "cvta_", "CVT_u64_u32", "CVT_u32_u64"]
                .iter()
                .any(|kind| opcode.starts_with(kind)) =>
        {
            Some(Address { base, offset: 0 })
        }
        _ => None,
    }
}

pub(crate) fn sets_up_frame(instr: &Instr) -> bool {
    instr.opcode().starts_with("MOV_DEPOT_ADDR")
}

/// Whether it loads or stores at a local or a generic address.
pub(crate) fn may_access_frame(instr: &Instr) -> bool {
    let memory = instr.memory_operands();
    !memory.is_empty() && (memory.contains("addrspace 5") || !memory.contains("addrspace"))
}

/// The number that `instr` moves into its result, if that is all it does.
pub(crate) fn constant(instr: &Instr) -> Option<u64> {
    let moves = ["MOV_B", "IMOV"].iter().any(|kind| instr.opcode().starts_with(kind));
    if moves { u64::try_from(instr.operand(1)?.immediate()?).ok() } else { None }
}
