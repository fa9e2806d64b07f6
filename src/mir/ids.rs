//! The numbers by which registers, blocks and instructions are known.

use std::fmt;

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            pub(crate) const fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// Returns its number, counted from 0, for indexing tables of your own.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        #[doc(hidden)]
        impl index_vec::Idx for $name {
            fn from_usize(index: usize) -> Self {
                Self::new(index)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index_type! {
    /// A virtual register: `%7` has index 7.
    VReg
}

index_type! {
    /// A block, by its position in the function. That need not be the number in its label.
    BlockId
}

impl fmt::Display for VReg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// An instruction, by its place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstrId {
    /// The block that holds the instruction.
    pub block: BlockId,
    /// The index of the instruction in [`Block::instrs`].
    pub index: usize,
}
