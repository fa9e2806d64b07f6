//! This file decides which functions the user means, and how those are launched.

use super::session::Session;
use crate::Error;
use crate::search::{Goal, KnownLaunch};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::BlockSize;
use crate::target::nvptx::gpu::Gpu;

impl Session<'_> {
    /// Returns whether `--function` asks for `name`. Without that option, every function is selected.
    pub fn selects(&self, name: &str) -> bool {
        self.options.selects(name)
    }

    /// Returns the indices of the selected `names`. It is an error if `--function` matches none.
    pub fn selection<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<usize>, Error> {
        let names: Vec<&str> = names.collect();
        let selected: Vec<usize> = (0..names.len()).filter(|&index| self.selects(names[index])).collect();
        if let Some(wanted) = &self.options.function
            && selected.is_empty()
        {
            let nearest = list_nearest(names, wanted);
            return Err(Error::input(format!("{} defines no function `{wanted}`; it has: {nearest}", self.input.name)));
        }
        Ok(selected)
    }

    /// Returns whether any kernel could get a goal. `requested` is the command line's.
    pub fn has_goals(&self, requested: Option<Goal>) -> bool {
        requested.is_some() || self.options.settings.has_goals()
    }

    /// Returns a selected kernel's goal: the `requested` one of the command line, or else that of the settings.
    pub fn goal_of(&self, requested: Option<Goal>, kernel: &str) -> Option<Goal> {
        if !self.selects(kernel) {
            return None;
        }
        requested.or_else(|| self.options.settings.goal_of(kernel))
    }

    /// Returns the kernel's block from `--block`, or else from the host, or else from the settings.
    pub fn block_of(&self, kernel: &str) -> Option<BlockSize> {
        if self.options.block.is_some() && self.selects(kernel) {
            return self.options.block;
        }
        self.block_from_host(kernel).or_else(|| self.options.settings.entry_of(kernel)?.block)
    }

    fn block_from_host(&self, kernel: &str) -> Option<BlockSize> {
        self.launched.get(kernel)?.largest_block.clone().ok()
    }

    /// Returns the kernel's dynamic shared memory from `--dynamic-shared`, or else the host, or else the settings.
    pub fn dynamic_shared_of(&self, kernel: &str) -> Option<u32> {
        if let Some(&bytes) = self.options.enlarged_dynamic_shared.get(kernel) {
            return Some(bytes);
        }
        if self.options.dynamic_shared.is_some() && self.selects(kernel) {
            return self.options.dynamic_shared;
        }
        if let Some(launched) = self.launched.get(kernel)
            && let Ok(bytes) = launched.most_dynamic_shared
        {
            return Some(bytes);
        }
        self.options.settings.entry_of(kernel)?.dynamic_shared
    }

    /// Returns what the flags, the host, the settings and the kernel's own bounds say of its launches.
    pub fn known_launch(&self, kernel: &FunctionInfo, gpu: Gpu) -> Result<KnownLaunch, Error> {
        let is_authors_launch = kernel.bounds.required.is_some() || kernel.bounds.fewest_blocks.is_some();
        let entry = self.options.settings.entry_of(&kernel.name);
        Ok(KnownLaunch {
            block: kernel.block,
            is_block_a_bound: kernel.block.is_some() && !is_authors_launch && self.block_of(&kernel.name).is_none(),
            dynamic_shared: kernel.dynamic_shared,
            opts_in: self.options.opts_in || entry.is_some_and(|entry| entry.opts_in),
            ..KnownLaunch::on(gpu)?
        })
    }

    /// Gives each kernel its block and its dynamic shared memory.
    pub fn assign_launches(&self, info: &mut ModuleInfo) -> Result<(), Error> {
        self.assign_launches_or(info, |_, error| Err(error))
    }

    /// Does the same, but lets `on_conflict` decide about a kernel whose own bounds forbid its block.
    pub fn assign_launches_or(
        &self,
        info: &mut ModuleInfo,
        mut on_conflict: impl FnMut(&str, Error) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // A build gives every file the same flags, and some of its files have no kernel.
        let has_kernels = info.kernels().next().is_some();
        if let Some(host) = &self.options.host
            && has_kernels
            && !info.kernels().any(|kernel| self.launched.contains_key(&kernel.name))
        {
            return Err(Error::input(format!("{} launches none of the kernels of {}", host.name, self.input.name)));
        }

        for kernel in info.functions.iter_mut().filter(|function| function.kernel) {
            let asked = self.block_of(&kernel.name);
            match kernel.bounds.reconcile(asked) {
                Ok(block) => kernel.block = block,
                Err(why) => on_conflict(&kernel.name, self.block_conflict(&kernel.name, &why))?,
            }
            kernel.dynamic_shared = self.dynamic_shared_of(&kernel.name);
            if self.selects(&kernel.name) {
                self.check_launch_is_known(kernel)?;
            }
        }
        Ok(())
    }

    /// Returns the error for a block that the kernel's own bounds forbid, and says where that block came from.
    fn block_conflict(&self, kernel: &str, conflict: &str) -> Error {
        if let Some(place) = self.place_of_block(kernel) {
            return Error::input(format!("{place}: `{kernel}` {conflict}"));
        }
        let origin = if self.options.block.is_none() || !self.selects(kernel) {
            " as the host launches it"
        } else if self.options.function.is_none() {
            "; --function picks the kernel that --block is for"
        } else {
            ""
        };
        Error::input(format!("`{kernel}` {conflict}{origin}"))
    }

    /// Returns the place of the kernel's entry in the settings, if that is where its block comes from.
    pub fn place_of_block(&self, kernel: &str) -> Option<&str> {
        let is_from_flag = self.options.block.is_some() && self.selects(kernel);
        if is_from_flag || self.block_from_host(kernel).is_some() {
            return None;
        }
        let entry = self.options.settings.entry_of(kernel)?;
        entry.block.and(Some(&entry.place))
    }

    /// Refuses a kernel that the host launches with a size that neither the host nor the user has bounded.
    fn check_launch_is_known(&self, kernel: &FunctionInfo) -> Result<(), Error> {
        let Some(launched) = self.launched.get(&kernel.name) else { return Ok(()) };
        let unknown = |why: &str, flag: &str| {
            Error::input(format!("`{}`: {why}, which is not a known constant; give {flag}", kernel.name))
        };

        if let Err(why) = &launched.largest_block
            && kernel.block.is_none()
        {
            return Err(unknown(why, "--block"));
        }
        if let Err(why) = &launched.most_dynamic_shared
            && kernel.dynamic_shared.is_none()
        {
            return Err(unknown(why, "--dynamic-shared"));
        }
        Ok(())
    }
}

/// Lists the few `names` that are most like `wanted`.
fn list_nearest(mut names: Vec<&str>, wanted: &str) -> String {
    const MOST_LISTED: usize = 8;
    names.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(name, wanted)));
    if names.len() > MOST_LISTED {
        names.truncate(MOST_LISTED);
        names.push("…");
    }
    names.join(", ")
}
