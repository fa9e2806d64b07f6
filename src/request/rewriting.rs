//! What `regroom compile` is to change, and what it is to write.

use crate::search::{Goal, Launcher, Strategy};
use crate::shared::SizeRequest;
use crate::toolchain::{Cache, Pending};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rewriting {
    pub sizes: Vec<SizeRequest>,
    pub goal: Option<Goal>,
    pub strategy: Strategy,
    pub emit: Emit,
    /// The figures for the host are wanted.
    pub table: bool,
    /// The result is to be analysed beside the input.
    pub compare: bool,
    /// A kernel that cannot be brought to its goal is left alone with a warning, and the others go on.
    pub fail_open: bool,
    pub launcher: Launcher,
    /// ptxas is run with the very flags of the user's build.
    pub is_in_build: bool,
    /// Each slab goes behind its kernel's dynamic shared memory, and the host gives the kernel that much more.
    pub dynamic_slab: bool,
    /// Every selected kernel gets its shared arrays overlaid, and not only those that the settings name.
    pub overlay: bool,
    /// Each kernel's decision is looked up here first, and is kept here for the next build.
    pub cache: Option<Cache>,
    /// The caller has ptxas assemble the input as it is, which has one kernel. That serves as its untouched build.
    pub untouched: Option<Pending>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Emit {
    #[default]
    Assembly,
    Mir,
    Object,
    /// This is the module that llc would be given.
    Ir,
}

impl Rewriting {
    /// Returns whether plain llc would do.
    pub fn is_empty(&self) -> bool {
        let changes_nothing = self.sizes.is_empty() && self.goal.is_none() && !self.overlay;
        changes_nothing && self.emit == Emit::Assembly && !self.table && !self.compare
    }
}
