//! AMDGPU: its register files, and what its opcodes mean.

mod allocation;
mod gpu;
mod registers;

pub(crate) use allocation::{Allocation, allocations};
pub(crate) use gpu::{AmdGpu, ComputeUnit, Usage};
pub(crate) use registers::{Lanes, class_named, lanes, physical_lanes, register_name};

use crate::mir::{Instr, Operand, OperandKind};

/// Before it come the IR passes that a lowered module has already been through.
pub(crate) const SELECTOR: &str = "amdgpu-isel";

/// After it, passes no longer reorder much before registers are allocated.
pub(crate) fn last_pass_to_shape_pressure(is_unoptimised: bool) -> &'static str {
    if is_unoptimised { "twoaddressinstruction" } else { "machine-scheduler" }
}

pub(crate) fn is_barrier(instr: &Instr) -> bool {
    const ENDINGS: [&str; 5] = ["S_BRANCH", "S_ENDPGM", "S_SETPC_B64", "SI_RETURN", "SI_TCRETURN"];
    ENDINGS.iter().any(|opcode| instr.opcode().starts_with(opcode))
}

/// A call names its callee after the register that holds the address; an indirect one has 0 there.
pub(crate) fn callee(instr: &Instr) -> Option<Operand<'_>> {
    let is_call = instr.opcode().starts_with("SI_CALL") || instr.opcode().starts_with("SI_TCRETURN");
    let is_register = |operand: &Operand<'_>| matches!(operand.kind(), OperandKind::Virtual(_) | OperandKind::Physical);
    is_call.then(|| instr.operands().find(|operand| !is_register(operand)))?
}

pub(crate) fn widens_index(instr: &Instr) -> bool {
    ["V_MAD_U64_U32", "V_MAD_I64_I32", "V_LSHLREV_B64"].iter().any(|opcode| instr.opcode().starts_with(opcode))
}
