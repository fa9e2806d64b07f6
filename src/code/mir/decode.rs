//! From a machine function to the model, for any target.

use std::sync::Arc;

use rayon::prelude::*;

use super::{amdgpu, nvptx};
use crate::Error;
use crate::code::function::{Code, Printed};
use crate::mir::{self, Operand};
use crate::symbols::ModuleInfo;
use crate::target::Target;

/// Decodes a function on its own. It fails on a register class or a sub-register that `target` does not have.
///
/// Without the module, it cannot tell that llc's unnamed matrix instructions access shared memory.
pub(crate) fn decode(function: &mir::Function, target: Target) -> Result<Code, Error> {
    decode_in_module(function, target, false)
}

/// Decodes all the functions of a module.
pub(crate) fn decode_module(
    functions: &[mir::Function],
    module: &ModuleInfo,
    target: Target,
) -> Result<Vec<Arc<Code>>, Error> {
    let moves_matrices = module.undefined.iter().any(|name| name.contains("matrix.sync"));
    let decoded: Vec<Result<Code, Error>> =
        functions.par_iter().map(|function| decode_in_module(function, target, moves_matrices)).collect();
    // Collecting in order makes the first function's error the one that is reported.
    decoded.into_iter().map(|code| code.map(Arc::new)).collect()
}

fn decode_in_module(function: &mir::Function, target: Target, moves_matrices: bool) -> Result<Code, Error> {
    match target {
        Target::Nvptx => nvptx::decode(function, moves_matrices),
        Target::Amdgpu => amdgpu::decode(function),
    }
}

/// Returns the operand that names what a call instruction calls: a global, a symbol or a register.
pub(crate) fn callee(instr: &mir::Instr, target: Target) -> Option<Operand<'_>> {
    match target {
        Target::Nvptx => nvptx::callee(instr),
        Target::Amdgpu => amdgpu::callee(instr),
    }
}

/// Returns each instruction, except those for debugging, as a listing of MIR shows it.
pub(crate) fn printed(function: &mir::Function) -> Vec<Printed> {
    let mut lines = Vec::new();
    for (_, block) in function.blocks() {
        let mut label = Some(format!("bb.{}", block.number()));
        for instr in block.instrs().iter().filter(|instr| !instr.is_debug()) {
            lines.push(Printed { label: label.take(), text: instr.brief(), operation: instr.opcode().to_owned() });
        }
    }
    lines
}
