//! This file divides one section's instructions into blocks and procedures, and finds where each block may lead.

use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::disassembly::Instruction;
use super::operands::predicate_number;
use crate::analysis::{Condition, GuardedBlock};
use crate::code::BlockId;

/// Instructions are named by their index. A call leads to the instruction after it.
pub(super) struct Control {
    pub blocks: IndexVec<BlockId, GuardedBlock>,
    pub block_of: Vec<BlockId>,
    /// The function itself comes first. The others are the callees that share its section.
    pub procedures: Vec<Range<usize>>,
    /// Each call, with the procedure that it names. A call through a pointer or into another section names none.
    pub calls: Vec<(usize, Option<usize>)>,
}

/// What an instruction does to the flow of control.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    None,
    Jump,
    Call,
    Return,
    Exit,
}

impl Transfer {
    pub fn of(instruction: &Instruction) -> Self {
        match instruction.opcode() {
            // ptxas spells some jumps as calls of a local label, and before sm_70 a call through a pointer as a jump.
            "CALL" if instruction.mnemonic().ends_with("NOINC") && instruction.targets().into_iter().any(is_local) => {
                Self::Jump
            }
            "BRX" | "JMX" if instruction.text.contains("INDIRECT_CALL") => Self::Call,
            "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "SYNC" | "BRK" | "CONT" => Self::Jump,
            "CALL" | "CAL" | "JCAL" => Self::Call,
            "RET" => Self::Return,
            "EXIT" | "KILL" => Self::Exit,
            _ => Self::None,
        }
    }
}

fn is_local(label: &str) -> bool {
    label.starts_with(".L")
}

impl Control {
    /// `code` must not be empty. The error is a jump that leads to no known place in its procedure.
    pub fn new(code: &[Instruction]) -> Result<Self, &Instruction> {
        let mut blocks: IndexVec<BlockId, GuardedBlock> = IndexVec::new();
        let mut block_of = Vec::with_capacity(code.len());
        let mut procedures: Vec<Range<usize>> = Vec::new();
        let mut labelled = FxHashMap::default();
        // In code that was written by hand, a callee has only a local label.
        let true_calls = code.iter().filter(|instruction| Transfer::of(instruction) == Transfer::Call);
        let called: FxHashSet<&str> = true_calls.flat_map(Instruction::targets).collect();
        let starts_procedure = |instruction: &Instruction| {
            instruction.labels.iter().any(|label| !is_local(label) || called.contains(label.as_str()))
        };
        for (index, instruction) in code.iter().enumerate() {
            if index == 0 || !instruction.labels.is_empty() || Transfer::of(&code[index - 1]) != Transfer::None {
                blocks.push(GuardedBlock { instructions: index..index, successors: Vec::new() });
            }
            if index == 0 || starts_procedure(instruction) {
                procedures.push(index..index);
            }
            let (block, procedure) = (blocks.last_idx(), procedures.len() - 1);
            blocks[block].instructions.end += 1;
            procedures[procedure].end += 1;
            block_of.push(block);
            labelled.extend(instruction.labels.iter().map(|label| (label.as_str(), (block, procedure))));
        }

        let mut calls = Vec::new();
        for (block, GuardedBlock { instructions, successors }) in blocks.iter_mut_enumerated() {
            let last = &code[instructions.end - 1];
            let transfer = Transfer::of(last);
            let (runs, is_skipped) = conditions(last);
            let targets: Option<Vec<_>> = last.targets().into_iter().map(|target| labelled.get(target)).collect();
            if transfer == Transfer::Jump {
                let stays = |&&(_, procedure): &&(BlockId, usize)| procedures[procedure].contains(&instructions.start);
                let targets = targets.filter(|targets| !targets.is_empty() && targets.iter().all(stays)).ok_or(last)?;
                successors.extend(targets.into_iter().map(|&(target, _)| (target, runs)));
            } else if transfer == Transfer::Call {
                // A call through a register names the function that its address is counted from.
                let named = targets.filter(|_| last.text[last.mnemonic().len()..].trim_start().starts_with('`'));
                calls.push((instructions.end - 1, named.and_then(|targets| Some(targets.first()?.1))));
            }

            let goes_on = matches!(transfer, Transfer::None | Transfer::Call) || has_own_condition(last);
            let goes_on = if goes_on { Condition::ALWAYS } else { is_skipped };
            let next = code.get(instructions.end);
            if goes_on != Condition::NEVER && next.is_some_and(|next| !starts_procedure(next)) {
                successors.push((BlockId::new(block.index() + 1), goes_on));
            }
        }
        Ok(Self { blocks, block_of, procedures, calls })
    }

    pub fn procedure_of(&self, index: usize) -> usize {
        self.procedures.partition_point(|procedure| procedure.end <= index)
    }
}

/// Returns the conditions under which its guard may let an instruction run, and may keep it from that.
pub(super) fn conditions(instruction: &Instruction) -> (Condition, Condition) {
    let Some(guard) = &instruction.guard else { return (Condition::ALWAYS, Condition::NEVER) };
    // Such a branch goes by the predicates of all the warp's threads.
    if instruction.opcode() == "BRA" && instruction.modifiers().any(|modifier| modifier == "U") {
        return (Condition::ALWAYS, Condition::ALWAYS);
    }
    let holds = match guard.trim_start_matches('!') {
        "PT" => Condition::ALWAYS,
        name => match predicate_number(name) {
            Some(number) => Condition::of(number),
            // The warp's own predicates are not followed.
            None => return (Condition::ALWAYS, Condition::ALWAYS),
        },
    };
    if guard.starts_with('!') { (holds.negated(), holds) } else { (holds, holds.negated()) }
}

/// A branch may have a condition as an operand, or depend on whether the warp has diverged.
fn has_own_condition(instruction: &Instruction) -> bool {
    match instruction.opcode() {
        "BRA" => {
            instruction.operands().len() > 1
                || instruction.modifiers().any(|modifier| matches!(modifier, "DIV" | "CONV" | "ANY"))
        }
        "EXIT" | "SYNC" | "BRK" | "CONT" => !instruction.operands().is_empty(),
        _ => false,
    }
}
