//! What the instructions on floats compute, and conversions. An approximate instruction gives the host's result.

use anyhow::{Result, bail};

use super::program::Instruction;
use super::value::{Kind, Type, Value, ones};

fn decode(instruction: &Instruction, of: Type, bits: u128) -> f64 {
    if of.width == 64 {
        return f64::from_bits(bits as u64);
    }
    flushed(instruction, f32::from_bits(bits as u32)).into()
}

fn encode(instruction: &Instruction, of: Type, number: f64) -> Value {
    Value::of(match of.width {
        width if number.is_nan() => ones(width - 1),
        64 => number.to_bits().into(),
        _ => flushed(instruction, number as f32).to_bits().into(),
    })
}

fn flushed(instruction: &Instruction, number: f32) -> f32 {
    if number.is_subnormal() && instruction.has("ftz") { 0f32.copysign(number) } else { number }
}

/// Single precision is computed in double and rounded again. That is exact for all but a fused multiply-add.
pub fn compute(instruction: &Instruction, sources: [Value; 4]) -> Result<Value> {
    let of = instruction.types[0];
    let [a, b, c, _] = sources.map(|source| decode(instruction, of, source.bits));
    let result = match instruction.name.as_str() {
        "add" => a + b,
        "sub" => a - b,
        "mul" => a * b,
        "fma" | "mad" if of.width == 32 => (a as f32).mul_add(b as f32, c as f32).into(),
        "fma" | "mad" => a.mul_add(b, c),
        "div" => a / b,
        "rcp" => 1.0 / a,
        "sqrt" => a.sqrt(),
        "rsqrt" => 1.0 / a.sqrt(),
        "ex2" => a.exp2(),
        "lg2" => a.log2(),
        "min" => a.min(b),
        "max" => a.max(b),
        "abs" => a.abs(),
        "neg" => -a,
        "copysign" => b.copysign(a),
        _ => bail!("unknown instruction"),
    };
    let is_poison = sources.iter().any(|source| source.poison != 0);
    Ok(if is_poison { Value::POISON } else { encode(instruction, of, result) })
}

/// Returns what the comparison of a `setp` gives.
pub fn compare(instruction: &Instruction, a: u128, b: u128) -> Result<bool> {
    let [a, b] = [a, b].map(|bits| decode(instruction, instruction.types[0], bits));
    let comparison = instruction.modifiers[0].as_str();
    let Some(order) = a.partial_cmp(&b) else { return Ok(comparison == "nan" || comparison.ends_with('u')) };
    Ok(match comparison.trim_end_matches('u') {
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" => order.is_lt(),
        "le" => order.is_le(),
        "gt" => order.is_gt(),
        "ge" => order.is_ge(),
        "num" => true,
        "nan" => false,
        _ => bail!("unknown instruction"),
    })
}

pub fn convert(instruction: &Instruction, source: Value) -> Result<Value> {
    let [to, from] = instruction.types[..] else { bail!("unknown instruction") };
    let source = source.as_type(from);
    if to.kind != Kind::Float && from.kind != Kind::Float {
        return Ok(source.as_type(to));
    }
    if source.poison != 0 {
        return Ok(Value::POISON);
    }
    if from.kind != Kind::Float {
        // Going through a double would round a long integer twice.
        let integer = source.bits as i128;
        return Ok(encode(instruction, to, if to.width == 32 { (integer as f32).into() } else { integer as f64 }));
    }

    let number = decode(instruction, from, source.bits);
    let rounded = match instruction.modifiers.first().map(String::as_str) {
        Some("rni") => number.round_ties_even(),
        Some("rzi") => number.trunc(),
        Some("rmi") => number.floor(),
        Some("rpi") => number.ceil(),
        _ => number,
    };
    let (least, most) = match to.kind {
        Kind::Float => return Ok(encode(instruction, to, rounded)),
        Kind::Signed => (-1 << (to.width - 1), ones(to.width - 1) as i128),
        Kind::Unsigned => (0, ones(to.width) as i128),
    };
    Ok(Value::of((rounded as i128).clamp(least, most) as u128))
}
