//! One decoded instruction.

use std::fmt;
use std::sync::Arc;

use arcstr::Substr;
use smallvec::SmallVec;

use super::address_role::AddressRole;
use super::memory::{Memory, Term};
use super::rounding::Roundings;
use super::sharing::Sharing;
use crate::mir::{BlockId, InstrId, VReg};
use crate::ptx::SharedArray;
use crate::target::nvptx::occupancy::Claims;

/// An instruction, with all that analyses and planners may ask about it.
///
/// [`Instr::new`] makes one about which nothing is known, and a decoder then fills in what it can tell.
#[derive(Clone, Debug)]
pub(crate) struct Instr {
    /// Where it stands in the function that was decoded. It keeps this when a planner moves or repeats it.
    pub id: InstrId,
    /// Whether regroom has added it to the function.
    pub is_inserted: bool,
    /// Two instructions with the same text and registers do the same. Apart from that, the text is only for messages.
    pub text: Substr,
    /// The registers that it writes.
    pub defs: SmallVec<[VReg; 2]>,
    /// The registers whose values it needs.
    pub uses: SmallVec<[VReg; 4]>,
    /// The predicate that decides whether it runs. Set it with [`Instr::guarded_by`].
    pub guard: Option<VReg>,
    pub op: Op,
    pub purity: Purity,
    pub work: Work,
    pub roundings: Roundings,
    pub index_role: IndexRole,
    pub address_role: AddressRole,
    pub sharing: Sharing,
    /// The parameter, argument or return value that it names.
    pub parameter: Option<Parameter>,
    /// Whether it has an input that is not a register, such as a number.
    pub has_literal: bool,
    /// Whether it goes on using its registers until a later wait, as `wgmma` does.
    pub is_asynchronous: bool,
    /// Whether nothing may come between it and the next instruction, as inside a call sequence of PTX.
    pub holds_next: bool,
    pub(super) details: Option<Arc<Details>>,
}

/// What few instructions have. It is kept apart so that the others stay small.
#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub memory: Memory,
    /// The globals among its operands, except for a callee.
    pub globals: Vec<Box<str>>,
    /// The words of its inline assembly that could be names. `None` means that it is not inline assembly.
    pub assembly_words: Option<Vec<Box<str>>>,
    /// The shared arrays that its inline assembly declares.
    pub shared_arrays: Vec<SharedArray>,
    /// The numbers of the block's barriers that it uses.
    pub barriers: Vec<Term>,
    /// These leave out the barriers, whose numbers may be in registers.
    pub claims: Claims,
    /// The results that it writes before it has read all its inputs, where that binds the register allocator.
    pub early_clobbers: Vec<VReg>,
}

impl Details {
    pub const NONE: Self = Self {
        memory: Memory::NONE,
        globals: Vec::new(),
        assembly_words: None,
        shared_arrays: Vec::new(),
        barriers: Vec::new(),
        claims: Claims::NONE,
        early_clobbers: Vec::new(),
    };
}

/// The kind of operation, as far as anything in regroom tells kinds apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// It tells a debugger that a variable is in these registers, and keeps none of them alive.
    Debug(Box<[VReg]>),
    /// Each input comes with the predecessor that supplies it.
    Phi(Box<[(VReg, BlockId)]>),
    /// Its result may be anything.
    Undefine,

    /// Its one result has the same bits as its one input. Global and generic addresses have the same bits.
    Copy(Term),
    /// Its result is the same address as its input, in another address space.
    Cast(Term),
    /// Its result is the input plus a number of bytes, perhaps at another width.
    Offset(Term, i64),
    /// Its two results are the low and the high half of a 64-bit or 128-bit input.
    Split,
    /// Its two inputs become the low and the high half of a 64-bit or 128-bit result.
    Join,
    /// It packs or unpacks bits in some other way.
    Repack,

    ReadSpecial(Special),
    /// It computes `a × b + c` in 32 bits.
    MultiplyAdd(Box<[Term; 3]>),
    /// Its 32-bit result is 1 if the predicate holds, and 0 otherwise.
    PredicateToWord,
    /// Its result is whether a 32-bit input differs from 0.
    WordToPredicate,
    /// It is a volatile load of whole registers, each of `bits`, from shared memory. Its input is a 32-bit address.
    LoadShared {
        offset: i64,
        bits: u32,
    },
    /// It is a volatile store of whole registers to shared memory. Its inputs are the values, and then a 32-bit address.
    StoreShared {
        offset: i64,
        bits: u32,
    },

    /// It sets the register that points at the stack frame.
    SetUpFrame,
    /// It opens a call sequence: a call with the accesses to its arguments, which nothing may come between.
    CallStart,
    CallEnd,
    Call {
        /// `None` stands for a call through a pointer.
        callee: Option<Box<str>>,
        /// Whether the driver provides the callee, which then never calls back.
        is_system: bool,
    },
    /// It is one of the branches or the return that end a block.
    Branch,
    Other,
}

/// A register that tells a thread where it is. Axes count from 0 for `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Special {
    ThreadIndex(u8),
    BlockSize(u8),
    /// The thread's number in its warp, or a mask that is made from it.
    Lane,
}

/// Whether an instruction can be moved or run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Purity {
    /// Whether it can run anywhere in its block between its inputs and its readers.
    pub is_movable: bool,
    /// How many machine instructions it takes to run it again, if its results depend on its registers alone.
    pub remat_cost: Option<u8>,
    /// Whether the above hold only in a kernel. Its parameters are in constant memory; a callee's arrive in registers.
    pub needs_kernel: bool,
}

/// Whether an instruction computes, or which memory it accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// Reading a parameter or a constant counts as this too.
    Arithmetic,
    Shared {
        loads: bool,
    },
    /// The access is to global, local or generic memory. Its words are 32 bits wide.
    Memory {
        words: u32,
        loads: bool,
    },
}

/// What an instruction does with 64-bit integers that might have been 32 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexRole {
    /// It makes such an integer from narrower values.
    Widens,
    /// Its result is such an integer if its 64-bit inputs are.
    Carries,
    Other,
}

/// A variable through which a caller and a callee exchange values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    /// The instruction loads this parameter of its own function.
    Loaded(u32),
    /// The instruction takes the address of this parameter of its own function.
    Addressed(u32),
    /// The instruction passes this argument to the next call.
    Argument(u32),
    /// The variable is a return value or a list of variadic arguments.
    Other,
}

impl Instr {
    /// Makes an instruction that has unknown side effects.
    pub fn new(id: InstrId, text: Substr, defs: SmallVec<[VReg; 2]>, uses: SmallVec<[VReg; 4]>) -> Self {
        Self {
            id,
            is_inserted: false,
            text,
            defs,
            uses,
            guard: None,
            op: Op::Other,
            purity: Purity::default(),
            work: Work::Arithmetic,
            roundings: Roundings::default(),
            index_role: IndexRole::Other,
            address_role: AddressRole::default(),
            sharing: Sharing::UNKNOWN,
            parameter: None,
            has_literal: false,
            is_asynchronous: false,
            holds_next: false,
            details: None,
        }
    }

    /// Makes the instruction run only where `predicate` holds.
    ///
    /// Elsewhere its results keep their old values, so a guarded write is also a read.
    pub fn guarded_by(&mut self, predicate: VReg) {
        self.guard = Some(predicate);
        for &register in [predicate].iter().chain(&self.defs) {
            if !self.uses.contains(&register) {
                self.uses.push(register);
            }
        }
    }

    pub fn details(&self) -> &Details {
        static NONE: Details = Details::NONE;
        self.details.as_deref().unwrap_or(&NONE)
    }

    pub fn details_mut(&mut self) -> &mut Details {
        Arc::make_mut(self.details.get_or_insert_with(|| Arc::new(Details::NONE)))
    }

    pub fn memory(&self) -> &Memory {
        &self.details().memory
    }

    /// Returns every register that it writes or reads. One that it does both with comes twice.
    pub fn registers(&self) -> impl Iterator<Item = VReg> + '_ {
        self.defs.iter().chain(&self.uses).copied()
    }

    pub fn is_debug(&self) -> bool {
        matches!(self.op, Op::Debug(_))
    }

    pub fn is_phi(&self) -> bool {
        matches!(self.op, Op::Phi(_))
    }

    pub fn is_assembly(&self) -> bool {
        self.details().assembly_words.is_some()
    }

    /// Returns the globals among its operands, and the words of its inline assembly that could name one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let details = self.details();
        details.globals.iter().chain(details.assembly_words.iter().flatten()).map(|name| &**name)
    }

    /// Returns the name of the function that it calls directly.
    pub fn callee(&self) -> Option<&str> {
        match &self.op {
            Op::Call { callee, .. } => callee.as_deref(),
            _ => None,
        }
    }

    /// Returns whether it only moves its inputs' bits, whole or repacked. ptxas coalesces such registers.
    pub fn moves_bits(&self) -> bool {
        matches!(self.op, Op::Copy(_) | Op::Split | Op::Join | Op::Repack)
    }

    /// Returns how many machine instructions it takes to rematerialise its results, if that is possible.
    pub fn remat_cost(&self, in_kernel: bool) -> Option<u32> {
        if self.guard.is_some() || (self.purity.needs_kernel && !in_kernel) {
            return None;
        }
        self.purity.remat_cost.map(u32::from)
    }

    /// Returns whether it may end a block of ptxas's own, as a guarded store or an exact division does.
    ///
    /// Only plain arithmetic and plain loads and stores are known not to.
    pub fn may_branch(&self) -> bool {
        let memory = self.memory();
        let is_atomic = !memory.stored.is_empty() && !self.defs.is_empty();
        let is_plain_access = memory.is_accessed && !is_atomic && !self.is_asynchronous;
        let is_plain = self.purity.is_movable || is_plain_access || self.op == Op::Undefine;
        !is_plain || self.guard.is_some() || self.roundings.of_variables.may_branch
    }

    /// Returns whether it can run anywhere in its block between its inputs and its readers.
    pub fn is_movable(&self, in_kernel: bool) -> bool {
        self.purity.is_movable && (in_kernel || !self.purity.needs_kernel)
    }
}

impl fmt::Display for Instr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
