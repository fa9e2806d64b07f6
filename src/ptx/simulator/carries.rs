//! GPGPU-Sim cannot run arithmetic with a carry, so the carry gets a register of its own, which holds 0 or 1.
//!
//! As in the hardware, `a - b` is `a + !b + 1`, so the carry of a subtraction is 1 where it does not borrow.

use super::emitter::BodyWriter;

pub(super) fn has_carry(parts: &[&str]) -> bool {
    matches!(parts.first(), Some(&("addc" | "subc" | "madc"))) || parts.contains(&"cc")
}

/// Emits the instruction whose opcode has these `parts`. For `mad`, `left` is the product.
pub(super) fn emit(out: &mut BodyWriter, parts: &[&str], result: &str, left: &str, right: &str) {
    let bits = if parts.last().is_some_and(|kind| kind.ends_with("64")) { 64 } else { 32 };
    let word = format!("b{bits}");
    let subtracts = parts[0].starts_with("sub");
    let carry = out.carry();

    let left = out.compute(&word, &format!("mov.{word}"), &[left]);
    let mut right = out.compute(&word, &format!("mov.{word}"), &[right]);
    if subtracts {
        right = out.compute(&word, &format!("not.{word}"), &[&right]);
    }
    let carry_in = match parts[0] {
        "addc" | "subc" | "madc" if bits == 64 => out.compute(&word, "cvt.u64.u32", &[&carry]),
        "addc" | "subc" | "madc" => carry.clone(),
        _ => u8::from(subtracts).to_string(),
    };

    // A sum has wrapped if it is less than its first term.
    let partial = out.compute(&word, &format!("add.u{bits}"), &[&left, &right]);
    let sum = out.compute(&word, &format!("add.u{bits}"), &[&partial, &carry_in]);
    if parts.contains(&"cc") {
        let first = out.compute("pred", &format!("setp.lt.u{bits}"), &[&partial, &left]);
        let second = out.compute("pred", &format!("setp.lt.u{bits}"), &[&sum, &partial]);
        let either = out.compute("pred", "or.pred", &[&first, &second]);
        out.emit("selp.u32", &[&carry, "1", "0", &either]);
    }
    out.emit(&format!("mov.{word}"), &[result, &sum]);
}
