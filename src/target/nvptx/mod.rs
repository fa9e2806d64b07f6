//! NVPTX: what its opcodes mean, with llc 19 and 22.
//!
//! An opcode that is not named here is taken to have side effects and to print all its registers.

mod asm_memory;
mod claims;
mod effects;
pub(crate) mod gpu;
mod groups;
mod inline_asm;
mod memory;
pub(crate) mod occupancy;
mod rounding;
mod shared_use;
#[cfg(test)]
mod tests;
mod work;

pub(crate) use asm_memory::{AsmBase, Extent, asm_accesses};
pub(crate) use claims::claims;
pub(crate) use effects::{is_asynchronous, is_copy, is_movable, moves_constants, recompute_cost, varies_by_thread};
pub(crate) use groups::{Group, groups};
pub(crate) use memory::{accessed_address, address_copy, constant, may_access_frame, other_addresses, sets_up_frame};
pub(crate) use rounding::{Fold, Rounding, rounding};
pub(crate) use shared_use::{SharedContext, SharedUse, Source, shared_use};
pub(crate) use work::{Work, work};

use self::effects::is_one_of;
use super::{IndexRole, RegClass};
use crate::mir::{Instr, Operand, OperandKind, VReg};

/// The last pass before the assembly printer, at every optimisation level.
pub(crate) const LAST_PASS: &str = "stack-frame-layout";

/// The version whose opcodes the builder writes.
pub(crate) const BUILDER_LLVM: u32 = 22;

pub(crate) const FIRST_LLVM_TO_SKIP_UNUSED_REGISTERS: u32 = 22;

/// The supported version whose classes are named `int32regs` and so on.
pub(crate) const OLD_CLASSES_LLVM: u32 = 19;

/// Of the loads and stores that LLVM reasons about: eight 32-bit lanes.
pub(crate) const WIDEST_ACCESS_BYTES: u64 = 32;

/// That llc 22 writes. Versions are numbered as in `+ptx87`.
pub(crate) const NEWEST_PTX: u32 = 90;

/// Every version of PTX from the first that knows sm_70, with the first llc that writes it.
#[rustfmt::skip]
pub(crate) const PTX_VERSIONS: [(u32, u32); 25] = [
    (60, 19), (61, 19), (62, 19), (63, 19), (64, 19), (65, 19), (70, 19), (71, 19), (72, 19), (73, 19), (74, 19),
    (75, 19), (76, 19), (77, 19), (78, 19), (80, 19), (81, 19), (82, 19), (83, 19), (84, 19), (85, 19), (86, 20),
    (87, 20), (88, 21), (NEWEST_PTX, 22),
];

pub(crate) fn ptx_version(feature: &str) -> Option<u32> {
    feature.strip_prefix("+ptx")?.parse().ok()
}

pub(crate) fn class_named(name: &str) -> Option<RegClass> {
    Some(match name {
        "b1" | "int1regs" => RegClass::Pred,
        "b16" | "int16regs" => RegClass::B16,
        "b32" | "int32regs" => RegClass::B32,
        "b64" | "int64regs" => RegClass::B64,
        "b128" | "int128regs" => RegClass::B128,
        "float32regs" => RegClass::F32,
        "float64regs" => RegClass::F64,
        _ => return None,
    })
}

/// Whether a class has the name that LLVM gave it before version 21.
pub(crate) fn is_old_class_name(name: &str) -> bool {
    name.ends_with("regs")
}

pub(crate) fn is_barrier(instr: &Instr) -> bool {
    matches!(instr.opcode(), "Return" | "GOTO" | "BRX_END")
}

pub(crate) fn is_terminator(instr: &Instr) -> bool {
    is_barrier(instr) || matches!(instr.opcode(), "CBranch" | "CBranchOther" | "BRX_START" | "BRX_ITEM")
}

pub(crate) fn printed_registers(instr: &Instr, mut visit: impl FnMut(VReg)) {
    // These print a comment or nothing.
    if instr.is_debug() || matches!(instr.opcode(), "IMPLICIT_DEF" | "KILL" | "FAKE_USE") {
        return;
    }
    if instr.opcode().starts_with("INLINEASM") {
        return inline_asm::printed_registers(instr, visit);
    }
    instr.operands().filter(|operand| !operand.is_implicit()).filter_map(Operand::register).for_each(&mut visit);
}

pub(crate) fn callee(instr: &Instr) -> Option<Operand<'_>> {
    let opcode = instr.opcode();
    let is_call =
        matches!(opcode, "CALL" | "CALL_conv" | "CALL_UNI" | "CALL_UNI_conv") || opcode.starts_with("CallVoidInst");
    is_call.then(|| instr.operand(0))?
}

/// The parameter that a texture or surface instruction names directly, instead of loading a handle from it.
pub(crate) fn image_parameters(instr: &Instr) -> impl Iterator<Item = Operand<'_>> {
    let is_image = is_one_of(instr, &["TEX_", "TLD4_", "SULD_", "SUST_", "TXQ_", "SUQ_"]);
    instr.operands().filter(move |operand| is_image && operand.kind() == OperandKind::Symbol)
}

pub(crate) fn index_role(instr: &Instr) -> IndexRole {
    const WIDENING: [&str; 5] = ["CVT_s64_s32", "CVT_u64_u32", "CVT_u64_u16", "MUL_WIDEs32", "MUL_WIDEu32"];
    #[rustfmt::skip]
    const CARRYING: [&str; 10] =
        ["ADD64", "SUB64", "MULT64", "MAD_LO_S64", "MAD_WIDE_S32", "MAD_WIDE_U32", "SHL64", "OR_b64", "MOV_B64_i", "MOV_B64_r"];
    match instr.operands().any(|operand| operand.kind() == OperandKind::Physical) {
        false if is_one_of(instr, &WIDENING) => IndexRole::Widens,
        false if is_one_of(instr, &CARRYING) => IndexRole::Carries,
        _ => IndexRole::Other,
    }
}

pub(super) fn register_prefix(class: RegClass) -> &'static str {
    match class {
        RegClass::Pred => "%p",
        RegClass::B16 => "%rs",
        RegClass::B64 => "%rd",
        RegClass::B128 => "%rq",
        RegClass::F32 => "%f",
        RegClass::F64 => "%fd",
        _ => "%r",
    }
}

/// The mode operand of `SETP` that means `ne`.
pub(crate) const COMPARE_NOT_EQUAL: i64 = 1;

/// The name of a class in the MIR of [`BUILDER_LLVM`].
pub(crate) fn class_name(class: RegClass) -> &'static str {
    match class {
        RegClass::Pred => "b1",
        RegClass::F32 => "b32",
        RegClass::F64 => "b64",
        other => other.name(),
    }
}
