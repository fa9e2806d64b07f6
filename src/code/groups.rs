//! Runs of instructions that nothing may come between.

use std::ops::Range;

use super::instr::{Instr, Op};

/// A group is one instruction, a whole call sequence, or all the branches that end a block.
pub(crate) struct Group {
    pub range: Range<usize>,
    pub ends_block: bool,
}

/// Cuts a block into groups. PTX wants a call's parameter accesses right beside it, and a jump table is one directive.
pub(crate) fn groups(instrs: &[Instr]) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut open_calls = 0;
    for (index, instr) in instrs.iter().enumerate() {
        match instr.op {
            Op::Branch if open_calls == 0 => {
                groups.push(Group { range: index..instrs.len(), ends_block: true });
                return groups;
            }
            Op::CallStart => open_calls += 1,
            Op::CallEnd if open_calls > 0 => open_calls -= 1,
            _ => {}
        }
        if (open_calls == 0 && !instr.holds_next) || index + 1 == instrs.len() {
            groups.push(Group { range: start..index + 1, ends_block: false });
            start = index + 1;
        }
    }
    groups
}
