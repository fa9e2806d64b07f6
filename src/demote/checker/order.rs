//! Proves that a reordering changes no value and no side effect.

use rustc_hash::FxHashMap;

use super::{Sequence, asynchronous_registers, at};
use crate::mir::{Block, Function, Instr, VReg};
use crate::target::nvptx;

/// All that a block's meaning depends on. Instructions go by their origin.
#[derive(Default)]
struct Meaning<'a> {
    /// Each instruction, with the instruction that wrote each of its inputs; `None` is the block's entry.
    instrs: FxHashMap<Option<u32>, (&'a Instr, Vec<Option<u32>>)>,
    last_writers: FxHashMap<VReg, Option<u32>>,
    fixed: Vec<&'a Instr>,
}

impl<'a> Meaning<'a> {
    fn of(block: &'a Block, may_move: impl Fn(&Instr) -> bool) -> Self {
        let mut meaning = Self::default();
        let mut sequence = Sequence::default();
        for instr in block.instrs() {
            let writers = instr.uses().map(|input| meaning.last_writers.get(&input).copied().flatten()).collect();
            meaning.instrs.insert(instr.origin(), (instr, writers));
            meaning.last_writers.extend(instr.defs().map(|result| (result, instr.origin())));
            meaning.fixed.extend((sequence.is_open() || !may_move(instr)).then_some(instr));
            sequence.pass(instr);
        }
        meaning
    }
}

pub(super) fn check(original: &Function, reordered: &Function, in_kernel: bool) -> Result<(), String> {
    let owned = asynchronous_registers(original);
    let may_move = |instr: &Instr| {
        nvptx::is_movable(instr, in_kernel) && !instr.defs().chain(instr.uses()).any(|r| owned.contains(&r))
    };
    for ((_, old), (_, new)) in original.blocks().zip(reordered.blocks()) {
        let (before, after) = (Meaning::of(old, may_move), Meaning::of(new, may_move));
        if before.instrs.len() != old.instrs().len() || new.instrs().len() != old.instrs().len() {
            return Err(format!("bb.{} is not a permutation of itself", old.number()));
        }
        for instr in old.instrs() {
            match after.instrs.get(&instr.origin()).filter(|(found, _)| found.text() == instr.text()) {
                Some((_, writers)) if *writers == before.instrs[&instr.origin()].1 => {}
                Some(_) => return Err(at(instr, "reads another definition after reordering")),
                None => return Err(at(instr, "is missing after reordering")),
            }
        }
        if !before.fixed.iter().map(|instr| instr.origin()).eq(after.fixed.iter().map(|instr| instr.origin())) {
            return Err(format!("the side effects of bb.{} have changed their order", old.number()));
        }
        if before.last_writers != after.last_writers {
            return Err(format!("bb.{} leaves another definition behind after reordering", old.number()));
        }
    }
    Ok(())
}
