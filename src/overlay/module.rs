//! What the planner and the checker are given.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::analysis::CallGraph;
use crate::code::ptx::Remarks;
use crate::code::{Code, InstrId};
use crate::symbols::ModuleInfo;

/// A module of PTX. Functions go by their index in it, and arrays by theirs among its shared variables.
#[derive(Clone, Copy)]
pub(crate) struct Module<'a> {
    pub functions: &'a [Arc<Code>],
    pub remarks: &'a [Remarks],
    pub calls: &'a CallGraph,
    pub info: &'a ModuleInfo,
    /// The arrays that an initialiser or a debug section names.
    pub mentioned: &'a FxHashSet<String>,
}

/// The same without the instructions, which the planner gets from a [`Walker`](super::Walker).
#[derive(Clone, Copy)]
pub(crate) struct Outline<'a> {
    pub remarks: &'a [Remarks],
    pub calls: &'a CallGraph,
    pub info: &'a ModuleInfo,
    pub mentioned: &'a FxHashSet<String>,
}

/// One instruction of the module.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub function: usize,
    pub at: InstrId,
}
