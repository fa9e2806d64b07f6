//! GPGPU-Sim 4.2 computes some instructions wrongly, hangs on them or cannot parse them, with no known workaround.

use super::body::without_hints;
use super::names::OPCODES;
use crate::Error;
use crate::ptx::instruction::Instruction;
use crate::ptx::program::{Program, Statement};

/// Refuses the first such instruction of `program`. `functional` tells in which mode the simulator will run.
pub(super) fn check(program: &Program, functional: bool) -> Result<(), Error> {
    for function in program.functions() {
        for statement in &function.body {
            if let Statement::Instruction(instruction) = statement
                && let Some(fault) = fault(instruction, functional)
            {
                return Err(Error::refused(format!("GPGPU-Sim {fault}: `{instruction}`")));
            }
        }
    }
    Ok(())
}

/// Says what the simulator does wrong with `instruction`, as the rest of a sentence.
fn fault(instruction: &Instruction, functional: bool) -> Option<&'static str> {
    let parts: Vec<&str> = instruction.opcode.split('.').collect();
    let has = |part: &str| parts.contains(&part);
    Some(match parts[..] {
        ["call", ..] if instruction.operands.iter().any(|operand| operand.starts_with('%')) => "skips indirect calls",
        ["cvt", .., "s64" | "u64", "f32" | "f64"] => "converts floats to 64-bit integers wrongly",
        ["cvt", .., "u32", "f64"] => "converts doubles above 2^31 to unsigned wrongly",
        ["shfl", ..] if functional => "shuffles wrongly in functional mode",
        ["mul" | "fma", .., "f16" | "f16x2"] => "multiplies halves wrongly",
        ["atom" | "red", .., "f64"] if has("add") => "cannot add doubles atomically",
        ["bfind", ..] if !has("u32") => "cannot run this `bfind`",
        ["bmsk" | "copysign" | "fence" | "nanosleep", ..] | ["lop3", "b32"] => return None,
        [mnemonic, ..] if !OPCODES.contains(&mnemonic) => "has no such instruction",
        _ if has("NaN") || without_hints(&instruction.opcode).contains("::") => "cannot parse this qualifier",
        _ => return None,
    })
}
