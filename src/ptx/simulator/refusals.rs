//! What GPGPU-Sim 4.2 computes wrongly, hangs on or cannot parse, with no known way around.

use super::Launch;
use crate::ptx::program::{Instruction, Item, Program, Statement};

pub(super) fn check(program: &Program, launch: Launch<'_>) -> Result<(), String> {
    let bodies =
        program.0.iter().filter_map(|item| if let Item::Function { body, .. } = item { Some(body) } else { None });
    for statement in bodies.flatten() {
        if let Statement::Instruction(instruction) = statement
            && let Some(fault) = fault(instruction, launch)
        {
            return Err(format!("GPGPU-Sim {fault}: `{instruction}`"));
        }
    }
    Ok(())
}

fn fault(instruction: &Instruction, launch: Launch<'_>) -> Option<&'static str> {
    let parts: Vec<&str> = instruction.opcode.split('.').collect();
    let has = |part: &str| parts.contains(&part);
    let names = |register: &str| instruction.operands.iter().any(|operand| operand == register);
    Some(match parts[..] {
        ["call", ..] if instruction.operands.iter().any(|operand| operand.starts_with('%')) => "skips indirect calls",
        ["cvt", .., "s64" | "u64", "f32" | "f64"] => "converts floats to 64-bit integers wrongly",
        ["cvt", .., "u32", "f64"] => "converts doubles above 2^31 to unsigned wrongly",
        ["shfl", ..] if launch.functional => "shuffles wrongly in functional mode",
        ["mul" | "fma", .., "f16" | "f16x2"] => "multiplies halves wrongly",
        ["addc" | "subc" | "madc", ..] => "cannot run additions with carry",
        ["red", ..] => "cannot run `red`",
        ["atom", .., "f64"] if has("add") => "cannot add doubles atomically",
        ["bfind", ..] => "cannot run `bfind`",
        _ if names("%lanemask_lt") || names("%dynamic_smem_size") => "lacks this special register",
        ["lop3" | "tanh", ..] => "cannot parse this instruction",
        _ if has("NaN") || instruction.opcode.contains("::") => "cannot parse this qualifier",
        _ => return None,
    })
}
