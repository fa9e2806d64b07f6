//! Which functions the user means, and how those are launched.

use super::session::Session;
use crate::Error;
use crate::symbols::{FunctionInfo, ModuleInfo, is_named};
use crate::target::BlockSize;

impl Session<'_> {
    pub fn selects(&self, name: &str) -> bool {
        self.options.function.as_deref().is_none_or(|wanted| is_named(name, wanted))
    }

    /// The indices of the functions that `--function` asks for; without it, all.
    pub fn selection<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<usize>, Error> {
        const MOST_LISTED: usize = 8;
        let mut names: Vec<&str> = names.collect();
        let selected: Vec<usize> = (0..names.len()).filter(|&index| self.selects(names[index])).collect();
        let Some(wanted) = self.options.function.as_ref().filter(|_| selected.is_empty()) else { return Ok(selected) };
        names.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(name, wanted)));
        let more = if names.len() > MOST_LISTED { ", …" } else { "" };
        names.truncate(MOST_LISTED);
        Err(Error::input(format!(
            "{} defines no function `{wanted}`; it has: {}{more}",
            self.input.name,
            names.join(", ")
        )))
    }

    /// From `--block`, or else from the host.
    pub fn block_of(&self, kernel: &str) -> Option<BlockSize> {
        let from_host = || self.options.launched.get(kernel)?.largest_block.clone().ok();
        self.options.block.filter(|_| self.selects(kernel)).or_else(from_host)
    }

    /// Gives each kernel its block and its dynamic shared memory.
    pub fn assign_launches(&self, info: &mut ModuleInfo) -> Result<(), Error> {
        let is_launched = |kernel: &FunctionInfo| self.options.launched.contains_key(&kernel.name);
        // A build gives every file the same flags, and some of its files have no kernel.
        if let Some(host) = &self.options.host
            && info.kernels().next().is_some()
            && !info.kernels().any(is_launched)
        {
            return Err(Error::input(format!("{} launches none of the kernels of {}", host.name, self.input.name)));
        }
        info.functions.iter_mut().filter(|function| function.kernel).try_for_each(|kernel| self.assign(kernel))
    }

    fn assign(&self, kernel: &mut FunctionInfo) -> Result<(), Error> {
        let (options, name, is_selected) = (self.options, &kernel.name, self.selects(&kernel.name));
        let launched = options.launched.get(name);
        let asked = self.block_of(name);
        let from_host = || launched?.most_dynamic_shared.clone().ok();
        kernel.dynamic_shared = options.dynamic_shared.filter(|_| is_selected).or_else(from_host);
        kernel.block = kernel.bounds.reconcile(asked).map_err(|conflict| {
            Error::input(match options.block.filter(|_| is_selected) {
                None => format!("`{name}` {conflict} as the host launches it"),
                Some(_) if options.function.is_none() => {
                    format!("`{name}` {conflict}; --function picks the kernel that --block is for")
                }
                Some(_) => format!("`{name}` {conflict}"),
            })
        })?;

        let Some(launched) = launched.filter(|_| is_selected) else { return Ok(()) };
        let block =
            launched.largest_block.as_ref().err().filter(|_| kernel.block.is_none()).map(|why| (why, "--block"));
        let bytes = launched.most_dynamic_shared.as_ref().err().filter(|_| kernel.dynamic_shared.is_none());
        match block.or(bytes.map(|why| (why, "--dynamic-shared"))) {
            Some((why, flag)) => {
                Err(Error::input(format!("`{name}`: {why}, which is not a known constant; give {flag}")))
            }
            None => Ok(()),
        }
    }
}
