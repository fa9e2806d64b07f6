//! Which instructions can be run again, and which registers must be left alone.

use super::inline_asm::asm_code;
use crate::mir::{Instr, OperandKind};

/// Constants, addresses, copies and repacking: ptxas folds them into their users.
#[rustfmt::skip]
const FREE: &[&str] = &[
    "MOV_B1_", "MOV_B16_", "MOV_B32_", "MOV_B64_", "MOV_B128_", "MOV_F16_", "MOV_BF16_", "MOV_F32_", "MOV_F64_",
    "I64toV2I32", "I64toI32", "V2I32toI64", "I128toV2I64", "V2I64toI128", "cvta_to_global", "cvta_global",
    "INT_PTX_SREG_NTID_", "INT_PTX_SREG_NCTAID_", "INT_PTX_SREG_WARPSIZE",
];

/// About one machine instruction per 32 bits of result. Nothing here rounds, traps or touches the carry flag.
#[rustfmt::skip]
const CHEAP: &[&str] = &[
    "ADD16r", "ADD32r", "ADD64r", "SUB16", "SUB32", "SUB64", "MULT16", "MULT32", "MUL_WIDE", "MAD_LO_S16", "MAD_LO_S32",
    "MAD_WIDE", "AND_b", "AND_pred", "OR_b", "OR_pred", "XOR_b", "XOR_pred", "NOT_b", "NOT_pred", "NEG_S", "SHL16_",
    "SHL32_", "SHL64_", "SRL16_", "SRL32_", "SRL64_", "SRA16_", "SRA32_", "SRA64_", "SHF_", "BFE_", "BFI_", "PRMT_B32",
    "SELP_", "SETP_", "SMIN", "SMAX", "UMIN", "UMAX", "FNEGf", "FABSf", "CVT_INREG_", "I32toI16", "I32toV2I16",
    "V2I16toI32", "LEA_ADDRi", "cvta_shared", "cvta_to_shared", "INT_PTX_SREG_TID_", "INT_PTX_SREG_CTAID_",
    "INT_PTX_SREG_LANEMASK_", "SREG_LANEID",
];

pub(super) fn is_one_of(instr: &Instr, prefixes: &[&str]) -> bool {
    let opcode = instr.opcode().as_bytes();
    // The first byte settles most, without a call to compare the rest.
    prefixes
        .iter()
        .map(|prefix| prefix.as_bytes())
        .any(|prefix| opcode.first() == prefix.first() && opcode.starts_with(prefix))
}

/// How many machine instructions it takes to run `instr` again, if its results depend on its registers alone.
pub(crate) fn recompute_cost(instr: &Instr, in_kernel: bool) -> Option<u32> {
    let memory = instr.memory_operands();
    if !memory.is_empty() {
        // A kernel's parameters are in constant memory; a device function's arrive in registers.
        let reads_parameter = is_one_of(instr, &["LD_i", "LDV_i"]) && memory.contains("invariant load");
        return (in_kernel && reads_parameter && memory.contains("addrspace 101")).then_some(0);
    }
    let integer = |kind: &str| kind.starts_with(['u', 's']);
    let conversion = instr.opcode().strip_prefix("CVT_").and_then(|kinds| kinds.split_once('_'));
    let cost = match conversion {
        Some(("u64" | "u16", "u32") | ("u32", "u64")) => 0,
        Some((to, from)) if integer(to) && integer(from) => 1,
        _ if is_one_of(instr, FREE) => 0,
        _ if is_one_of(instr, CHEAP) => 1,
        _ => return None,
    };
    // The frame registers are written once, at the top, by instructions that define no virtual register.
    let defines_only_virtual = instr.operands().all(|operand| !operand.is_def() || operand.register().is_some());
    let is_defined = instr.operands().all(|operand| !operand.is_undef()) && instr.defs().next().is_some();
    (defines_only_virtual && is_defined).then_some(cost)
}

/// Arithmetic that is too dear to repeat, or whose rounding could depend on where a copy ends up.
#[rustfmt::skip]
const ARITHMETIC: &[&str] = &[
    "FADD", "FSUB", "FMUL", "FMA_", "FDIV", "FRCP", "FSQRT", "CVT_", "MIN_f", "MAX_f", "ABS_", "COPYSIGN_", "MUL_HI_",
    "MULT64", "MAD_LO_", "CLZr", "POPCr",
];

/// Whether it can run anywhere in its block between its inputs and its uses.
pub(crate) fn is_movable(instr: &Instr, in_kernel: bool) -> bool {
    let only_virtual = instr.operands().all(|operand| operand.kind() != OperandKind::Physical);
    only_virtual && (is_one_of(instr, ARITHMETIC) || recompute_cost(instr, in_kernel).is_some())
}

/// Among the instructions that can be run again: whether it reads the thread's own position.
pub(crate) fn varies_by_thread(instr: &Instr) -> bool {
    is_one_of(instr, &["INT_PTX_SREG_TID_", "INT_PTX_SREG_LANEMASK_", "SREG_LANEID"])
}

/// Whether it only moves or repacks its inputs.
pub(crate) fn is_copy(instr: &Instr) -> bool {
    is_one_of(instr, FREE) || is_one_of(instr, &["V2I16toI32", "I32toV2I16", "COPY"])
}

/// Whether its result is a number that it names, or its inputs moved or repacked.
pub(crate) fn moves_constants(instr: &Instr) -> bool {
    let names_symbol = instr.operands().any(|operand| operand.name().is_some());
    is_copy(instr) && !names_symbol && !is_one_of(instr, &["INT_PTX_SREG_", "cvta_"])
}

/// PTX instructions that go on using their registers until a later wait.
const ASYNCHRONOUS: [&str; 3] = ["wgmma.mma_async", "tcgen05.ld", "tcgen05.st"];

pub(crate) fn is_asynchronous(instr: &Instr) -> bool {
    is_one_of(instr, &["TCGEN05_LD", "TCGEN05_ST"])
        || asm_code(instr).is_some_and(|code| ASYNCHRONOUS.iter().any(|name| code.contains(name)))
}
