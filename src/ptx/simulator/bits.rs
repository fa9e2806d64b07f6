//! Writes the operations on bits that GPGPU-Sim lacks or gets wrong in terms of plain logic and shifts.

use super::emitter::BodyWriter;
use super::literals::wide_literal;

/// Builds the result of `lop3` as the union of the rows of its truth `table` that are true.
pub(super) fn logic_of_three(out: &mut BodyWriter, result: &str, inputs: [&str; 3], table: i128) {
    let plain = inputs.map(|input| out.compute("b32", "mov.b32", &[input]));
    let inverted = plain.each_ref().map(|input| out.compute("b32", "not.b32", &[input]));

    let mut union = "0".to_owned();
    for row in (0..8).filter(|row| table >> row & 1 == 1) {
        // The first input is the highest bit of the row's number.
        let [a, b, c] =
            [0, 1, 2].map(|index| if row >> (2 - index) & 1 == 1 { &plain[index] } else { &inverted[index] });
        let both = out.compute("b32", "and.b32", &[a, b]);
        let all = out.compute("b32", "and.b32", &[&both, c]);
        union = out.compute("b32", "or.b32", &[&all, &union]);
    }
    out.emit("mov.b32", &[result, &union]);
}

/// The bits from `place` on that `bfi`, `bfe` and `bmsk` work on. Only the low byte of each operand counts.
pub(super) struct Field<'a> {
    pub place: &'a str,
    pub length: &'a str,
}

impl Field<'_> {
    /// Returns the place, and a mask of as many low bits as the field has, both in 64 bits.
    fn place_and_mask(&self, out: &mut BodyWriter) -> (String, String) {
        let [place, length] = [self.place, self.length].map(|operand| {
            let byte = out.compute("b32", "and.b32", &[operand, "255"]);
            out.compute("b64", "cvt.u64.u32", &[&byte])
        });
        let ones = out.compute("b64", "mov.b64", &[&wide_literal(-1)]);
        let high = out.compute("b64", "shl.b64", &[&ones, &length]);
        (place, out.compute("b64", "not.b64", &[&high]))
    }

    /// Runs `bmsk`, which takes its operands modulo 32 if it `wraps`, and otherwise clamps them.
    pub fn mask(&self, out: &mut BodyWriter, result: &str, wraps: bool) {
        let (opcode, bound) = if wraps { ("and.b32", "31") } else { ("min.u32", "32") };
        let [place, length] = [self.place, self.length].map(|operand| out.compute("b32", opcode, &[operand, bound]));
        let (place, mask) = Field { place: &place, length: &length }.place_and_mask(out);
        let placed = out.compute("b64", "shl.b64", &[&mask, &place]);
        out.emit("cvt.u32.u64", &[result, &placed]);
    }

    /// Runs `bfi.b64`, for which the simulator leaves the upper half as it was.
    pub fn insert(&self, out: &mut BodyWriter, result: &str, value: &str, base: &str) {
        let (place, mask) = self.place_and_mask(out);
        let value = out.compute("b64", "and.b64", &[&mask, value]);
        let value = out.compute("b64", "shl.b64", &[&value, &place]);
        let hole = out.compute("b64", "shl.b64", &[&mask, &place]);
        let others = out.compute("b64", "not.b64", &[&hole]);
        let rest = out.compute("b64", "and.b64", &[&others, base]);
        out.emit("or.b64", &[result, &rest, &value]);
    }

    /// Runs `bfe.u32` or `bfe.u64`, which the simulator gets wrong for a field that is empty or out of range.
    pub fn extract(&self, out: &mut BodyWriter, kind: &str, result: &str, value: &str) {
        let (place, mask) = self.place_and_mask(out);
        let value = out.compute("b64", if kind == "u32" { "cvt.u64.u32" } else { "mov.b64" }, &[value]);
        let shifted = out.compute("b64", "shr.u64", &[&value, &place]);
        let field = out.compute("b64", "and.b64", &[&shifted, &mask]);
        out.emit(if kind == "u32" { "cvt.u32.u64" } else { "mov.b64" }, &[result, &field]);
    }
}

/// Runs `bfind.u32`, which gives the place of the highest bit that is set, or with `as_shift` the zeros above it.
pub(super) fn find_highest(out: &mut BodyWriter, result: &str, value: &str, as_shift: bool) {
    let value = out.compute("b32", "mov.b32", &[value]);
    let zeros = out.compute("b32", "clz.b32", &[&value]);
    let found = if as_shift { zeros } else { out.compute("b32", "sub.s32", &["31", &zeros]) };
    let has_none = out.compute("pred", "setp.eq.u32", &[&value, "0"]);
    out.emit("selp.b32", &[result, "-1", &found, &has_none]);
}

/// Returns a register with the value of `%lanemask_RELATION`, if `name` is one of those.
pub(super) fn lane_mask(out: &mut BodyWriter, name: &str) -> Option<String> {
    let relation = name.strip_prefix("%lanemask_")?;
    let lane = out.compute("b32", "mov.u32", &["%laneid"]);
    let pattern = match relation {
        "eq" => "1",
        "ge" | "lt" => "-1",
        _ => "-2",
    };
    let pattern = out.compute("b32", "mov.b32", &[pattern]);
    let mask = out.compute("b32", "shl.b32", &[&pattern, &lane]);
    Some(if matches!(relation, "lt" | "le") { out.compute("b32", "not.b32", &[&mask]) } else { mask })
}

/// Builds the result of `prmt` byte by byte, where `selector` is known only when it runs.
pub(super) fn permute_by_register(out: &mut BodyWriter, result: &str, low: &str, high: &str, selector: &str) {
    let mut word = "0".to_owned();
    for position in 0..4 {
        let choice = out.compute("b32", "shr.u32", &[selector, &(4 * position).to_string()]);
        let mut has_bit = |bit: &str| {
            let masked = out.compute("b32", "and.b32", &[&choice, bit]);
            out.compute("pred", "setp.ne.u32", &[&masked, "0"])
        };
        let (is_high, wants_sign) = (has_bit("4"), has_bit("8"));

        let half = out.compute("b32", "selp.b32", &[high, low, &is_high]);
        let index = out.compute("b32", "and.b32", &[&choice, "3"]);
        let first_bit = out.compute("b32", "shl.b32", &[&index, "3"]);
        let shifted = out.compute("b32", "shr.u32", &[&half, &first_bit]);
        let byte = out.compute("b32", "and.b32", &[&shifted, "255"]);
        let sign = out.compute("b32", "shr.u32", &[&byte, "7"]);
        let signs = out.compute("b32", "mul.lo.s32", &[&sign, "255"]);

        let chosen = out.compute("b32", "selp.b32", &[&signs, &byte, &wants_sign]);
        let placed = out.compute("b32", "shl.b32", &[&chosen, &(8 * position).to_string()]);
        word = out.compute("b32", "or.b32", &[&placed, &word]);
    }
    out.emit("mov.b32", &[result, &word]);
}
