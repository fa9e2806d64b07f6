//! What a planner or a pass asks a language to write.

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use smallvec::SmallVec;

use super::function::Code;
use crate::Error;
use crate::mir::{BlockId, InstrId, VReg};
use crate::target::RegClass;

/// The new contents of a function, in terms of the one that was decoded.
pub(crate) struct Edits {
    /// What each block is to hold, in order. An instruction that is not listed is dropped.
    pub blocks: IndexVec<BlockId, Vec<Edit>>,
    /// The registers that have lost a definition. A debugger must call their variables optimised out.
    pub optimised_out: FixedBitSet,
    /// The name of the shared array that spills go to.
    pub slab: String,
    /// Whether `%tid.x` alone tells the threads of a block apart.
    pub one_dimensional: bool,
    /// The classes of the registers that a pass has added, which are numbered after the function's own.
    pub added: Vec<RegClass>,
}

pub(crate) enum Edit {
    Keep(InstrId),
    /// Run this instruction again.
    Rematerialize(InstrId),
    Spill(Transfer),
    Reload(Transfer),
    /// Put this text, which is in the function's language, where the instruction stood.
    Respell(InstrId, String),
    Insert(String),
}

/// Some registers of one class, and the rows of the slab that hold them.
pub(crate) struct Transfer {
    /// Several values lie side by side in one element, which they fill.
    pub values: SmallVec<[VReg; 4]>,
    pub width: Width,
    /// Where the rows start in the slab. There is one, or one for the low half of a lone value and one for the high half.
    pub offsets: SmallVec<[u32; 2]>,
}

/// The size of a thread's element in a row of the slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Narrow,
    Wide,
    Quad,
}

impl Width {
    pub const ALL: [Self; 3] = [Self::Narrow, Self::Wide, Self::Quad];

    pub fn bytes(self) -> u32 {
        4 << self as u32
    }
}

impl Edit {
    /// Returns the instruction of the original that it runs.
    pub(super) fn original(&self) -> Option<InstrId> {
        match self {
            Self::Keep(at) | Self::Rematerialize(at) | Self::Respell(at, _) => Some(*at),
            Self::Spill(_) | Self::Reload(_) | Self::Insert(_) => None,
        }
    }
}

impl Edits {
    /// Returns the widths of the rows that are accessed.
    pub(super) fn widths(&self) -> Vec<Width> {
        let has_rows = |&width: &Width| {
            let mut all = self.blocks.iter().flatten();
            all.any(|edit| matches!(edit, Edit::Spill(transfer) | Edit::Reload(transfer) if transfer.width == width))
        };
        Width::ALL.into_iter().filter(has_rows).collect()
    }
}

/// A function in a language that regroom can rewrite.
pub(crate) trait Language: Sized {
    /// Returns the function with `edits` applied.
    fn write(&self, edits: &Edits) -> Result<Self, Error>;

    /// Prints the function, then parses and decodes that text, so that a checker sees what the next tool will see.
    ///
    /// All that it takes from the writer is the claim of which instructions were inserted.
    fn read_back(&self) -> Result<Code, Error>;
}
