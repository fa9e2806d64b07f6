//! What the instructions on integers, bits and predicates compute.

use anyhow::{Result, bail};

use super::program::Instruction;
use super::value::{Kind, Type, Value, ones};

/// Returns the result of an instruction from its sources. `carry` is the flag that `.cc` writes and `addc` reads.
pub fn compute(instruction: &Instruction, sources: [Value; 4], carry: &mut Value) -> Result<Value> {
    let of = instruction.types[0];
    let [a, b, ..] = sources.map(|source| source.as_type(of));
    let may_be_set = |value: Value| value.bits | value.poison;
    let may_be_clear = |value: Value| !value.bits | value.poison;
    let either = a.poison | b.poison;
    let distance = (sources[1].bits as u32).min(of.width);

    // These keep poison in the bits that it is in. Masks and shifts are how compilers drop undefined bits.
    Ok(match instruction.name.as_str() {
        "and" => Value { bits: a.bits & b.bits, poison: either & may_be_set(a) & may_be_set(b) },
        "or" => Value { bits: a.bits | b.bits, poison: either & may_be_clear(a) & may_be_clear(b) },
        "xor" => Value { bits: a.bits ^ b.bits, poison: either },
        "not" => Value { bits: !a.bits, poison: a.poison },
        "shl" if b.poison == 0 => a.rearranged(|bits| bits << distance),
        "shr" if b.poison == 0 => a.rearranged(|bits| ((bits as i128) >> distance) as u128),
        "prmt" if sources[2].poison == 0 => Value {
            bits: permute(a.bits, b.bits, sources[2].bits),
            poison: permute(a.poison, b.poison, sources[2].bits),
        },
        "add" | "addc" | "sub" | "subc" | "mad" | "madc" => sum(instruction, sources, carry),
        _ if sources.iter().any(|source| source.poison != 0) => Value::POISON,
        "div" | "rem" if b.bits == 0 => Value::POISON,
        _ => Value::of(of_defined(instruction, sources.map(|source| source.bits))? as u128),
    })
}

fn sum(instruction: &Instruction, sources: [Value; 4], carry: &mut Value) -> Value {
    let name = instruction.name.as_str();
    let width = instruction.types[0].width * if instruction.has("wide") { 2 } else { 1 };
    let carry_in = if name.ends_with('c') { *carry } else { Value::of(0) };
    let [a, b, c, _] = sources.map(|source| source.bits);
    let low = |bits: u128| bits & ones(width);
    let total = match &name[..3] {
        "add" => low(a) + low(b) + carry_in.bits,
        "sub" => low(a).wrapping_sub(low(b) + carry_in.bits),
        _ => low(product(instruction, a, b) as u128) + low(c) + carry_in.bits,
    };

    let is_poison = sources.iter().chain([&carry_in]).any(|source| source.poison != 0);
    if instruction.has("cc") {
        *carry = Value { bits: (total >> width) & 1, poison: is_poison.into() };
    }
    if is_poison { Value::POISON } else { Value::of(total) }
}

fn product(instruction: &Instruction, a: u128, b: u128) -> i128 {
    let of = instruction.types[0];
    let whole = of.number(a).wrapping_mul(of.number(b));
    if instruction.has("hi") { whole >> of.width } else { whole }
}

fn of_defined(instruction: &Instruction, [a, b, c, d]: [u128; 4]) -> Result<i128> {
    let of = instruction.types[0];
    let (x, y) = (of.number(a), of.number(b));
    let unsigned = a & ones(of.width);
    Ok(match instruction.name.as_str() {
        "mul" => product(instruction, a, b),
        "div" => x / y,
        "rem" => x % y,
        "min" => x.min(y),
        "max" => x.max(y),
        "abs" => x.abs(),
        "neg" => -x,
        "popc" => unsigned.count_ones().into(),
        "clz" => (unsigned.leading_zeros() - (128 - of.width)).into(),
        "brev" => (unsigned.reverse_bits() >> (128 - of.width)) as i128,
        "bfe" => extract(of, x, b as u8, c as u8),
        "bmsk" => ((1 << (b as u32).min(32)) - 1) << (a as u32).min(32),
        "bfi" => {
            let (position, length) = (u32::from(c as u8).min(64), u32::from(d as u8).min(64));
            let field = ((1 << length) - 1) << position;
            ((a << position) & field | b & !field) as i128
        }
        "shf" => {
            let both = (b & ones(32)) << 32 | a & ones(32);
            let distance = if instruction.has("wrap") { c as u32 & 31 } else { (c as u32).min(32) };
            (if instruction.has("l") { both << distance >> 32 } else { both >> distance }) as i128
        }
        _ => bail!("unknown instruction"),
    })
}

fn extract(of: Type, number: i128, position: u8, length: u8) -> i128 {
    if length == 0 {
        return 0;
    }
    Type { kind: of.kind, width: length.min(64).into() }.number((number >> position.min(64)) as u128)
}

fn permute(a: u128, b: u128, selectors: u128) -> u128 {
    let bytes = ((b as u64) << 32 | a as u32 as u64).to_le_bytes();
    let mut result = 0;
    for place in 0..4 {
        let selector = (selectors >> (4 * place)) as usize;
        let byte = bytes[selector & 7];
        let repeats_sign = selector & 8 != 0;
        result |= u128::from(if repeats_sign { ((byte as i8) >> 7) as u8 } else { byte }) << (8 * place);
    }
    result
}

/// Returns what the comparison of a `setp` gives.
pub fn compare(instruction: &Instruction, a: u128, b: u128) -> Result<bool> {
    let of = instruction.types[0];
    let unsigned = Type { kind: Kind::Unsigned, ..of };
    let (x, y) = (of.number(a), of.number(b));
    Ok(match instruction.modifiers[0].as_str() {
        "eq" => x == y,
        "ne" => x != y,
        "lt" => x < y,
        "le" => x <= y,
        "gt" => x > y,
        "ge" => x >= y,
        "lo" => unsigned.number(a) < unsigned.number(b),
        "ls" => unsigned.number(a) <= unsigned.number(b),
        "hi" => unsigned.number(a) > unsigned.number(b),
        "hs" => unsigned.number(a) >= unsigned.number(b),
        _ => bail!("unknown instruction"),
    })
}
