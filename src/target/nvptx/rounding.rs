//! Which results ptxas folds into the instructions that read them, in ways that can change a rounding.
//!
//! ptxas may do so wherever PTX leaves the rounding open, but only if it sees the one instruction feed the other. A
//! store and a load in between would therefore change the kernel's results. The tests find these pairs by experiment:
//!
//! | Result | Reader | What ptxas makes of the two |
//! |---|---|---|
//! | A product, or an approximate quotient or reciprocal, which ends in a product | A sum | One `FFMA` |
//! | The same | A multiplication or division by a constant | One `FMUL` with a scale |
//! | An approximate reciprocal or power of two | A division or a reciprocal | No second `MUFU.RCP` |
//! | A constant | An approximate function | Its own value for that function |

use super::effects::{is_copy, is_one_of};
use super::inline_asm::asm_ptx;
use crate::mir::Instr;
use crate::ptx;

/// One kind of folding, and an instruction's part in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fold {
    /// Its result may be folded into a reader.
    pub yields: bool,
    /// It may take such a result in.
    pub absorbs: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rounding {
    pub product: Fold,
    pub reciprocal: Fold,
    /// ptxas may see through it, from its input to its result.
    pub passes_on: bool,
    /// ptxas works out its result if all its inputs are constants.
    pub is_arithmetic: bool,
}

/// The PTX that each of llc's opcodes prints, as far as the rules need it. The first prefix that fits counts.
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
    (&["FNEG", "NEG_F", "NEG_BF", "FABS", "ABS_F", "ABS_BF"], "neg.f32"),
    (&["CVT_f32_f32", "CVT_f64_f64", "CVT_f16_f16", "CVT_bf16_bf16"], "cvt.f32.f32"),
    (&["CVT_f", "CVT_bf"], "cvt.f32.s32"),
    (&["XOR_b16ri", "XOR_b32ri", "XOR_b64ri"], "xor.b32"),
    (&["PRMT_", "I32toI16", "CVT_u16_u32"], "prmt.b32"),
    (&["SELP_"], "selp.b32"),
    // With these, llc packs two floats into 64 bits and takes them out again.
    (&["CVT_u64_u32", "CVT_u32_u64", "OR_b64rr", "SHL64_ri", "SRL64_ri"], "mov.b64"),
];

/// `has_constant_input` says whether one of its registers holds a constant.
pub(crate) fn rounding(instr: &Instr, has_constant_input: bool) -> Rounding {
    if let Some(code) = asm_ptx(instr) {
        return of_assembly(&code, has_constant_input);
    }
    if let Some((_, mnemonic)) = MNEMONICS.iter().find(|(prefixes, _)| is_one_of(instr, prefixes)) {
        let is_number = |text: &str| text.starts_with("float ") || text.starts_with("double ");
        let has_number = instr.operands().any(|operand| is_number(operand.text()));
        return of_instruction(mnemonic, has_constant_input || has_number);
    }
    // llc's shuffles have no names of their own, and ptxas drops the shuffle of a value that a warp agrees on.
    let may_shuffle = instr.opcode().starts_with("anonymous_") && instr.defs().count() == 1;
    Rounding { passes_on: is_copy(instr) || may_shuffle, ..Rounding::default() }
}

/// Inline assembly plays the parts of all its instructions at once.
pub(super) fn of_assembly(code: &str, has_constant_input: bool) -> Rounding {
    let instructions = ptx::instructions(code);
    let is_arithmetic = !instructions.is_empty() && !instructions.iter().any(reads_run_time_value);
    let mut all = Rounding { is_arithmetic, ..Rounding::default() };
    for instruction in &instructions {
        let is_number = |operand: &String| operand.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let one = of_instruction(&instruction.opcode, has_constant_input || instruction.operands.iter().any(is_number));
        all.product.yields |= one.product.yields;
        all.product.absorbs |= one.product.absorbs;
        all.reciprocal.yields |= one.reciprocal.yields;
        all.reciprocal.absorbs |= one.reciprocal.absorbs;
        all.passes_on |= one.passes_on;
    }
    all
}

/// Whether it reads memory, or a special register that differs between threads or moments.
fn reads_run_time_value(instruction: &ptx::Instruction) -> bool {
    const VARYING: [&str; 9] = ["[", "%tid", "%lane", "%warpid", "%smid", "%ctaid", "%cluster", "%clock", "%global"];
    instruction.operands.iter().any(|operand| VARYING.iter().any(|start| operand.starts_with(start)))
}

fn of_instruction(opcode: &str, has_constant: bool) -> Rounding {
    let mut parts = opcode.split('.');
    let operation = parts.next().unwrap_or_default();
    let qualifiers: Vec<&str> = parts.collect();
    let has = |names: &[&str]| qualifiers.iter().any(|qualifier| names.contains(qualifier));
    if !has(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"]) {
        let keeps_bits = ["mov", "xor", "prmt", "shfl", "selp", "slct", "or", "shl", "shr", "cvt"].contains(&operation);
        return Rounding { passes_on: keeps_bits, ..Rounding::default() };
    }

    // ptxas 12.9 fuses pairs of floats even where they name a rounding mode.
    let is_open = !has(&["rn", "rz", "rm", "rp"]) || has(&["f32x2"]);
    let mut role = Rounding { is_arithmetic: true, ..Rounding::default() };
    match operation {
        "add" | "sub" => role.product.absorbs = is_open,
        "mul" | "div" => {
            role.product = Fold { yields: is_open, absorbs: has_constant };
            role.reciprocal.absorbs = operation == "div";
            // The constant may be 1, and a quotient may be the reciprocal of its divisor.
            role.passes_on = has_constant;
            role.reciprocal.yields = operation == "div" && is_open && has_constant;
        }
        "rcp" => {
            role.product.yields = is_open;
            role.reciprocal = Fold { yields: is_open, absorbs: true };
        }
        "ex2" => role.reciprocal.yields = true,
        "neg" | "abs" => role.passes_on = true,
        // ptxas may know which way a selection goes.
        "mov" | "selp" | "slct" => role = Rounding { passes_on: true, ..Rounding::default() },
        "cvt" => role.passes_on = matches!(qualifiers[..], [.., to, from] if to == from),
        "fma" | "mad" | "sqrt" | "rsqrt" | "lg2" | "sin" | "cos" | "tanh" => {}
        _ => role.is_arithmetic = false,
    }
    role
}
