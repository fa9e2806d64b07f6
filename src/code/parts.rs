//! Registers that are parts of the language's wider ones.
//!
//! On AMDGPU the lanes of one register live and die apart, and physical registers overlap. So the decoder makes each
//! 32-bit word a register of its own, a *part*, or two if the word's halves are ever named apart. A physical register
//! file counts as one very wide register. All analysis then runs on the parts as it would on any registers.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use crate::mir::{BlockId, VReg};
use crate::target::{RegClass, amdgpu};

/// What a part belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Whole {
    Virtual(VReg),
    File(RegClass),
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub whole: Whole,
    /// The number of its word within the whole.
    pub word: u32,
    /// The numbers of all the parts of the whole.
    pub siblings: Range<usize>,
    pub other_half: Option<VReg>,
}

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub(super) parts: IndexVec<VReg, Part>,
    /// The parts that some path to the end of each block has written.
    ///
    /// These sets cover only the first parts, which are those that can be read without having been written.
    pub(super) written_on_exit: IndexVec<BlockId, FixedBitSet>,
}

impl Parts {
    /// Returns the virtual register that `part` belongs to, unless it is a physical one.
    pub fn virtual_register(&self, part: VReg) -> Option<VReg> {
        match self.parts[part].whole {
            Whole::Virtual(register) => Some(register),
            Whole::File(_) => None,
        }
    }

    /// Returns whether any path to the end of `block` has written `part`.
    pub(super) fn may_hold_value(&self, block: BlockId, part: VReg) -> bool {
        let written = &self.written_on_exit[block];
        part.index() >= written.len() || written.contains(part.index())
    }

    pub(super) fn other_half(&self, part: VReg) -> Option<VReg> {
        self.parts[part].other_half
    }

    pub(super) fn name(&self, part: VReg) -> String {
        let part = &self.parts[part];
        let parts_per_word = if part.other_half.is_some() { 2 } else { 1 };
        match part.whole {
            Whole::Virtual(register) if part.siblings.len() == parts_per_word => register.to_string(),
            Whole::Virtual(register) => format!("{register}.sub{}", part.word),
            Whole::File(class) => amdgpu::register_name(class, part.word),
        }
    }
}
