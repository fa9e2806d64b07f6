//! A window is the part of a kernel in which its slab may be used, because the arrays beneath the slab are dead there.

use index_vec::IndexVec;

use super::function::Code;
use super::instr::{Instr, Op};
use crate::mir::BlockId;

/// Barriers and calls cut each block into *stretches*, and this says which of those are open.
///
/// No rewrite adds, drops or reorders such an instruction, so a window means the same before a rewrite and after it.
#[derive(Clone, Debug)]
pub(crate) struct Window(pub IndexVec<BlockId, Vec<bool>>);

impl Window {
    pub fn ends_stretch(instr: &Instr) -> bool {
        matches!(instr.op, Op::Call { .. }) || !instr.details().barriers.is_empty()
    }

    /// Returns the number of the stretch before each instruction of a block, and then that of its end.
    pub fn stretches(code: &Code, block: BlockId) -> Vec<usize> {
        let mut stretches = vec![0];
        let mut number = 0;
        for instr in &code.blocks[block].instrs {
            number += usize::from(Self::ends_stretch(instr));
            stretches.push(number);
        }
        stretches
    }

    /// Returns whether the place before each instruction of a block is open, and then whether its end is.
    pub fn places(&self, code: &Code, block: BlockId) -> Vec<bool> {
        let is_open = |stretch: usize| self.0.get(block).and_then(|open| open.get(stretch)) == Some(&true);
        Self::stretches(code, block).into_iter().map(is_open).collect()
    }
}
