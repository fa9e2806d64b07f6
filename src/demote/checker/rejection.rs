//! Every way in which the checker can reject a rewrite. The tests plant a fault for each.

use std::fmt;

use crate::code::Instr;

/// A reason reads as the predicate of a sentence, whose subject is an instruction, a block or a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub(super) enum Reason {
    #[error("is not a permutation of itself")]
    NotAPermutation,
    #[error("reads another definition after reordering")]
    ReadsOtherDefinition,
    #[error("has its side effects in another order")]
    EffectsReordered,
    #[error("leaves another definition behind after reordering")]
    LeavesOtherDefinition,

    #[error("has other edges than before")]
    ControlFlowChanged,
    #[error("is a PHI, which cannot be reasoned about")]
    Phi,
    #[error("names the slab, which the original must not")]
    NamesSlab,
    #[error("is missing")]
    Missing,
    #[error("is changed or out of order")]
    Changed,
    #[error("stands inside a call sequence or after a branch")]
    InsideSequence,
    #[error("overwrites the address of the thread's slots")]
    OverwritesAddress,
    #[error("touches a register of an asynchronous instruction")]
    TouchesAsynchronous,
    #[error("is neither an original instruction nor a form that a rewrite may insert")]
    UnknownForm,

    #[error("does not address the thread's own element of the slab")]
    NotOwnElement,
    #[error("is wider than the thread's element of the slab")]
    WiderThanElement,
    #[error("has an offset that is negative or too large")]
    OffsetOutOfRange,
    #[error("is not aligned to its width")]
    Misaligned,
    #[error("overlaps another, so two threads would share bytes")]
    Overlaps,
    #[error("ends outside the slab")]
    OutsideSlab,
    #[error("uses the slab while the arrays beneath it may be live")]
    OutsideWindow,
    #[error("may be recursive")]
    Recursive,

    #[error("moves another number of bits than the value has")]
    WrongWidth,
    #[error("gives another part of the value")]
    WrongPart,
    #[error("overwrites the value")]
    Overwritten,
    #[error("changes the value, so that an older copy of it is read")]
    Stale,
    #[error("calls a function that overwrites the value's slot")]
    ClobberedByCallee,
    #[error("changes a register of an instruction that is rematerialised later")]
    InputChanged,
}

#[derive(Debug)]
pub(super) struct Rejection {
    pub reason: Reason,
    subject: String,
    /// What else is worth knowing, such as the instruction that would get a wrong value.
    detail: Option<String>,
}

impl Rejection {
    pub fn new(reason: Reason, subject: String) -> Self {
        Self { reason, subject, detail: None }
    }

    pub fn of(instr: &Instr, reason: Reason) -> Self {
        Self::new(reason, format!("`{instr}`"))
    }

    pub fn with_detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.reason)?;
        match &self.detail {
            Some(detail) => write!(f, " ({detail})"),
            None => Ok(()),
        }
    }
}
