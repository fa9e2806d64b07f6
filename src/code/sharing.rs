//! What an instruction means for who may use shared memory when. Overlay's planner and its checker both rely on this.

/// The decoder of MIR leaves it [unknown](Self::UNKNOWN), since nothing is overlaid there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sharing {
    pub effect: Effect,
    pub sameness: Sameness,
    /// Whether it may order its thread's later loads after what another thread has done.
    pub may_synchronise: bool,
    /// The alignment that it may rely on in an address among its inputs.
    ///
    /// That can be more than the array declares, as where a `float` array is read through a pointer to `float4`.
    pub relied_alignment: u16,
}

impl Sharing {
    pub const UNKNOWN: Self = Self {
        effect: Effect::Hides(Hiding::Escapes),
        sameness: Sameness::Unknown,
        may_synchronise: false,
        relied_alignment: 1,
    };
}

/// What an instruction does with the addresses among its inputs, or to the order of a block's accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Its results are made from its inputs.
    Computes,
    /// Its results are predicates, which say how its inputs compare.
    Compares,
    /// It has accessed its addresses by the time that it ends.
    Accesses {
        reads: bool,
        writes: bool,
    },
    /// It starts to write to its address, and is done when its thread has waited for it.
    StartsCopy,
    /// It closes a group of the thread's copies.
    CommitsCopies,
    /// It waits until at most so many of the latest groups are pending, or without a number until no copy is.
    AwaitsCopies(Option<u8>),
    /// Every thread of the block waits, here or at another instruction with the same number.
    Barrier,
    /// It uses one of the block's barriers, but may do so with only some of the threads.
    PartialBarrier,
    /// It passes its input as this argument of the next call.
    Passes(u32),
    /// Its results are this parameter of its function.
    Receives(u32),
    Calls,
    Returns,
    EndsThread,
    /// An address among its inputs can be used in ways that are not followed.
    Hides(Hiding),
}

impl Effect {
    pub const LOADS: Self = Self::Accesses { reads: true, writes: false };
    pub const STORES: Self = Self::Accesses { reads: false, writes: true };
    pub const UPDATES: Self = Self::Accesses { reads: true, writes: true };
}

/// How an address gets out of sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hiding {
    Cluster,
    Mbarrier,
    /// In `table[2]` the number counts elements, so it would mean something else in an array of another type.
    Indexed,
    Asynchronous,
    Escapes,
}

impl Hiding {
    pub const fn reason(self) -> &'static str {
        match self {
            Self::Cluster => "the cluster can reach it",
            Self::Mbarrier => "an mbarrier instruction uses it",
            Self::Indexed => "an operand indexes it by element",
            Self::Asynchronous => "an asynchronous or unknown instruction uses it",
            Self::Escapes => "its address escapes",
        }
    }
}

/// When two threads of a block get the same from an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sameness {
    /// They do if they give it the same inputs.
    ByInputs,
    /// It is a plain load. They do if they have the same address, unless a store comes between their two loads. That is a
    /// data race, except where the later thread has [synchronised](Sharing::may_synchronise) since they last passed a barrier together.
    ByAddress,
    Unknown,
}
