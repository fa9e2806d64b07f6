//! A request says what `regroom compile` is to change, and what it is to write.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;
use crate::overlay::Wish;
use crate::pass::Declarations;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::{Demoter, Progress};
use crate::pipeline::options::Options;
use crate::pipeline::session::Session;
use crate::search::{Goal, Launcher, Strategy};
use crate::shared::{SharedId, SharedTable, SizeRequest};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Cache, Ptxas};

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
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
    /// The code is for a simulator that runs PTX, where a build that spills could not be judged.
    pub is_simulated: bool,
    pub overlay: Overlaying,
    /// The overlaid kernels whose slab is to lie in their own dead arrays.
    pub hosting: BTreeSet<String>,
    /// Each kernel's decision is looked up here first, and is kept here for the next build.
    pub cache: Option<Cache>,
}

/// Which kernels get their shared arrays overlaid, beside those that the settings name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Overlaying {
    #[default]
    None,
    All,
    /// This is the step from IR to PTX, after which the arrays may still shrink to fit.
    Later,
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

impl Request {
    /// Returns whether plain llc would do.
    pub fn is_empty(&self) -> bool {
        let changes_nothing = self.sizes.is_empty() && self.goal.is_none() && self.overlay != Overlaying::All;
        changes_nothing && self.emit == Emit::Assembly && !self.table && !self.compare
    }

    /// Returns whether any kernel may be overlaid.
    pub(super) fn has_overlays(&self, options: &Options) -> bool {
        self.overlay == Overlaying::All || options.settings.has_overlays()
    }

    /// Returns whether the user has asked for this kernel to be overlaid.
    pub fn overlays(&self, options: &Options, kernel: &str) -> bool {
        (self.overlay == Overlaying::All || options.settings.overlay_of(kernel) == Some(true))
            && options.selects(kernel)
    }

    pub(super) fn wish(&self, options: &Options, kernel: &str) -> Wish {
        if self.hosting.contains(kernel) {
            Wish::OverlayAndHost
        } else if self.overlays(options, kernel) {
            Wish::Overlay
        } else {
            Wish::Nothing
        }
    }

    /// Declares a slab for each kernel that has a goal. Returns them by the kernels' names.
    pub(super) fn declare_slabs(
        &self,
        session: &Session<'_>,
        info: &ModuleInfo,
        declarations: &mut Declarations<'_>,
    ) -> BTreeMap<String, SharedId> {
        let mut slabs = BTreeMap::new();
        for kernel in info.kernels() {
            if session.goal_of(self.goal, &kernel.name).is_some() {
                slabs.insert(kernel.name.clone(), declarations.shared_array(&format!("slab_{}", kernel.name)));
            }
        }
        slabs
    }

    pub(super) fn demoter<'a>(
        &'a self,
        session: &'a Session<'a>,
        info: &ModuleInfo,
        ptxas: Option<&'a Ptxas>,
        gpu: Gpu,
        progress: Progress<'a>,
    ) -> Result<Demoter<'a>, Error> {
        let goal_of = |kernel: &FunctionInfo| Some((kernel.name.clone(), session.goal_of(self.goal, &kernel.name)?));
        let goals: BTreeMap<String, Goal> = info.kernels().filter_map(goal_of).collect();
        if let Some(function) = &session.options.function
            && self.goal.is_some()
            && goals.is_empty()
            && !self.fail_open
        {
            return Err(Error::input(format!("`{function}` is not a kernel; name the kernel that calls it")));
        }

        Ok(Demoter {
            session,
            ptxas,
            gpu,
            goals,
            strategy: self.strategy,
            fail_open: self.fail_open,
            launcher: self.launcher,
            is_in_build: self.is_in_build,
            dynamic_slab: self.dynamic_slab,
            is_simulated: self.is_simulated,
            cache: self.cache.as_ref(),
            progress,
        })
    }

    /// Writes the requested sizes into `table`, for a module whose code is at hand.
    pub(super) fn size_arrays(
        &self,
        info: &ModuleInfo,
        decoded: &Decoded,
        table: &mut SharedTable,
    ) -> Result<(), Error> {
        let calls = &decoded.calls;
        let kernels_using = |array: &str| {
            let uses_it =
                |kernel| calls.reachable(kernel).iter().any(|&callee| calls.nodes[callee].globals.contains(array));
            decoded.kernels(info).filter(|(index, _)| uses_it(*index)).map(|(_, kernel)| kernel).collect()
        };
        self.apply_sizes(info, table, kernels_using)
    }

    /// Writes the requested sizes into `table`. `users` returns the kernels that may use an array.
    pub(super) fn apply_sizes<'a>(
        &self,
        info: &'a ModuleInfo,
        table: &mut SharedTable,
        users: impl Fn(&str) -> Vec<&'a FunctionInfo>,
    ) -> Result<(), Error> {
        for size in &self.sizes {
            let array = size.resolve(info)?;
            let name = &array.name;
            if size.size.is_some() && array.external && array.bytes > 0 {
                return Err(Error::refused(format!("cannot resize `{name}`: another module defines it")));
            }
            let id = table.find(name).ok_or_else(|| Error::input(format!("no shared array is named `{name}`")))?;
            size.apply(id, table, || users(name))?;
        }
        Ok(())
    }
}
