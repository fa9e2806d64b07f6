//! An instruction as a pass sees it, whichever language it is in.

use std::fmt;

use crate::code::{self, Access, Facts, Kind};
use crate::mir::{InstrId, VReg};

/// A line of the source that the module was compiled from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file's path, with the compiler's working directory if the module records that.
    pub file: String,
    /// The line's number, from 1. In inlined code, it is the line inside the inlined function.
    pub line: u32,
}

/// One instruction of the function as the pass received it. It displays as its own MIR or PTX.
#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    pub(super) instr: &'a code::Instr,
    pub(super) facts: Facts,
    pub(super) line: Option<SourceLine>,
}

impl Instruction<'_> {
    /// Returns its place, by which the editor and the analysis know it.
    pub fn id(&self) -> InstrId {
        self.instr.id
    }

    /// Returns what it does.
    pub fn kind(&self) -> Kind {
        self.facts.kind
    }

    /// Returns the registers that it writes.
    pub fn results(&self) -> &[VReg] {
        &self.instr.defs
    }

    /// Returns the registers that it reads, its guard included.
    pub fn inputs(&self) -> &[VReg] {
        &self.facts.inputs
    }

    /// Returns the predicate that decides whether it runs, and whether that is negated.
    pub fn guard(&self) -> Option<(VReg, bool)> {
        self.facts.guard
    }

    /// Returns the access of a load, a store or an atomic.
    pub fn access(&self) -> Option<Access> {
        self.facts.access
    }

    /// Returns its source line, if the module has line tables and they give it one.
    pub fn line(&self) -> Option<&SourceLine> {
        self.line.as_ref()
    }
}

impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.instr.fmt(f)
    }
}
