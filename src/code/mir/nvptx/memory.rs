//! What each opcode does with memory.

use super::operands::term;
use crate::code::memory::{Address, Extent, Memory, Term};
use crate::code::mir::generic::is_one_of;
use crate::mir::{self, Operand, OperandKind};

/// The one address of a load, a store or an atomic.
pub(super) struct Accessed {
    pub base: Term,
    pub offset: i64,
    pub bytes: u64,
}

pub(super) fn memory(instr: &mir::Instr, inputs: &[Term], accessed: Option<Accessed>, moves_matrices: bool) -> Memory {
    let described = instr.memory_operands();
    let mut memory = Memory::NONE;
    if !described.is_empty() {
        memory.is_accessed = true;
        memory.may_reach_frame = described.contains("addrspace 5") || !described.contains("addrspace");
    }
    if described.contains("store") {
        memory.stored =
            inputs.iter().filter(|input| matches!(input, Term::Register(_) | Term::Global(..))).cloned().collect();
    }

    if accesses_shared(instr, inputs, moves_matrices) {
        let base = accessed.as_ref().map_or(Term::Unknown, |accessed| accessed.base.clone());
        if let Some(position) = memory.stored.iter().rposition(|value| *value == base) {
            memory.stored.remove(position);
        }
        memory.shared_bases.push([base].into());
    }

    if let Some(Accessed { base, offset, bytes }) = accessed {
        memory.addresses.push(Address { base, offset, extent: Extent::Bytes(bytes) });
    } else if memory.is_accessed || is_one_of(instr, &["CP_ASYNC", "MBARRIER"]) {
        memory.addresses = likely_addresses(inputs);
    }
    memory
}

pub(super) fn accessed_address(instr: &mir::Instr) -> Option<Accessed> {
    let is_base = |operand: &Operand<'_>| {
        !operand.is_def() && matches!(operand.kind(), OperandKind::Virtual(_) | OperandKind::Global)
    };
    let mut bases = instr.operands().enumerate().filter(|(_, operand)| is_base(operand));
    let (index, base) = if is_one_of(instr, &["ST_", "STV_"]) {
        // A store names its values first.
        bases.next_back()?
    } else if is_one_of(instr, &["LD_", "LDV_"]) || instr.opcode().contains("ATOM") {
        bases.next()?
    } else {
        return None;
    };
    let offset = instr.operand(index + 1).and_then(Operand::immediate).unwrap_or(0);
    Some(Accessed { base: term(base), offset, bytes: access_bytes(instr.memory_operands()).unwrap_or(1) })
}

/// Where an opcode's layout is not known, each register or global that is followed by a number may be an address.
fn likely_addresses(inputs: &[Term]) -> Vec<Address> {
    let mut addresses = Vec::new();
    for pair in inputs.windows(2) {
        if let [base @ (Term::Register(_) | Term::Global(..)), Term::Number(offset)] = pair {
            addresses.push(Address { base: base.clone(), offset: *offset, extent: Extent::Bytes(1) });
        }
    }
    addresses
}

/// Reads the size in `(load (s32) from ...)` or `(store (<4 x s32>) into ...)`.
fn access_bytes(memory_operands: &str) -> Option<u64> {
    let kind = memory_operands.split(" (").nth(1)?.split(')').next()?.trim_matches(['<', '>']);
    let (lanes, element) = kind.split_once(" x ").unwrap_or(("1", kind));
    let lanes: u64 = lanes.parse().ok()?;
    let bits: u64 = element.strip_prefix('s')?.parse().ok()?;
    Some(lanes.checked_mul(bits)?.div_ceil(8))
}

fn accesses_shared(instr: &mir::Instr, inputs: &[Term], moves_matrices: bool) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| instr.opcode().contains(part));
    if is_one_of(instr, &["CP_ASYNC_", "TMA_"]) {
        return !has(&["COMMIT", "WAIT", "PREFETCH", "_PF", "ARRIVE"]);
    }
    if is_one_of(instr, &["MBARRIER_", "INT_NVVM_ST_BULK_"]) {
        return has(&["SHARED"]);
    }

    let described = instr.memory_operands();
    if moves_matrices && is_one_of(instr, &["anonymous_"]) && described.is_empty() {
        return is_matrix_move(inputs);
    }
    // Address space 7 is the shared memory of the whole cluster, the block's own included.
    is_one_of(instr, &["cvta_shared"]) || described.contains("addrspace 3") || described.contains("addrspace 7")
}

/// `ldmatrix` and `stmatrix` start with an address and end with the version of PTX, which sets them apart from shuffles.
fn is_matrix_move(inputs: &[Term]) -> bool {
    let [base, Term::Number(_), rest @ ..] = inputs else { return false };
    let next_number = rest.iter().find(|input| matches!(input, Term::Number(_)));
    !matches!(base, Term::Number(_)) && matches!(next_number, Some(Term::Number(65..200)))
}
