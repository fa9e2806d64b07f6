//! Operands as values, and the addresses that are made of them.

use smallvec::SmallVec;

use crate::mir::VReg;

/// The value of one operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Register(VReg),
    Number(i64),
    /// The address of a global, plus a number of bytes.
    Global(Box<str>, i64),
    /// A register whose value does not matter.
    Undefined,
    /// Anything else. As an address, it may have been computed from any input of the instruction.
    Unknown,
}

/// An address that an instruction accesses.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub base: Term,
    pub offset: i64,
    pub extent: Extent,
}

/// How many bytes an access covers. Where the instruction does not say, it covers at least one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    Bytes(u64),
    /// A register holds the number.
    In(VReg),
}

/// What an instruction does with memory.
#[derive(Clone, Debug)]
pub(crate) struct Memory {
    /// Whether it is known to load or store. Inline assembly never is.
    pub is_accessed: bool,
    /// Whether it loads or stores at a local or a generic address, either of which may lie in the stack frame.
    pub may_reach_frame: bool,
    /// The addresses that it accesses, in any address space.
    pub addresses: Vec<Address>,
    /// For each access to shared memory, the bases of its addresses. A copy has two, of which one may be global.
    ///
    /// Making a generic address of a shared one counts as an access, since the result is made to be accessed.
    pub shared_bases: Vec<SmallVec<[Term; 1]>>,
    /// The operands that it may store to memory or pass to a callee.
    pub stored: Vec<Term>,
}

impl Memory {
    pub const NONE: Self = Self {
        is_accessed: false,
        may_reach_frame: false,
        addresses: Vec::new(),
        shared_bases: Vec::new(),
        stored: Vec::new(),
    };

    pub fn is_none(&self) -> bool {
        !self.is_accessed && self.addresses.is_empty() && self.shared_bases.is_empty()
    }
}
