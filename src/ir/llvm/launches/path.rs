//! A [`Path`] is the state of memory and of the runtime along one execution, which may end in a [`SymbolicLaunch`].

use super::memory::Memory;
use super::term::{Object, Term};
use crate::ir::llvm::value::Type;

/// A `dim3` is three 32-bit sizes.
pub(super) const DIM3_BITS: u64 = 96;

/// What stands between `<<<` and `>>>`, but for the stream.
#[derive(Clone, Debug)]
pub(super) struct Configuration<'c> {
    pub grid: Term<'c>,
    pub block: Term<'c>,
    pub shared: Term<'c>,
}

impl Configuration<'_> {
    pub fn unknown() -> Self {
        Self { grid: Term::unknown(DIM3_BITS), block: Term::unknown(DIM3_BITS), shared: Term::unknown(64) }
    }
}

/// An argument of a kernel.
#[derive(Clone, Debug)]
pub(super) struct SymbolicArgument<'c> {
    pub ty: Option<Type<'c>>,
    pub term: Term<'c>,
}

/// A launch whose parts are still terms.
#[derive(Clone, Debug)]
pub(super) struct SymbolicLaunch<'c> {
    /// The host names a kernel by this address.
    pub handle: Term<'c>,
    pub configuration: Configuration<'c>,
    /// This is `None` if not even the number of arguments is known.
    pub arguments: Option<Vec<SymbolicArgument<'c>>>,
}

impl SymbolicLaunch<'_> {
    /// Keeps only what the arguments have in common with those of the same launch on another path.
    pub fn merge(&mut self, other: &Self) {
        match (&mut self.arguments, &other.arguments) {
            (Some(ours), Some(theirs)) if ours.len() == theirs.len() => {
                for (our, their) in ours.iter_mut().zip(theirs) {
                    our.term = our.term.common(&their.term, &Term::unknown(our.term.bits));
                }
            }
            _ => self.arguments = None,
        }
    }
}

/// What came of executing an instruction.
pub(super) enum Outcome<'c> {
    Continued,
    Launched(Box<SymbolicLaunch<'c>>),
}

impl<'c> Outcome<'c> {
    pub fn launched(launch: SymbolicLaunch<'c>) -> Self {
        Self::Launched(Box::new(launch))
    }
}

#[derive(Clone, Default)]
pub(super) struct Path<'c> {
    pub memory: Memory<'c>,
    /// This has been given to the runtime, and waits for its launch.
    pub configuration: Option<Configuration<'c>>,
    /// These wait while an argument of theirs is computed by code that launches too. The innermost is last.
    pub suspended: Vec<Configuration<'c>>,
    /// Old runtimes are given the arguments one at a time, and these are the ones so far.
    pub set_up_arguments: Vec<SymbolicArgument<'c>>,
    /// These slots hold `byval` arguments. They have no `alloca` to tell their types.
    pub by_value_copies: Vec<(Object<'c>, Type<'c>)>,
    /// This many more instructions may be executed in callees.
    pub steps_left: usize,
}

impl<'c> Path<'c> {
    pub fn new(memory: Memory<'c>) -> Self {
        Self { memory, ..Self::default() }
    }

    /// Returns the type that a slot or a global holds.
    pub fn type_of(&self, object: Object<'c>) -> Option<Type<'c>> {
        if let Some(declared) = object.value.inner_type() {
            return Some(declared);
        }
        let (_, ty) = self.by_value_copies.iter().rfind(|(copy, _)| *copy == object)?;
        Some(*ty)
    }
}
