//! Which opcodes can be moved or run again. Both the planner and the checker rely on these tables.

use super::operands::has_physical_register;
use crate::code::instr::Purity;
use crate::code::mir::generic::is_one_of;
use crate::mir;

/// ptxas folds these constants, addresses, copies and repackings into their readers.
#[rustfmt::skip]
const FREE: &[&str] = &[
    "MOV_B1_", "MOV_B16_", "MOV_B32_", "MOV_B64_", "MOV_B128_", "MOV_F16_", "MOV_BF16_", "MOV_F32_", "MOV_F64_",
    "I64toV2I32", "I64toI32", "V2I32toI64", "I128toV2I64", "V2I64toI128", "cvta_to_global", "cvta_global",
    "INT_PTX_SREG_NTID_", "INT_PTX_SREG_NCTAID_", "INT_PTX_SREG_WARPSIZE",
];

/// These take about one machine instruction per 32 bits of result. None rounds, traps or touches the carry flag.
#[rustfmt::skip]
const CHEAP: &[&str] = &[
    "ADD16r", "ADD32r", "ADD64r", "SUB16", "SUB32", "SUB64", "MULT16", "MULT32", "MUL_WIDE", "MAD_LO_S16", "MAD_LO_S32",
    "MAD_WIDE", "AND_b", "AND_pred", "OR_b", "OR_pred", "XOR_b", "XOR_pred", "NOT_b", "NOT_pred", "NEG_S", "SHL16_",
    "SHL32_", "SHL64_", "SRL16_", "SRL32_", "SRL64_", "SRA16_", "SRA32_", "SRA64_", "SHF_", "BFE_", "BFI_", "PRMT_B32",
    "SELP_", "SETP_", "SMIN", "SMAX", "UMIN", "UMAX", "FNEGf", "FABSf", "CVT_INREG_", "I32toI16", "I32toV2I16",
    "V2I16toI32", "LEA_ADDRi", "cvta_shared", "cvta_to_shared", "INT_PTX_SREG_TID_", "INT_PTX_SREG_CTAID_",
    "INT_PTX_SREG_LANEMASK_", "SREG_LANEID",
];

/// These may move, but they are too dear to repeat, or their rounding could depend on where a copy ends up.
#[rustfmt::skip]
const ARITHMETIC: &[&str] = &[
    "FADD", "FSUB", "FMUL", "FMA_", "FDIV", "FRCP", "FSQRT", "CVT_", "MIN_f", "MAX_f", "ABS_", "COPYSIGN_", "MUL_HI_",
    "MULT64", "MAD_LO_", "CLZr", "POPCr",
];

pub(super) fn purity(instr: &mir::Instr) -> Purity {
    let memory = instr.memory_operands();
    let loads_parameter =
        is_one_of(instr, &["LD_i", "LDV_i"]) && memory.contains("invariant load") && memory.contains("addrspace 101");
    let remat_cost = if loads_parameter {
        Some(0)
    } else if memory.is_empty() {
        remat_cost(instr)
    } else {
        None
    };
    let is_movable = (remat_cost.is_some() || is_one_of(instr, ARITHMETIC)) && !has_physical_register(instr);
    Purity { is_movable, remat_cost, needs_kernel: loads_parameter }
}

fn remat_cost(instr: &mir::Instr) -> Option<u8> {
    let is_integer = |kind: &str| kind.starts_with(['u', 's']);
    let conversion = instr.opcode().strip_prefix("CVT_").and_then(|kinds| kinds.split_once('_'));
    let cost = match conversion {
        Some(("u64" | "u16", "u32") | ("u32", "u64")) => 0,
        Some((to, from)) if is_integer(to) && is_integer(from) => 1,
        _ if is_one_of(instr, FREE) => 0,
        _ if is_one_of(instr, CHEAP) => 1,
        _ => return None,
    };

    // The frame registers are written once, at the top, by instructions that define no virtual register.
    let writes_physical = instr.operands().any(|operand| operand.is_def() && operand.register().is_none());
    let reads_undefined = instr.operands().any(|operand| operand.is_undef());
    if writes_physical || reads_undefined || instr.defs().next().is_none() {
        return None;
    }
    Some(cost)
}
