//! Runs the stages that need a kernel's instructions, and keeps only what the later ones need.
//!
//! The model of a function is several times as large as its text. So an analysis has each kernel [walked](Walker::foresee)
//! while it is decoded, and then drops it. It is not yet known then whose calls may be followed, since a later function may
//! take a callee's address. The walk guesses that none does, and is repeated in the rare case that the guess was wrong.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::flow::{Flow, Names};
use super::lifetimes::{self, Phase};
use super::uniform;
use crate::code::Code;
use crate::symbols::ModuleInfo;

/// What the threads of one kernel do with its arrays.
pub(super) struct Walk {
    pub flow: Flow,
    /// The error says why they cannot be told apart.
    pub phases: Result<Vec<Phase>, &'static str>,
}

pub(crate) struct Walker<'a> {
    info: &'a ModuleInfo,
    decode: Box<dyn Fn(usize) -> Option<Arc<Code>> + Sync + 'a>,
    pub(super) arrays: FxHashMap<&'a str, usize>,
    functions: FxHashMap<&'a str, usize>,
    /// Many kernels may call a function, so it is kept from its first call on.
    callees: Vec<OnceLock<Option<Arc<Code>>>>,
    foreseen: Vec<OnceLock<Arc<Walk>>>,
}

impl<'a> Walker<'a> {
    /// `decode` gives the function with an index, unless its text has a fault.
    pub fn new(info: &'a ModuleInfo, decode: impl Fn(usize) -> Option<Arc<Code>> + Sync + 'a) -> Self {
        Self {
            info,
            decode: Box::new(decode),
            arrays: info.shared.iter().map(|array| array.name.as_str()).zip(0..).collect(),
            functions: info.functions.iter().map(|function| function.name.as_str()).zip(0..).collect(),
            callees: vec![OnceLock::new(); info.functions.len()],
            foreseen: vec![OnceLock::new(); info.functions.len()],
        }
    }

    /// Walks the function with this `index` now, if it is a kernel that names a static array.
    pub fn foresee(&self, index: usize, code: &Code) {
        let functions = &self.info.functions;
        let is_static = |name: &str| self.arrays.get(name).is_some_and(|&array| self.info.shared[array].bytes > 0);
        let may_be_followed = |callee: usize| functions[callee].kernel || !functions[callee].replaceable;
        if functions[index].kernel
            && code.instrs().any(|instr| instr.names().any(is_static))
            && let Some(walk) = self.walk_code(index, code, may_be_followed)
        {
            self.foreseen[index].get_or_init(|| walk);
        }
    }

    /// Returns `None` for a kernel that is too large with its callees written out.
    pub(super) fn walk(&self, kernel: usize, is_followed: impl Fn(usize) -> bool) -> Option<Arc<Walk>> {
        match self.foreseen[kernel].get() {
            Some(walk) if walk.flow.functions.iter().all(|&function| is_followed(function)) => Some(Arc::clone(walk)),
            _ => self.walk_code(kernel, &*self.code(kernel)?, is_followed),
        }
    }

    pub(super) fn code(&self, function: usize) -> Option<Arc<Code>> {
        (self.decode)(function)
    }

    fn walk_code(&self, kernel: usize, code: &Code, is_followed: impl Fn(usize) -> bool) -> Option<Arc<Walk>> {
        let followed = |name: &str| {
            let callee = self.functions.get(name).copied().filter(|&callee| is_followed(callee))?;
            Some((callee, self.callees[callee].get_or_init(|| self.code(callee)).as_deref()?))
        };
        let names = Names { arrays: &self.arrays, followed: &followed };
        let (flow, runs) = Flow::new(kernel, code, &names)?;
        let phases = uniform::prove(&names, &flow, &runs).and_then(|()| lifetimes::phases(&flow, &flow.order()));
        Some(Arc::new(Walk { flow, phases }))
    }
}
