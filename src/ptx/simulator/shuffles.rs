//! GPGPU-Sim runs a shuffle one lane after another, and never sets its predicate. This file makes up for both.

use super::emitter::BodyWriter;

/// Emits a `shfl` with these `operands`: its results, its value, its lane or distance, its bounds and its members.
pub(super) fn emit(out: &mut BodyWriter, opcode: &str, operands: &[&str]) {
    let &[results, source, distance, bounds, ..] = operands else { return out.emit(opcode, operands) };
    let (result, predicate) = results.split_once('|').unwrap_or((results, "_"));
    // The shuffle may overwrite its own distance or bounds.
    let is_in_range = (predicate != "_").then(|| is_in_range(out, opcode, distance, bounds));

    // Lanes would read a register that earlier lanes have already written.
    let source = if result == source { out.compute("b32", "mov.b32", &[source]) } else { source.to_owned() };
    out.emit(opcode, &[&[result, &source], &operands[2..]].concat());
    if let Some(is_in_range) = is_in_range {
        out.emit("mov.pred", &[predicate, &is_in_range]);
    }
}

/// Returns a predicate that tells whether the lane to read from is within the bounds, as PTX defines that.
fn is_in_range(out: &mut BodyWriter, opcode: &str, distance: &str, bounds: &str) -> String {
    let mut word = |opcode: &str, inputs: &[&str]| out.compute("b32", opcode, inputs);
    let lane = word("mov.u32", &["%laneid"]);
    let distance = word("and.b32", &[distance, "31"]);
    let shifted = word("shr.u32", &[bounds, "8"]);
    let segment_bits = word("and.b32", &[&shifted, "31"]);
    let other_bits = word("xor.b32", &[&segment_bits, "31"]);
    let first = word("and.b32", &[&lane, &segment_bits]);
    let clamp = word("and.b32", &[bounds, &other_bits]);
    let last = word("or.b32", &[&first, &clamp]);

    let has = |mode: &str| opcode.split('.').any(|part| part == mode);
    let from = if has("up") {
        word("sub.s32", &[&lane, &distance])
    } else if has("down") {
        word("add.s32", &[&lane, &distance])
    } else if has("bfly") {
        word("xor.b32", &[&lane, &distance])
    } else {
        let index = word("and.b32", &[&distance, &other_bits]);
        word("or.b32", &[&first, &index])
    };
    out.compute("pred", if has("up") { "setp.ge.s32" } else { "setp.le.s32" }, &[&from, &last])
}
