//! The part that each opcode plays in ptxas's folding of floating-point instructions.

use crate::code::mir::generic::is_one_of;
use crate::code::rounding::{Rounding, Roundings};
use crate::mir;

/// This is the PTX that llc prints for each opcode, as far as the rules need it. The first prefix that fits counts.
#[rustfmt::skip]
const MNEMONICS: &[(&[&str], &str)] = &[
    (&["FMULf32x2", "FMUL_rnf32x2"], "mul.f32x2"),
    (&["FADDf32x2", "FADD_rnf32x2", "FSUBf32x2", "FSUB_rnf32x2"], "add.f32x2"),
    (&["FMUL_rn", "INT_NVVM_MUL_R"], "mul.rn.f32"),
    (&["FMUL"], "mul.f32"),
    (&["FADD_rn", "FSUB_rn", "INT_NVVM_ADD_R", "INT_NVVM_SUB_r"], "add.rn.f32"),
    (&["FADD", "FSUB"], "add.f32"),
    (&["FMA_", "INT_NVVM_FMA_"], "fma.rn.f32"),
    (&["FDIV32ri_prec", "FDIV32rr_prec", "FDIV64", "INT_NVVM_DIV_R"], "div.rn.f32"),
    (&["FDIV32", "DIV_APPROX"], "div.approx.f32"),
    (&["RCP_APPROX", "INT_NVVM_RCP_APPROX"], "rcp.approx.f32"),
    (&["FRCP", "INT_NVVM_RCP_R"], "rcp.rn.f32"),
    (&["EX2_APPROX"], "ex2.approx.f32"),
    (&["LG2_", "SIN_", "COS_", "TANH_", "RSQRT_", "FSQRT", "INT_NVVM_SQRT_"], "sqrt.f32"),
    (&["FNEG", "NEG_F", "NEG_BF", "FABS", "ABS_F", "ABS_BF", "COPYSIGN"], "neg.f32"),
    (&["CVT_f32_f32", "CVT_f64_f64", "CVT_f16_f16", "CVT_bf16_bf16"], "cvt.f32.f32"),
    (&["CVT_f", "CVT_bf"], "cvt.f32.s32"),
    (&["XOR_b16ri", "XOR_b32ri", "XOR_b64ri"], "xor.b32"),
    (&["PRMT_", "I32toI16", "CVT_u16_u32"], "prmt.b32"),
    (&["SELP_"], "selp.b32"),
    // With these, llc packs two floats into 64 bits and takes them out again.
    (&["CVT_u64_u32", "CVT_u32_u64", "OR_b64rr", "SHL64_ri", "SRL64_ri"], "mov.b64"),
];

/// `moves_bits` says whether the instruction is a copy or a repacking.
pub(super) fn roundings(instr: &mir::Instr, moves_bits: bool) -> Roundings {
    if let Some((_, mnemonic)) = MNEMONICS.iter().find(|(prefixes, _)| is_one_of(instr, prefixes)) {
        let is_number = |text: &str| text.starts_with("float ") || text.starts_with("double ");
        return Roundings::of_instruction(mnemonic, instr.operands().any(|operand| is_number(operand.text())));
    }

    // llc's shuffles have no names of their own, and ptxas drops the shuffle of a value that a warp agrees on.
    let may_shuffle = instr.opcode().starts_with("anonymous_") && instr.defs().count() == 1;
    if moves_bits || may_shuffle {
        Roundings { of_variables: Rounding::PASSES_ON, with_constant: Rounding::PASSES_ON }
    } else {
        Roundings::default()
    }
}
