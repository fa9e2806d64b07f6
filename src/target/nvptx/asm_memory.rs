//! The memory that inline assembly accesses.

use super::inline_asm::{asm_ptx, asm_register};
use crate::mir::{Instr, Operand, VReg};
use crate::ptx;

/// One PTX instruction that has addresses.
pub(crate) struct AsmAccess {
    /// Whether it names the shared state space, for one of its addresses at least.
    pub is_shared: bool,
    pub addresses: Vec<AsmAddress>,
}

pub(crate) struct AsmAddress {
    pub base: AsmBase,
    pub offset: i64,
    pub extent: Extent,
}

pub(crate) enum AsmBase {
    Register(VReg),
    /// A variable, or a register that the assembly declares itself.
    Name(String),
    /// The offset is the whole address.
    None,
}

/// How much is accessed. It is at least one byte where the instruction does not say.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Bytes(u64),
    In(VReg),
}

pub(crate) fn asm_accesses(instr: &Instr) -> Vec<AsmAccess> {
    let Some(code) = asm_ptx(instr).filter(|code| code.contains('[')) else { return Vec::new() };
    let mut accesses = Vec::new();
    for instruction in ptx::instructions(&code) {
        let mut addresses = Vec::new();
        for (position, operand) in instruction.operands.iter().enumerate() {
            if let Some(terms) = operand.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                let (base, offset) = address(instr, terms);
                addresses.push(AsmAddress { base, offset, extent: extent(instr, &instruction, position) });
            }
        }
        if !addresses.is_empty() {
            accesses.push(AsmAccess { is_shared: instruction.opcode.contains(".shared"), addresses });
        }
    }
    accesses
}

/// The shared addresses that it turns into generic ones.
pub(super) fn asm_made_generic(instr: &Instr) -> Vec<AsmBase> {
    let Some(code) = asm_ptx(instr).filter(|code| code.contains("cvta")) else { return Vec::new() };
    let conversions = ptx::instructions(&code).into_iter().filter(|found| found.opcode.starts_with("cvta.shared"));
    conversions.filter_map(|conversion| Some(address(instr, conversion.operands.get(1)?).0)).collect()
}

/// Its one input, if all that it does is to move and convert that, as libraries do to get a 32-bit shared address.
pub(super) fn asm_converted(instr: &Instr) -> Option<Operand<'_>> {
    let instructions = ptx::instructions(&asm_ptx(instr)?);
    let mut inputs = instr.operands().filter(|operand| !operand.is_def() && operand.register().is_some());
    let (Some(input), None) = (inputs.next(), inputs.next()) else { return None };
    let mut value = input.register()?.to_string();
    for ptx::Instruction { opcode, operands, guard } in instructions {
        let converts = ["mov.", "cvta.", "cvt.u32.u64", "cvt.u64.u32"].iter().any(|kind| opcode.starts_with(kind));
        match &operands[..] {
            [result, source] if converts && guard.is_empty() && *source == value => value.clone_from(result),
            _ => return None,
        }
    }
    instr.defs().eq(asm_register(instr, &value)).then_some(input)
}

/// Reads a sum such as `%7+16` or `tile+-4`.
fn address(instr: &Instr, terms: &str) -> (AsmBase, i64) {
    let (mut base, mut offset) = (AsmBase::None, 0_i64);
    for term in terms.split('+') {
        let (sign, digits) = term.strip_prefix('-').map_or((1, term), |digits| (-1, digits));
        match (ptx::integer(digits), asm_register(instr, term)) {
            (Some(number), _) => offset = offset.wrapping_add((number as i64).wrapping_mul(sign)),
            (_, Some(register)) => base = AsmBase::Register(register),
            _ => base = AsmBase::Name(term.to_owned()),
        }
    }
    (base, offset)
}

/// The extent of the access through the operand at `position`.
fn extent(instr: &Instr, instruction: &ptx::Instruction, position: usize) -> Extent {
    const MBARRIER_BYTES: u64 = 8;
    const MATRIX_ROW_BYTES: u64 = 16;
    let given_by = |operand: usize| {
        let word = instruction.operands.get(operand).map_or("", String::as_str);
        match asm_register(instr, word) {
            Some(register) => Extent::In(register),
            None => Extent::Bytes(ptx::integer(word).unwrap_or(1)),
        }
    };
    let parts: Vec<&str> = instruction.opcode.split('.').collect();
    match parts[..] {
        ["mbarrier", ..] | ["cp", "async", "mbarrier", ..] => Extent::Bytes(MBARRIER_BYTES),
        // A copy names its destination and its source, and any further address is that of its barrier.
        ["cp" | "st" | "red", ..] if position >= 2 => Extent::Bytes(MBARRIER_BYTES),
        ["cp", ..] if !parts.contains(&"tensor") => given_by(2),
        ["st", "bulk", ..] => given_by(1),
        ["ldmatrix" | "stmatrix", ..] => Extent::Bytes(MATRIX_ROW_BYTES),
        ["ld" | "st" | "atom" | "red", ..] => Extent::Bytes(ptx::element_bytes(parts.into_iter())),
        _ => Extent::Bytes(1),
    }
}
