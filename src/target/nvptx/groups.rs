//! Runs of instructions that nothing may come between.

use std::ops::Range;

use super::is_terminator;
use crate::mir::Instr;

/// One instruction, a whole call sequence, or all the branches that end a block.
pub(crate) struct Group {
    pub range: Range<usize>,
    pub ends_block: bool,
}

/// Cuts a block into groups. PTX wants a call's parameter accesses right beside it, and a jump table is one directive.
pub(crate) fn groups(instrs: &[Instr]) -> impl Iterator<Item = Group> + '_ {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, first) = (next, instrs.get(next)?);
        let ends_block = is_terminator(first);
        let mut open_calls = 0;
        let closes = |instr: &Instr| {
            open_calls += i32::from(instr.opcode() == "Callseq_Start") - i32::from(instr.opcode() == "Callseq_End");
            open_calls <= 0
        };
        let last = if ends_block { None } else { instrs[start..].iter().position(closes) };
        next = last.map_or(instrs.len(), |last| start + last + 1);
        Some(Group { range: start..next, ends_block })
    })
}
