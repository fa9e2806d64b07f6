//! Defines what demotion asks of a module's language. All else that it knows comes from the instruction model.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;
use crate::code::Language;
use crate::shared::{KernelLimits, SharedId, SharedTable};
use crate::symbols::ModuleInfo;

/// A module whose functions can be rewritten. Functions go by their index in it, as in its decoded form.
///
/// All kernels are searched before the first change, from several threads at once. So that a module of many kernels
/// takes linear time, no method but [`Self::add_copies`] may do work in proportion to the whole module.
pub(in crate::pipeline) trait Rewritable: Sync {
    type Function: Language + Clone + Send + Sync;

    fn info(&self) -> &ModuleInfo;

    fn function(&self, index: usize) -> &Self::Function;

    /// Returns why the function cannot be rewritten safely, as a clause such as "it has an indirect branch".
    ///
    /// Such a kernel is left alone. Such a callee stays as it is while its callers are rewritten.
    fn obstacle(&self, index: usize) -> Option<String>;

    fn uses_setmaxnreg(&self, index: usize) -> bool;

    /// Returns `kernel` with [`PRAGMA`] as its first statement. The caller raises the module's version.
    fn with_pragma(&self, kernel: &Self::Function) -> Result<Self::Function, Error>;

    /// Returns the PTX from which ptxas can assemble this variant of a kernel as it would in the whole module.
    fn assembly(&self, variant: &Variant<'_, Self::Function>) -> Result<String, Error>;

    /// Makes `function` call the copies of its callees. The keys of `copy_names` are the names of the originals.
    fn redirect_calls(&self, function: &mut Self::Function, copy_names: &BTreeMap<String, String>)
    -> Result<(), Error>;

    fn replace(&mut self, index: usize, function: Self::Function);

    /// Adds the copies to the module and to its [`Self::info`]. In the list, a copy comes before those that it calls.
    ///
    /// It is called once, after all replacements, so it may change the indices.
    fn add_copies(&mut self, copies: Vec<CalleeCopy<Self::Function>>) -> Result<(), Error>;
}

/// This statement lets ptxas spill to shared memory.
pub(in crate::pipeline) const PRAGMA: &str = ".pragma \"enable_smem_spilling\";";
/// The first PTX version that knows the pragma.
pub(in crate::pipeline) const PRAGMA_VERSION: (u32, u32) = (8, 7);

/// One version of one kernel, given by how it differs from the module.
pub(in crate::pipeline) struct Variant<'a, F> {
    pub kernel: usize,
    /// The kernel, and all the functions that may run beneath it.
    pub reached: &'a BTreeSet<usize>,
    /// The new versions of some of those, under their own names.
    pub replaced: BTreeMap<usize, &'a F>,
    /// The side table before any demotion, with the sizes that the user has asked for.
    pub table: &'a SharedTable,
    /// The kernel's cap and block, with those of `table` taken into account. A tighter bound of its own stays.
    pub limits: KernelLimits,
    pub slab: SharedId,
    /// The slab is not declared if this is 0.
    pub slab_bytes: u64,
}

/// A callee as it has been rewritten for one kernel, while other callers keep the original.
pub(in crate::pipeline) struct CalleeCopy<F> {
    /// The index of the original.
    pub original: usize,
    pub name: String,
    /// It still has the original's name.
    pub function: F,
}
