//! Which opcodes can be moved or run again. Both the planner and the checker rely on these tables.

use crate::code::instr::{Purity, Special};

/// These qualifiers give an instruction no side effect. `cc`, which sets the carry flag, is not among them.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "pred", "b16", "b32", "b64", "b128", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "u16x2", "s16x2", "f16",
    "f16x2", "bf16", "bf16x2", "tf32", "f32", "f32x2", "f64", "e4m3x2", "e5m2x2", "lo", "hi", "wide", "sat",
    "satfinite", "relu", "ftz", "approx", "full", "rn", "rna", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi", "NaN",
    "abs", "xorsign", "eq", "ne", "lt", "le", "gt", "ge", "ls", "hs", "equ", "neu", "ltu", "leu", "gtu", "geu", "num",
    "nan", "and", "or", "xor", "l", "r", "wrap", "clamp", "shiftamt", "f4e", "b4e", "rc8", "ecl", "ecr", "rc16", "to",
    "global", "shared", "shared::cta",
];

/// These may move, but they are too dear to repeat, or their rounding could depend on where a copy ends up.
#[rustfmt::skip]
const ARITHMETIC: &[&str] = &[
    "add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt", "cvt", "min", "max", "abs", "neg", "copysign", "clz",
    "popc", "brev", "bfind", "dp2a", "dp4a",
];

/// `parts` are the mnemonic and its qualifiers.
pub(super) fn purity(parts: &[&str]) -> Purity {
    if !parts[1..].iter().all(|qualifier| HARMLESS.contains(qualifier)) {
        return Purity::default();
    }
    let remat_cost = remat_cost(parts);
    Purity { is_movable: remat_cost.is_some() || ARITHMETIC.contains(&parts[0]), remat_cost, needs_kernel: false }
}

/// What costs 0, ptxas folds into its readers. The others take about one machine instruction per 32 bits of result.
fn remat_cost(parts: &[&str]) -> Option<u8> {
    let is_integer = |kind: &str| matches!(kind, "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64");
    match parts {
        ["mov", _] | ["cvta", "to", "global", _] | ["cvta", "global", _] => Some(0),
        ["cvt", "u64" | "u16", "u32"] | ["cvt", "u32", "u64"] => Some(0),
        ["cvt", to, from] if is_integer(to) && is_integer(from) => Some(1),
        ["add" | "sub" | "neg" | "min" | "max", kind] if is_integer(kind) => Some(1),
        ["mul" | "mad", "lo" | "wide", "s16" | "u16" | "s32" | "u32"] => Some(1),
        ["neg" | "abs", .., "f32" | "f64"] => Some(1),
        ["cvta", .., "shared" | "shared::cta", _] => Some(1),
        ["and" | "or" | "xor" | "not" | "lop3" | "shl" | "shr" | "shf" | "bfe" | "bfi" | "prmt", ..] => Some(1),
        ["selp" | "setp", ..] => Some(1),
        _ => None,
    }
}

/// Describes a special register whose value never changes while a thread runs: what reading it costs, and its meaning.
pub(super) fn steady_register(name: &str) -> Option<(u8, Option<Special>)> {
    let (stem, axis) = match name.split_once('.') {
        Some((stem, "x")) => (stem, Some(0)),
        Some((stem, "y")) => (stem, Some(1)),
        Some((stem, "z")) => (stem, Some(2)),
        _ => (name, None),
    };
    match (stem, axis) {
        ("%tid", Some(axis)) => Some((1, Some(Special::ThreadIndex(axis)))),
        ("%ntid", Some(axis)) => Some((0, Some(Special::BlockSize(axis)))),
        ("%ctaid", Some(_)) => Some((1, None)),
        ("%nctaid", Some(_)) => Some((0, None)),
        ("%laneid" | "%lanemask_eq" | "%lanemask_le" | "%lanemask_lt" | "%lanemask_ge" | "%lanemask_gt", None) => {
            Some((1, Some(Special::Lane)))
        }
        _ => None,
    }
}
