//! The part of decoding that is the same on every target: LLVM's generic opcodes, edges and register classes.

use index_vec::IndexVec;
use smallvec::SmallVec;

use crate::code::cfg::Cfg;
use crate::code::instr::{Instr, Op};
use crate::mir::{self, BlockId, InstrId, Operand, OperandKind, VReg};
use crate::target::{RegClass, Target};
use crate::{Error, ptx};

/// Returns whether the opcode starts with one of `prefixes`.
pub(super) fn is_one_of(instr: &mir::Instr, prefixes: &[&str]) -> bool {
    let opcode = instr.opcode().as_bytes();
    // The first byte settles most comparisons, without a call to compare the rest.
    prefixes.iter().any(|prefix| opcode.first() == prefix.as_bytes().first() && opcode.starts_with(prefix.as_bytes()))
}

/// Returns the class of each virtual register. It fails on a class that `target` does not have.
pub(crate) fn classes(function: &mir::Function, target: Target) -> Result<IndexVec<VReg, Option<RegClass>>, Error> {
    let mut known = Vec::new();
    for name in &function.class_names {
        let Some(class) = target.class_named(name) else {
            return Err(Error::input(format!("`{}` has the unknown register class `{name}`", function.name())));
        };
        known.push(class);
    }
    Ok(function.classes.iter().map(|index| index.map(|index| known[usize::from(index)])).collect())
}

/// `stops_control` says whether control never goes on from an instruction to the next.
pub(super) fn cfg(function: &mir::Function, stops_control: fn(&mir::Instr) -> bool) -> Cfg {
    Cfg::new(function.blocks().map(|(id, _)| successors(function, id, stops_control)).collect())
}

fn successors(function: &mir::Function, id: BlockId, stops_control: fn(&mir::Instr) -> bool) -> Vec<BlockId> {
    let block = function.block(id);
    if let Some(listed) = block.listed_successors() {
        return listed.iter().map(|&number| function.block_numbered(number)).collect();
    }

    // llc leaves the list out where it follows from the instructions.
    let mut successors = Vec::new();
    let mut falls_through = true;
    for instr in block.instrs() {
        if instr.is_phi() || instr.is_debug() {
            continue;
        }
        for operand in instr.operands() {
            if let OperandKind::Block(number) = operand.kind() {
                successors.push(function.block_numbered(number));
            }
        }
        falls_through = !stops_control(instr);
    }
    if falls_through && id.index() + 1 < function.blocks().len() {
        successors.push(BlockId::new(id.index() + 1));
    }
    successors
}

/// Starts the model of an instruction with its registers and the names that it mentions.
pub(super) fn start(
    id: InstrId,
    source: &mir::Instr,
    defs: SmallVec<[VReg; 2]>,
    uses: SmallVec<[VReg; 4]>,
    is_call: bool,
) -> Instr {
    let mut instr = Instr::new(id, source.shared_text(), defs, uses);
    instr.is_inserted = source.origin().is_none();
    if is_call || source.is_debug() {
        return instr;
    }

    for operand in source.operands() {
        if operand.kind() == OperandKind::Global
            && let Some(name) = operand.name()
        {
            instr.details_mut().globals.push(name.into());
        }
    }
    if let Some(text) = source.inline_asm() {
        let text = text.replace("$$", "$");
        let could_be_name = |word: &&str| word.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c));
        let words = ptx::tokens(&text).map(|token| token.text).filter(could_be_name);
        instr.details_mut().assembly_words = Some(words.map(Box::from).collect());
    }
    instr
}

/// `is_system` says whether the driver provides a function.
pub(super) fn call(callee: Operand<'_>, is_system: fn(&str) -> bool) -> Op {
    let callee: Option<Box<str>> = callee.name().map(Box::from);
    Op::Call { is_system: callee.as_deref().is_some_and(is_system), callee }
}

/// Returns whether the instruction is a generic copy or names a stack object. Both are gone by llc's last pass.
pub(crate) fn needs_lowering(instr: &mir::Instr) -> bool {
    instr.opcode() == "COPY" || instr.operands().any(|operand| operand.text().starts_with("%stack."))
}

/// Returns whether the instruction is a comparison, on either target.
pub(crate) fn is_comparison(instr: &mir::Instr) -> bool {
    instr.opcode().contains("SETP") || instr.opcode().contains("CMP")
}
