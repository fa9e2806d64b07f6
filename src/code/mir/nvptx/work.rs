//! Which memory each instruction accesses, and how much of it.

use super::memory::Accessed;
use crate::code::instr::Work;
use crate::mir;
use crate::target::SHARED_ADDRESS_SPACE;

pub(super) fn work(instr: &mir::Instr, accessed: Option<&Accessed>) -> Work {
    let Some(&Accessed { bytes, .. }) = accessed else { return Work::Arithmetic };
    let opcode = instr.opcode();
    let memory = instr.memory_operands();
    if memory.contains("addrspace 101") || memory.contains("addrspace 4") {
        // Parameters and constants become operands of the instructions that read them.
        return Work::Arithmetic;
    }

    let mut words = bytes.div_ceil(4) as u32;
    let mut is_shared = memory.contains("addrspace 3");
    // An inserted access has no memory operand. Its opcode tells the size, and its third number the address space.
    if memory.is_empty() {
        let lanes = opcode.rsplit_once("_v").and_then(|(_, lanes)| lanes.get(..1)?.parse().ok()).unwrap_or(1);
        words = if opcode.contains("64") { 2 * lanes } else { lanes };
        let space = instr.operands().filter_map(|operand| operand.immediate()).nth(2);
        is_shared = space == Some(SHARED_ADDRESS_SPACE.into()) && !opcode.contains("GLOBAL");
    }

    let loads = instr.defs().next().is_some();
    if is_shared { Work::Shared { loads } } else { Work::Memory { words, loads } }
}
