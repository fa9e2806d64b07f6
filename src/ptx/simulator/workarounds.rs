//! GPGPU-Sim gets some instructions wrong, or rejects them. This file writes those in terms of ones that it gets right.

use super::emitter::{BodyWriter, type_bits};
use super::literals::{integer, wide_literal};
use super::{bits, carries, shuffles};
use crate::Error;
use crate::ptx::instruction::Instruction;

/// Emits `instruction`, or its workaround if it needs one.
pub(super) fn apply(out: &mut BodyWriter, instruction: &Instruction) -> Result<(), Error> {
    let opcode = instruction.opcode.as_str();
    let parts: Vec<&str> = opcode.split('.').collect();
    let operands: Vec<&str> = instruction.operands.iter().map(String::as_str).collect();
    match (&parts[..], &operands[..]) {
        (_, &[result, left, right]) if carries::has_carry(&parts) => carries::emit(out, &parts, result, left, right),
        (&[_, half, .., kind], &[result, left, right, addend]) if carries::has_carry(&parts) => {
            let product = match (half, kind) {
                ("hi", "u64") => unsigned_high_product(out, left, right),
                ("hi", "s64") => signed_high_product(out, left, right),
                _ => out.compute(&format!("b{}", type_bits(opcode)), &format!("mul.{half}.{kind}"), &[left, right]),
            };
            carries::emit(out, &parts, result, &product, addend);
        }
        (["lop3", "b32"], &[result, a, b, c, table]) => match integer(table) {
            Some(table) => bits::logic_of_three(out, result, [a, b, c], table),
            None => {
                return Err(Error::refused(format!("GPGPU-Sim needs a plain number for the table: `{instruction}`")));
            }
        },
        (["bfi", "b64"], &[result, value, base, place, length]) => {
            bits::Field { place, length }.insert(out, result, value, base)
        }
        (&["bfe", kind @ ("u32" | "u64")], &[result, value, place, length])
            if integer(place).and(integer(length)).is_none() =>
        {
            bits::Field { place, length }.extract(out, kind, result, value);
        }
        (["bfind", .., "u32"], &[result, value]) => bits::find_highest(out, result, value, parts.contains(&"shiftamt")),
        // A reduction is an atomic operation whose result nothing reads.
        (["red", qualifiers @ ..], &[address, value]) => {
            let unread = out.temporary(&format!("b{}", type_bits(opcode)));
            out.emit(&without_memory_order(&[&["atom"], qualifiers].concat()), &[&unread, address, value]);
        }
        // For these types, the simulator compares all 64 bits of its registers, whose upper parts are stale.
        (["setp", .., "b16" | "b32"], _) => {
            out.emit(&opcode.replace(".b16", ".u16").replace(".b32", ".u32"), &operands);
        }
        (["shr", "s64"], &[result, value, amount]) if integer(amount).is_none() => {
            let amount = out.compute("b64", "cvt.u64.u32", &[amount]);
            out.emit(opcode, &[result, value, &amount]);
        }
        // The simulator does not extend the sign of a byte.
        (["ld", .., "s8"] | ["cvt", .., "s8", _], &[results, ..]) => {
            out.emit(opcode, &operands);
            extend_signs(out, results);
        }
        (["shfl", ..], _) => shuffles::emit(out, opcode, &operands),
        (&["bmsk", mode, _], &[result, place, length]) => {
            bits::Field { place, length }.mask(out, result, mode == "wrap")
        }
        // A thread may sleep for no time at all.
        (["nanosleep", ..], _) => {}
        // Only the default mode has a workaround.
        (["prmt", qualifiers @ ..], &[result, low, high, selector]) => match (qualifiers, integer(selector)) {
            ([_type], Some(selector)) => permute(out, result, Halves { low, high }, selector),
            ([_type], None) => bits::permute_by_register(out, result, low, high, selector),
            _ => return Err(Error::refused(format!("GPGPU-Sim permutes bytes wrongly: `{instruction}`"))),
        },
        (&["mad", "wide", kind], &[result, left, right, addend]) => {
            let bits = if kind.ends_with("32") { 64 } else { 32 };
            let product = out.compute(&format!("b{bits}"), &format!("mul.wide.{kind}"), &[left, right]);
            out.emit(&format!("add.s{bits}"), &[result, &product, addend]);
        }
        (["mul", "hi", "u64"], &[result, left, right]) => {
            let high = unsigned_high_product(out, left, right);
            out.emit("mov.b64", &[result, &high]);
        }
        (["mul", "hi", "s64"], &[result, left, right]) => {
            let high = signed_high_product(out, left, right);
            out.emit("mov.b64", &[result, &high]);
        }
        (&["cvt", _, "f64", from @ ("s64" | "u64")], &[result, value]) => {
            let double = to_double(out, value, from);
            out.emit("mov.f64", &[result, &double]);
        }
        (&["cvt", rounding, "f32", from @ ("s64" | "u64")], &[result, value]) => {
            let double = to_double(out, value, from);
            out.emit(&format!("cvt.{rounding}.f32.f64"), &[result, &double]);
        }
        // The simulator loses the sign of zero, so these work on the sign bit.
        (&["neg", .., kind @ ("f32" | "f64")], &[result, value]) => {
            let mask = sign_mask(out, kind);
            out.emit(&format!("xor.b{}", &kind[1..]), &[result, value, &mask]);
        }
        (&["abs", .., kind @ ("f32" | "f64")], &[result, value]) => {
            let mask = magnitude_mask(out, kind);
            out.emit(&format!("and.b{}", &kind[1..]), &[result, value, &mask]);
        }
        (&["copysign", kind], &[result, sign, magnitude]) => copy_sign(out, kind, result, sign, magnitude),
        (&["shf", direction, mode, _], &[result, low, high, amount]) => {
            let shift = FunnelShift { is_left: direction == "l", wraps: mode == "wrap" };
            shift.emit(out, result, Halves { low, high }, amount);
        }
        (&["rem", kind @ ("s16" | "u16")], &[result, left, right]) => short_remainder(out, kind, result, left, right),
        (["brx", ..], &[index, table]) => branch_chain(out, index, table),
        (["fence", ..], _) => out.emit("membar.gl", &[]),
        (["trap"], _) => out.emit("exit", &[]),
        (["barrier", ..], _) => out.emit(&opcode.replace(".aligned", "").replace(".cta", ""), &operands),
        (["ld" | "st" | "atom", ..], _) => out.emit(&without_memory_order(&parts), &operands),
        _ => out.emit(opcode, &operands),
    }
    Ok(())
}

/// The operands that hold the two 32-bit halves of a 64-bit value.
struct Halves<T> {
    low: T,
    high: T,
}

fn split(out: &mut BodyWriter, value: &str) -> Halves<String> {
    let whole = out.compute("b64", "mov.b64", &[value]);
    let upper = out.compute("b64", "shr.u64", &[&whole, "32"]);
    let low = out.compute("b32", "cvt.u32.u64", &[&whole]);
    let high = out.compute("b32", "cvt.u32.u64", &[&upper]);
    Halves { low, high }
}

fn zero_extend(out: &mut BodyWriter, word: &str) -> String {
    out.compute("b64", "cvt.u64.u32", &[word])
}

/// Extends the sign of the low byte in `results`, which is a register or a vector of them.
fn extend_signs(out: &mut BodyWriter, results: &str) {
    for result in results.trim_matches(['{', '}']).split(", ") {
        let bits = out.width(result).unwrap_or(16);
        out.emit(&format!("cvt.s{bits}.s8"), &[result, result]);
    }
}

/// Builds the result of `prmt` byte by byte. Each four bits of `selector` choose one of the eight bytes of `source`.
fn permute(out: &mut BodyWriter, result: &str, source: Halves<&str>, selector: i128) {
    let mut word = "0".to_owned();
    for position in 0..4 {
        let choice = (selector >> (4 * position)) & 0b1111;
        let half = if choice & 0b100 == 0 { source.low } else { source.high };
        let first_bit = 8 * (choice & 0b11);

        // The top bit of a choice asks for the byte's sign in all eight bits.
        let wants_sign = choice & 0b1000 != 0;
        let shift = if wants_sign { first_bit + 7 } else { first_bit };
        let mask = if wants_sign { "1" } else { "255" };
        let spread: u32 = if wants_sign { 255 } else { 1 };

        let shifted = out.compute("b32", "shr.u32", &[half, &shift.to_string()]);
        let field = out.compute("b32", "and.b32", &[&shifted, mask]);
        let factor = (spread << (8 * position)) as i32;
        word = out.compute("b32", "mad.lo.s32", &[&field, &factor.to_string(), &word]);
    }
    out.emit("mov.b32", &[result, &word]);
}

/// A partial product of long multiplication has its value and both its halves in 64-bit registers.
struct PartialProduct {
    whole: String,
    low: String,
    carry: String,
}

fn partial_product(out: &mut BodyWriter, left: &str, right: &str, addends: &[&str]) -> PartialProduct {
    let mut whole = out.compute("b64", "mul.wide.u32", &[left, right]);
    for addend in addends {
        whole = out.compute("b64", "add.s64", &[&whole, addend]);
    }
    let halves = split(out, &whole);
    let low = zero_extend(out, &halves.low);
    let carry = zero_extend(out, &halves.high);
    PartialProduct { whole, low, carry }
}

/// Computes the upper 64 bits of a product, by long multiplication of the factors' halves.
fn unsigned_high_product(out: &mut BodyWriter, left: &str, right: &str) -> String {
    let left = split(out, left);
    let right = split(out, right);
    let bottom = partial_product(out, &left.low, &right.low, &[]);
    let first_middle = partial_product(out, &left.high, &right.low, &[&bottom.carry]);
    let second_middle = partial_product(out, &left.low, &right.high, &[&first_middle.low]);
    let top = partial_product(out, &left.high, &right.high, &[&first_middle.carry, &second_middle.carry]);
    top.whole
}

fn signed_high_product(out: &mut BodyWriter, left: &str, right: &str) -> String {
    let mut high = unsigned_high_product(out, left, right);

    // Read as signed, a negative factor is 2^64 less, which takes the other factor off the high half.
    for (factor, other) in [(left, right), (right, left)] {
        let factor = out.compute("b64", "mov.b64", &[factor]);
        let negative = out.compute("b64", "shr.s64", &[&factor, "63"]);
        let correction = out.compute("b64", "and.b64", &[&negative, other]);
        high = out.compute("b64", "sub.s64", &[&high, &correction]);
    }
    high
}

/// Converts an integer of `kind` `s64` or `u64` to a double, as `high * 2^32 + low`.
fn to_double(out: &mut BodyWriter, value: &str, kind: &str) -> String {
    let halves = split(out, value);
    let low = out.compute("f64", "cvt.rn.f64.u32", &[&halves.low]);
    let high = out.compute("f64", &format!("cvt.rn.f64.{}32", &kind[..1]), &[&halves.high]);

    let scale = wide_literal(2_f64.powi(32).to_bits().into());
    let scaled = out.compute("f64", "mul.f64", &[&high, &scale]);
    out.compute("f64", "add.f64", &[&scaled, &low])
}

/// Returns an operand in which only the sign bit of a float of that `kind` is set.
fn sign_mask(out: &mut BodyWriter, kind: &str) -> String {
    match kind {
        "f32" => i32::MIN.to_string(),
        _ => out.compute("b64", "mov.b64", &[&wide_literal(i64::MIN.into())]),
    }
}

/// Returns an operand in which every bit but the sign is set.
fn magnitude_mask(out: &mut BodyWriter, kind: &str) -> String {
    match kind {
        "f32" => i32::MAX.to_string(),
        _ => out.compute("b64", "mov.b64", &[&wide_literal(i64::MAX.into())]),
    }
}

fn copy_sign(out: &mut BodyWriter, kind: &str, result: &str, sign: &str, magnitude: &str) {
    let bits = format!("b{}", kind.get(1..).unwrap_or_default());
    let and = format!("and.{bits}");

    let mask = sign_mask(out, kind);
    let sign = out.compute(&bits, &and, &[sign, &mask]);
    let mask = magnitude_mask(out, kind);
    let magnitude = out.compute(&bits, &and, &[magnitude, &mask]);
    out.emit(&format!("or.{bits}"), &[result, &sign, &magnitude]);
}

/// A funnel shift moves 64 bits, and keeps the upper half if it goes left and the lower half if it goes right.
struct FunnelShift {
    is_left: bool,
    /// The amount is taken modulo 32, where otherwise it is clamped to 32.
    wraps: bool,
}

impl FunnelShift {
    fn emit(&self, out: &mut BodyWriter, result: &str, source: Halves<&str>, amount: &str) {
        match integer(amount) {
            Some(amount @ 1..32) => self.by_constant(out, result, source, amount),
            _ => self.by_any_amount(out, result, source, amount),
        }
    }

    fn by_constant(&self, out: &mut BodyWriter, result: &str, source: Halves<&str>, amount: i128) {
        let up = if self.is_left { amount } else { 32 - amount };
        let upper = out.compute("b32", "shl.b32", &[source.high, &up.to_string()]);
        let lower = out.compute("b32", "shr.u32", &[source.low, &(32 - up).to_string()]);
        out.emit("or.b32", &[result, &upper, &lower]);
    }

    fn by_any_amount(&self, out: &mut BodyWriter, result: &str, source: Halves<&str>, amount: &str) {
        let amount = if self.wraps {
            out.compute("b32", "and.b32", &[amount, "31"])
        } else {
            out.compute("b32", "min.u32", &[amount, "32"])
        };
        let down = if self.is_left { out.compute("b32", "sub.s32", &["32", &amount]) } else { amount };

        let low = zero_extend(out, source.low);
        let high = zero_extend(out, source.high);
        let down = zero_extend(out, &down);
        let upper = out.compute("b64", "shl.b64", &[&high, "32"]);
        let pair = out.compute("b64", "or.b64", &[&upper, &low]);
        let shifted = out.compute("b64", "shr.u64", &[&pair, &down]);
        out.emit("cvt.u32.u64", &[result, &shifted]);
    }
}

/// Takes the remainder of integers of `kind` `s16` or `u16` in 32 bits.
fn short_remainder(out: &mut BodyWriter, kind: &str, result: &str, left: &str, right: &str) {
    let wide = format!("{}32", &kind[..1]);
    let widen = format!("cvt.{wide}.{kind}");
    let left = out.compute("b32", &widen, &[left]);
    let right = out.compute("b32", &widen, &[right]);
    let remainder = out.compute("b32", &format!("rem.{wide}"), &[&left, &right]);
    out.emit("cvt.u16.u32", &[result, &remainder]);
}

/// Replaces a branch through a jump table with one comparison and one branch for each case.
fn branch_chain(out: &mut BodyWriter, index: &str, table: &str) {
    for (case, target) in out.jump_table(table).iter().enumerate() {
        let is_chosen = out.compute("pred", "setp.eq.u32", &[index, &case.to_string()]);
        out.branch_if(&is_chosen, target);
    }
}

/// Returns an opcode without its scope and its memory order. An ordered load or store becomes a volatile one.
fn without_memory_order(parts: &[&str]) -> String {
    let is_atomic = parts.first() == Some(&"atom");
    let mut kept = Vec::new();
    for &part in parts {
        match part {
            "sys" | "gpu" | "cta" => {}
            "relaxed" | "acquire" | "release" | "acq_rel" if is_atomic => {}
            "relaxed" | "acquire" | "release" | "acq_rel" => kept.push("volatile"),
            other => kept.push(other),
        }
    }
    kept.join(".")
}
