//! Describes a machine instruction to a user's pass, and respells its registers.

use super::inline_asm::InlineAsm;
use super::memory::accessed_address;
use crate::code::facts::{Access, Facts, Kind, Renaming, Space};
use crate::code::instr::Instr;
use crate::code::memory::Term;
use crate::code::mir::generic::is_one_of;
use crate::mir::{self, OperandKind, VReg};
use crate::ptx;

pub(crate) fn facts(source: &mir::Instr, instr: &Instr) -> Facts {
    let mut facts = Facts::of_model(instr);
    facts.guard = instr.guard.map(|predicate| (predicate, source.opcode() == "CBranchOther"));
    if matches!(source.opcode(), "Return" | "EXIT") {
        facts.kind = Kind::Return;
    }

    // Triton's loads and stores are inline assembly, in which moves set the results for where the guard is false.
    if let Some(assembly) = InlineAsm::of(source) {
        let instructions = ptx::instructions(assembly.text());
        let mut others = instructions.iter().filter(|instruction| !instruction.opcode.starts_with("mov."));
        if let (Some(only), None) = (others.next(), others.next()) {
            let is_named = |register: &VReg, name: &str| register.to_string() == name;
            facts.read(only, |name| instr.uses.iter().copied().find(|register| is_named(register, name)));
        }
    } else if let Some(accessed) = accessed_address(source) {
        facts.kind = match source.opcode() {
            opcode if opcode.contains("ATOM") => Kind::Atomic,
            _ if is_one_of(source, &["ST"]) => Kind::Store,
            _ => Kind::Load,
        };
        let (base, offset) = match accessed.base {
            Term::Register(register) if instr.parameter.is_none() => (Some(register), accessed.offset),
            Term::Global(_, offset) => (None, offset + accessed.offset),
            _ => (None, last_number(source)),
        };
        facts.access = Some(Access { space: space(source, instr), bytes: bytes(source, accessed.bytes), base, offset });
    } else if is_one_of(source, &["LD_", "LDV_", "ST_", "STV_"]) {
        facts.kind = if is_one_of(source, &["ST"]) { Kind::Store } else { Kind::Load };
        let (space, bytes) = (space(source, instr), bytes(source, 1));
        facts.access = Some(Access { space, bytes, base: None, offset: last_number(source) });
    }
    facts
}

fn last_number(source: &mir::Instr) -> i64 {
    source.operands().rev().find_map(|operand| operand.immediate()).unwrap_or(0)
}

fn space(source: &mir::Instr, instr: &Instr) -> Space {
    if instr.parameter.is_some() {
        return Space::Parameter;
    }
    if source.opcode().contains("GLOBAL") {
        return Space::Global;
    }
    let described = source.memory_operands().split("addrspace ").nth(1).unwrap_or_default();
    let number = described.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
    match number.or_else(|| flags(source).get(2).copied()) {
        Some(1) => Space::Global,
        Some(3 | 7) => Space::Shared,
        Some(4) => Space::Constant,
        Some(5) => Space::Local,
        Some(101) => Space::Parameter,
        _ => Space::Generic,
    }
}

/// Returns the numbers between the values and the address of an ordinary access: its ordering, scope, space and so on.
fn flags(source: &mir::Instr) -> Vec<i64> {
    if !is_one_of(source, &["LD_i", "LDV_i", "ST_i", "STV_i"]) {
        return Vec::new();
    }
    source.operands().skip(lanes(source) as usize).map_while(|operand| operand.immediate()).collect()
}

fn lanes(source: &mir::Instr) -> u32 {
    source.opcode().rsplit_once("_v").and_then(|(_, count)| count.parse().ok()).unwrap_or(1)
}

/// llc does not describe the accesses that a pass has inserted, but their operands have the bits of a lane.
fn bytes(source: &mir::Instr, described: u64) -> u32 {
    let bits = flags(source).get(if is_one_of(source, &["ST"]) { 3 } else { 4 }).copied();
    bits.map_or(described as u32, |bits| lanes(source) * bits as u32 / 8)
}

/// Returns the instruction's text with other registers, or `None` if an input and a result must be the same register.
pub(crate) fn respelled(source: &mir::Instr, renamings: &[Renaming]) -> Option<String> {
    if !renamings.is_empty() && source.text().contains("tied-def") {
        return None;
    }
    let respelled = source.with_operands(|operand| {
        let OperandKind::Virtual(register) = operand.kind() else { return None };
        let new = Renaming::find(renamings, operand.is_def(), |old| old == register)?;
        Some(operand.text().replacen(&register.to_string(), &new.to_string(), 1))
    });
    Some(respelled.text().to_owned())
}
