//! Instructions that GPGPU-Sim gets wrong or rejects, in terms of ones that it gets right.

use super::emitter::{Emitter, integer, wide_literal};
use crate::ptx::program::Instruction;

pub(super) fn apply(out: &mut Emitter, instruction: &Instruction) -> Result<(), String> {
    let opcode = instruction.opcode.as_str();
    let parts: Vec<&str> = opcode.split('.').collect();
    let operands: Vec<&str> = instruction.operands.iter().map(String::as_str).collect();
    match (&parts[..], &operands[..]) {
        // It compares all 64 bits of its registers, whose upper parts are stale.
        (["setp", .., "b16" | "b32"], _) => {
            out.emit(&opcode.replace(".b16", ".u16").replace(".b32", ".u32"), &operands)
        }
        (["shr", "s64"], &[result, value, amount]) if integer(amount).is_none() => {
            let amount = out.compute("b64", "cvt.u64.u32", &[amount]);
            out.emit(opcode, &[result, value, &amount]);
        }
        // It does not extend the sign of a byte.
        (["ld", .., "s8"] | ["cvt", .., "s8", _], &[results, ..]) => {
            out.emit(opcode, &operands);
            for result in results.trim_matches(['{', '}']).split(", ") {
                out.emit(&format!("cvt.s{}.s8", out.width(result).unwrap_or(16)), &[result, result]);
            }
        }
        // Lanes would read a register that earlier lanes have already written.
        (["shfl", ..], &[result, source, ..]) if result.split('|').next() == Some(source) => {
            let copy = out.compute("b32", "mov.b32", &[source]);
            out.emit(opcode, &[&[result, &copy], &operands[2..]].concat());
        }
        (["prmt", ..], &[result, low, high, selector]) => {
            let selector = integer(selector).filter(|_| parts.len() == 2);
            permute(
                out,
                result,
                [low, high],
                selector.ok_or_else(|| format!("GPGPU-Sim permutes bytes wrongly: `{instruction}`"))?,
            );
        }
        (&["mad", "wide", kind], &[result, left, right, addend]) => {
            let wide = if kind.ends_with("32") { "64" } else { "32" };
            let product = out.compute(&format!("b{wide}"), &format!("mul.wide.{kind}"), &[left, right]);
            out.emit(&format!("add.s{wide}"), &[result, &product, addend]);
        }
        (&["mul", "hi", kind @ ("s64" | "u64")], &[result, left, right]) => {
            multiply_high(out, result, [left, right], kind == "s64")
        }
        (&["cvt", rounding, to @ ("f32" | "f64"), from @ ("s64" | "u64")], &[result, value]) => {
            let [low, high] = halves(out, value);
            let low = out.compute("f64", "cvt.rn.f64.u32", &[&low]);
            let high = out.compute("f64", &format!("cvt.rn.f64.{}32", &from[..1]), &[&high]);
            let scaled = out.compute("f64", "mul.f64", &[&high, &wide_literal(2_f64.powi(32).to_bits().into())]);
            let sum = out.compute("f64", "add.f64", &[&scaled, &low]);
            out.emit(&if to == "f64" { "mov.f64".into() } else { format!("cvt.{rounding}.f32.f64") }, &[result, &sum]);
        }
        // It loses the sign of zero.
        (&[operation @ ("neg" | "abs"), .., kind @ ("f32" | "f64")], &[result, value]) => {
            let mask = sign_mask(out, kind, operation == "abs");
            out.emit(
                &format!("{}.b{}", if operation == "neg" { "xor" } else { "and" }, &kind[1..]),
                &[result, value, &mask],
            );
        }
        (&["copysign", kind], &[result, sign, magnitude]) => {
            let bits = format!("b{}", &kind[1..]);
            let [sign, magnitude] = [(sign, false), (magnitude, true)].map(|(value, inverted)| {
                let mask = sign_mask(out, kind, inverted);
                out.compute(&bits, &format!("and.{bits}"), &[value, &mask])
            });
            out.emit(&format!("or.{bits}"), &[result, &sign, &magnitude]);
        }
        (&["shf", direction, mode, _], &[result, low, high, amount]) => {
            funnel_shift(out, result, [low, high], amount, direction == "l", mode == "wrap")
        }
        (&["rem", kind @ ("s16" | "u16")], &[result, left, right]) => {
            let wide = format!("{}32", &kind[..1]);
            let [left, right] = [left, right].map(|value| out.compute("b32", &format!("cvt.{wide}.{kind}"), &[value]));
            let remainder = out.compute("b32", &format!("rem.{wide}"), &[&left, &right]);
            out.emit("cvt.u16.u32", &[result, &remainder]);
        }
        (["brx", ..], &[index, table]) => {
            for (case, target) in out.jump_tables.get(table).cloned().unwrap_or_default().iter().enumerate() {
                let chosen = out.compute("pred", "setp.eq.u32", &[index, &case.to_string()]);
                out.branch_if(&chosen, target);
            }
        }
        (["fence", ..], _) => out.emit("membar.gl", &[]),
        (["trap"], _) => out.emit("exit", &[]),
        (["barrier", ..], _) => out.emit(&opcode.replace(".aligned", "").replace(".cta", ""), &operands),
        (&[kind @ ("ld" | "st" | "atom"), ..], _) => {
            let plain = parts.iter().filter_map(|&part| match part {
                "relaxed" | "acquire" | "release" | "acq_rel" => (kind != "atom").then_some("volatile"),
                "sys" | "gpu" | "cta" => None,
                other => Some(other),
            });
            out.emit(&plain.collect::<Vec<_>>().join("."), &operands);
        }
        _ => out.emit(opcode, &operands),
    }
    Ok(())
}

fn sign_mask(out: &mut Emitter, kind: &str, inverted: bool) -> String {
    match kind {
        "f32" => (if inverted { i32::MAX } else { i32::MIN }).to_string(),
        _ => out.compute("b64", "mov.b64", &[&wide_literal((1 << 63) - i128::from(inverted))]),
    }
}

fn halves(out: &mut Emitter, value: &str) -> [String; 2] {
    let whole = out.compute("b64", "mov.b64", &[value]);
    let upper = out.compute("b64", "shr.u64", &[&whole, "32"]);
    [whole, upper].map(|part| out.compute("b32", "cvt.u32.u64", &[&part]))
}

fn permute(out: &mut Emitter, result: &str, sources: [&str; 2], selector: i128) {
    let mut word = "0".to_owned();
    for position in 0..4 {
        let choice = (selector >> (4 * position)) as usize & 15;
        let (source, start) = (sources[choice >> 2 & 1], choice % 4 * 8);
        // The top bit of a choice asks for the byte's sign in all eight bits.
        let is_sign = choice >= 8;
        let field = out.compute("b32", "shr.u32", &[source, &(start + if is_sign { 7 } else { 0 }).to_string()]);
        let field = out.compute("b32", "and.b32", &[&field, if is_sign { "1" } else { "255" }]);
        let factor = ((if is_sign { 255_u32 } else { 1 }) << (8 * position)) as i32;
        word = out.compute("b32", "mad.lo.s32", &[&field, &factor.to_string(), &word]);
    }
    out.emit("mov.b32", &[result, &word]);
}

fn multiply_high(out: &mut Emitter, result: &str, factors: [&str; 2], signed: bool) {
    let [[a_low, a_high], [b_low, b_high]] = factors.map(|factor| halves(out, factor));
    let mut multiply_add = |left: &str, right: &str, carries: &[&str]| {
        let product = out.compute("b64", "mul.wide.u32", &[left, right]);
        let sum = carries.iter().fold(product, |sum, carry| out.compute("b64", "add.s64", &[&sum, carry]));
        let [low, high] = halves(out, &sum).map(|half| out.compute("b64", "cvt.u64.u32", &[&half]));
        (sum, low, high)
    };
    let (_, _, carry) = multiply_add(&a_low, &b_low, &[]);
    let (_, middle, first_carry) = multiply_add(&a_high, &b_low, &[&carry]);
    let (_, _, second_carry) = multiply_add(&a_low, &b_high, &[&middle]);
    let (mut high, ..) = multiply_add(&a_high, &b_high, &[&first_carry, &second_carry]);
    // Read as signed, a negative factor is 2^64 less, which takes the other factor off the high half.
    for [one, other] in [factors, [factors[1], factors[0]]].into_iter().filter(|_| signed) {
        let one = out.compute("b64", "mov.b64", &[one]);
        let negative = out.compute("b64", "shr.s64", &[&one, "63"]);
        let correction = out.compute("b64", "and.b64", &[&negative, other]);
        high = out.compute("b64", "sub.s64", &[&high, &correction]);
    }
    out.emit("mov.b64", &[result, &high]);
}

fn funnel_shift(out: &mut Emitter, result: &str, [low, high]: [&str; 2], amount: &str, left: bool, wrap: bool) {
    if let Some(amount @ 1..32) = integer(amount) {
        let up = if left { amount } else { 32 - amount };
        let upper = out.compute("b32", "shl.b32", &[high, &up.to_string()]);
        let lower = out.compute("b32", "shr.u32", &[low, &(32 - up).to_string()]);
        return out.emit("or.b32", &[result, &upper, &lower]);
    }
    let amount =
        out.compute("b32", if wrap { "and.b32" } else { "min.u32" }, &[amount, if wrap { "31" } else { "32" }]);
    let down = if left { out.compute("b32", "sub.s32", &["32", &amount]) } else { amount };
    let [low, high, down] = [low, high, &down].map(|word| out.compute("b64", "cvt.u64.u32", &[word]));
    let upper = out.compute("b64", "shl.b64", &[&high, "32"]);
    let pair = out.compute("b64", "or.b64", &[&upper, &low]);
    let shifted = out.compute("b64", "shr.u64", &[&pair, &down]);
    out.emit("cvt.u32.u64", &[result, &shifted]);
}
