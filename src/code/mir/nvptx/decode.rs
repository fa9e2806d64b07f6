//! Decodes an NVPTX function, by asking each table of this folder about each instruction.

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use super::inline_asm::InlineAsm;
use super::{memory, operands, ops, purity, rounding, work};
use crate::Error;
use crate::code::function::{Block, Code};
use crate::code::instr::{Instr, Op};
use crate::code::memory::Term;
use crate::code::mir::generic;
use crate::mir::{self, InstrId, Operand};
use crate::target::Target;

/// `moves_matrices` says whether the module calls `ldmatrix` or `stmatrix`, whose opcodes have no names.
pub(in crate::code::mir) fn decode(function: &mir::Function, moves_matrices: bool) -> Result<Code, Error> {
    let classes = generic::classes(function, Target::Nvptx)?;
    let no_registers = FixedBitSet::with_capacity(classes.len());
    let mut code = Code {
        name: function.name().to_owned(),
        blocks: IndexVec::new(),
        cfg: generic::cfg(function, ops::stops_control),
        classes,
        named: no_registers.clone(),
        printed: no_registers,
        parts: None,
        declared: None,
        confined: FixedBitSet::new(),
    };

    for (block, contents) in function.blocks() {
        let mut instrs = Vec::with_capacity(contents.instrs().len());
        for (index, source) in contents.instrs().iter().enumerate() {
            let is_call = ops::callee(source).is_some();
            let id = InstrId { block, index };
            let mut instr = generic::start(id, source, source.defs().collect(), source.uses().collect(), is_call);

            let inline_asm = InlineAsm::of(source);
            if let Some(inline_asm) = &inline_asm {
                inline_asm.decode(&mut instr);
            } else if source.is_debug() {
                instr.op = Op::Debug(source.operands().filter_map(Operand::register).collect());
            } else {
                decode_opcode(source, function, moves_matrices, &mut instr);
            }
            note_registers(source, inline_asm.as_ref(), &mut code);
            instrs.push(instr);
        }
        code.blocks.push(Block { number: contents.number(), instrs });
    }
    Ok(code)
}

fn decode_opcode(source: &mir::Instr, function: &mir::Function, moves_matrices: bool, instr: &mut Instr) {
    let inputs = operands::inputs(source);
    let address = memory::accessed_address(source);

    instr.op = ops::op(source, &inputs, function);
    instr.purity = purity::purity(source);
    instr.work = work::work(source, address.as_ref());
    instr.roundings = rounding::roundings(source, instr.moves_bits());
    instr.index_role = ops::index_role(source);
    instr.address_role = ops::address_role(source, &instr.op, &inputs);
    instr.parameter = operands::parameter(source);
    instr.has_literal = inputs.iter().any(|input| !matches!(input, Term::Register(_) | Term::Undefined));
    instr.is_asynchronous = ops::is_asynchronous(source);
    if let Some(predicate) = ops::guard(source, &inputs) {
        instr.guarded_by(predicate);
    }

    let memory = memory::memory(source, &inputs, address, moves_matrices);
    if !memory.is_none() {
        instr.details_mut().memory = memory;
    }
    if let Some(barrier) = ops::barrier(source, &inputs) {
        instr.details_mut().barriers.push(barrier);
    }
    if let Some(claims) = ops::claims(source) {
        instr.details_mut().claims = claims;
    }
}

/// Records which registers the instruction names, and which of them llc will print.
fn note_registers(source: &mir::Instr, inline_asm: Option<&InlineAsm<'_>>, code: &mut Code) {
    let prints_operands = inline_asm.is_none() && ops::prints_operands(source);
    for operand in source.operands() {
        let Some(register) = operand.register() else { continue };
        code.named.insert(register.index());
        if prints_operands && !operand.is_implicit() {
            code.printed.insert(register.index());
        }
    }
    if let Some(inline_asm) = inline_asm {
        for register in inline_asm.printed_registers() {
            code.printed.insert(register.index());
        }
    }
}
