//! The barriers and the tensor memory that a function's instructions use.

use std::cell::LazyCell;

use super::effects::is_one_of;
use super::inline_asm::{asm_ptx, asm_register};
use super::memory::constant;
use super::occupancy::Claims;
use crate::mir::{Function, Instr, VReg};
use crate::ptx;

/// A block has this many. One that picks a barrier at run time holds them all.
const BARRIERS: u64 = 16;

enum Barrier {
    Number(u64),
    In(VReg),
    Unknown,
}

pub(crate) fn claims(function: &Function) -> Claims {
    let (mut barriers, mut tensor_memory) = (Vec::new(), false);
    for (_, instr) in function.instrs() {
        if instr.opcode().starts_with("INLINEASM") {
            tensor_memory |= read_assembly(instr, &mut barriers);
        } else if is_one_of(instr, &["TCGEN05_", "tcgen05_"]) {
            tensor_memory |= needs_tensor_memory(&instr.opcode().to_ascii_lowercase());
        } else {
            barriers.extend(barrier(instr));
        }
    }

    let definitions = LazyCell::new(|| function.sole_definitions());
    let mut held = 0;
    for barrier in barriers {
        let number = match barrier {
            Barrier::Number(number) => Some(number),
            Barrier::In(register) => definitions[register].and_then(constant),
            Barrier::Unknown => None,
        };
        held = held.max(number.unwrap_or(BARRIERS).min(BARRIERS - 1) + 1);
    }
    Claims { barriers: held as u32, tensor_memory }
}

fn needs_tensor_memory(operation: &str) -> bool {
    !operation.contains("fence") && !operation.contains("relinq")
}

fn barrier(instr: &Instr) -> Option<Barrier> {
    // The opcodes that start with `INT_` are llc 19's.
    if is_one_of(instr, &["INT_BARRIER0"]) {
        return Some(Barrier::Number(0));
    }
    if !is_one_of(instr, &["BARRIER_CTA_", "INT_BARRIER", "INT_BAR_SYNC"]) {
        return None;
    }
    let number = instr.operands().find(|operand| !operand.is_def())?;
    Some(match (number.immediate(), number.register()) {
        (Some(number), _) => Barrier::Number(number.unsigned_abs()),
        (_, Some(register)) => Barrier::In(register),
        _ => Barrier::Unknown,
    })
}

/// Adds the assembly's barriers, and returns whether it uses tensor memory.
fn read_assembly(instr: &Instr, barriers: &mut Vec<Barrier>) -> bool {
    // Most assembly is neither, and some kernels have thousands of pieces.
    if !instr.text().contains("bar") && !instr.text().contains("tcgen05") {
        return false;
    }
    let mut tensor_memory = false;
    for ptx::Instruction { opcode, operands, .. } in ptx::instructions(&asm_ptx(instr).unwrap_or_default()) {
        let parts: Vec<&str> = opcode.split('.').collect();
        tensor_memory |= parts[0] == "tcgen05" && needs_tensor_memory(&opcode);
        if !matches!(parts[0], "bar" | "barrier") || parts.contains(&"warp") || parts.contains(&"cluster") {
            continue;
        }
        // A reduction names its result first.
        let Some(word) = operands.get(usize::from(parts.contains(&"red"))) else { continue };
        barriers.push(match (ptx::integer(word), asm_register(instr, word)) {
            (Some(number), _) => Barrier::Number(number),
            (_, Some(register)) => Barrier::In(register),
            _ => Barrier::Unknown,
        });
    }
    tensor_memory
}
