//! Roughly what an instruction costs to run.

use super::inline_asm::asm_code;
use super::{accessed_address, recompute_cost};
use crate::mir::Instr;

pub(crate) enum Work {
    /// In issue slots; a slow unit or a long expansion counts for several.
    Arithmetic {
        slots: u32,
    },
    Shared {
        words: u32,
        loads: bool,
    },
    /// Global, local or generic.
    Memory {
        words: u32,
        loads: bool,
    },
}

pub(crate) fn work(instr: &Instr) -> Work {
    let (opcode, memory) = (instr.opcode(), instr.memory_operands());
    let loads = instr.defs().next().is_some();
    if let Some(code) = asm_code(instr) {
        let words = instr.defs().count().max(1) as u32;
        return match [".shared", ".global"].map(|space| code.contains(space)) {
            [_, true] => Work::Memory { words, loads },
            [true, false] => Work::Shared { words, loads },
            _ => Work::Arithmetic { slots: code.matches(';').count() as u32 },
        };
    }
    if let Some((_, bytes)) = accessed_address(instr) {
        // Loads and stores have their address space as the third number, where an inserted one has nothing else to tell.
        let space = instr.operands().filter_map(|operand| operand.immediate()).nth(2).filter(|_| memory.is_empty());
        let lanes = opcode.rsplit_once("_v").and_then(|(_, lanes)| lanes.get(..1)?.parse().ok()).unwrap_or(1);
        let words = if memory.is_empty() {
            lanes * if opcode.contains("64") { 2 } else { 1 }
        } else {
            bytes.div_ceil(4) as u32
        };
        return if ["addrspace 101", "addrspace 4"].iter().any(|constant| memory.contains(constant)) {
            Work::Arithmetic { slots: 0 }
        } else if memory.contains("addrspace 3") || (space == Some(3) && !opcode.contains("GLOBAL")) {
            Work::Shared { words, loads }
        } else {
            Work::Memory { words, loads }
        };
    }
    let has = |parts: &[&str]| parts.iter().any(|part| opcode.contains(part));
    let slots = match recompute_cost(instr, true) {
        Some(0) => 0,
        _ if has(&["DIV", "REM", "SQRT", "RCP"]) => 8,
        _ => 1,
    };
    Work::Arithmetic { slots: slots * if has(&["64"]) { 2 } else { 1 } }
}
