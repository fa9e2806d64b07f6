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

use smallvec::SmallVec;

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
    /// It is arithmetic that ptxas may expand into code with a branch, across which it fuses nothing.
    pub may_branch: bool,
}

impl Rounding {
    /// The role of an instruction that only hands its input on.
    pub const PASSES_ON: Self = {
        let none = Fold { yields: false, absorbs: false };
        Self { product: none, reciprocal: none, passes_on: true, is_arithmetic: false, may_branch: false }
    };
}

/// An instruction's role, which depends on whether one of its registers holds a constant.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Roundings {
    pub of_variables: Rounding,
    pub with_constant: Rounding,
}

impl Roundings {
    /// Returns the roles of one PTX instruction. `has_number` says whether it has a number among its operands.
    pub(super) fn of_instruction(opcode: &str, has_number: bool) -> Self {
        Self { of_variables: role(opcode, has_number), with_constant: role(opcode, true) }
    }

    /// Inline assembly plays the parts of all its instructions at once.
    pub fn of_assembly(instructions: &[ptx::Instruction]) -> Self {
        let is_arithmetic = !instructions.is_empty() && !instructions.iter().any(reads_run_time_value);
        let start = Rounding { is_arithmetic, ..Rounding::default() };
        let mut all = Self { of_variables: start, with_constant: start };
        for instruction in instructions {
            let mut operands = instruction.operands.iter();
            let has_number = operands.any(|operand| operand.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
            let one = Self::of_instruction(&instruction.opcode, has_number);
            add_folds(&mut all.of_variables, one.of_variables);
            add_folds(&mut all.with_constant, one.with_constant);
        }
        all
    }
}

fn add_folds(all: &mut Rounding, one: Rounding) {
    all.product.yields |= one.product.yields;
    all.product.absorbs |= one.product.absorbs;
    all.reciprocal.yields |= one.reciprocal.yields;
    all.reciprocal.absorbs |= one.reciprocal.absorbs;
    all.passes_on |= one.passes_on;
}

/// Returns whether the instruction reads memory, or a special register that differs between threads or moments.
fn reads_run_time_value(instruction: &ptx::Instruction) -> bool {
    const VARYING: [&str; 9] = ["[", "%tid", "%lane", "%warpid", "%smid", "%ctaid", "%cluster", "%clock", "%global"];
    instruction.operands.iter().any(|operand| VARYING.iter().any(|start| operand.starts_with(start)))
}

fn role(opcode: &str, has_constant: bool) -> Rounding {
    let mut parts = opcode.split('.');
    let operation = parts.next().unwrap_or_default();
    let qualifiers: SmallVec<[&str; 8]> = parts.collect();
    let has = |names: &[&str]| qualifiers.iter().any(|qualifier| names.contains(qualifier));
    let may_branch = matches!(operation, "div" | "rcp" | "sqrt" | "bfind") && !has(&["approx", "full"]);
    if !has(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"]) {
        let keeps_bits = ["mov", "xor", "prmt", "shfl", "selp", "slct", "or", "shl", "shr", "cvt"].contains(&operation);
        return Rounding { passes_on: keeps_bits, may_branch, ..Rounding::default() };
    }

    // ptxas 12.9 fuses pairs of floats even where they name a rounding mode.
    let is_open = !has(&["rn", "rz", "rm", "rp"]) || has(&["f32x2"]);
    let mut role = Rounding { is_arithmetic: true, may_branch, ..Rounding::default() };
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
        "mov" | "selp" | "slct" => role = Rounding::PASSES_ON,
        "cvt" => role.passes_on = matches!(qualifiers[..], [.., to, from] if to == from),
        "fma" | "mad" | "sqrt" | "rsqrt" | "lg2" | "sin" | "cos" | "tanh" => {}
        _ => role.is_arithmetic = false,
    }
    role
}
