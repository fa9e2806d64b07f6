//! Defines what demotion asks of a module's language. All else that it knows comes from the instruction model.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;
use crate::code::Language;
use crate::search::Limits;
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

    /// Returns whether the function reads this one of [`SIZE_REGISTERS`].
    fn reads_size(&self, index: usize, register: &str) -> bool;

    /// Returns `kernel` with a `statement` of PTX before all others.
    fn starting_with(&self, kernel: &Self::Function, statement: &str) -> Result<Self::Function, Error>;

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

/// These special registers tell a kernel how much shared memory it has. All but the first count the static bytes too.
pub(super) const SIZE_REGISTERS: [&str; 3] = ["%dynamic_smem_size", "%total_smem_size", "%aggr_smem_size"];

/// Returns the statement that traps unless the kernel was launched with exactly `bytes` of dynamic shared memory.
///
/// With less, the slab would lie outside it. A host that gives more may want more for the kernel's own data, and that
/// would lie on top of the slab.
pub(super) fn size_guard(bytes: u32) -> String {
    format!(
        "{{ .reg .b32 %regroom_size; .reg .pred %regroom_wrong; mov.u32 %regroom_size, %dynamic_smem_size; \
         setp.ne.u32 %regroom_wrong, %regroom_size, {bytes}; @%regroom_wrong trap; }}"
    )
}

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
    pub slab_array: SharedId,
    pub slab: Slab,
}

#[derive(Clone, Copy)]
pub(in crate::pipeline) enum Slab {
    /// A slab of 0 bytes is not declared. One that lies in a pool makes that grow by so many bytes.
    Static(u64),
    /// The slab is the last part of the dynamic shared memory, which then has `end` bytes.
    Dynamic { end: u32 },
}

impl Slab {
    pub fn under(limits: &Limits, bytes: u64) -> Self {
        limits.dynamic_slab(bytes).map_or(Self::Static(bytes), |range| Self::Dynamic { end: range.end })
    }
}

/// A callee as it has been rewritten for one kernel, while other callers keep the original.
pub(in crate::pipeline) struct CalleeCopy<F> {
    /// The index of the original.
    pub original: usize,
    pub name: String,
    /// It still has the original's name.
    pub function: F,
}
