//! What a planner asks a language to write.

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use smallvec::SmallVec;

use super::function::Code;
use crate::Error;
use crate::mir::{BlockId, InstrId, VReg};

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
}

pub(crate) enum Edit {
    Keep(InstrId),
    /// Run this instruction again.
    Rematerialize(InstrId),
    Spill(Transfer),
    Reload(Transfer),
}

/// A register and the rows of the slab that hold it.
pub(crate) struct Transfer {
    pub value: VReg,
    pub width: Width,
    /// Where its rows start in the slab. It has one row, or one for its low half and one for its high half.
    pub offsets: SmallVec<[u32; 2]>,
}

/// The size of a thread's element in a row of the slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Narrow,
    Wide,
}

impl Width {
    pub fn bytes(self) -> u32 {
        match self {
            Self::Narrow => 4,
            Self::Wide => 8,
        }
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
