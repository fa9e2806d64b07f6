//! This file sums up what a host's launches say about each kernel.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::Named;
use crate::ir::{Described, LaunchSite};
use crate::target::{BlockSize, LaunchBounds};

/// What is known of the launches of each kernel, by its symbol.
pub(crate) type Launches = BTreeMap<String, Launched>;

/// What holds for all the launches of one kernel.
#[derive(Clone, Debug)]
pub(crate) struct Launched {
    /// There is no launch to blame if a cache just does not record the block.
    pub(super) largest_block: Result<BlockSize, Option<Unbounded>>,
    /// Every launch has just that block.
    pub(super) is_exact: bool,
    pub(super) most_dynamic_shared: Result<u32, Unbounded>,
    /// The block is that of the whole module, which may have kernels that cannot take it.
    is_modules_block: bool,
}

/// A launch that leaves a figure open.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{} {verb} with {figure} `{value}`, which is not a known constant", Named(.caller))]
pub(super) struct Unbounded {
    caller: String,
    verb: &'static str,
    figure: &'static str,
    value: String,
}

/// Returns the launches of each kernel, by the kernel's symbol.
pub(super) fn by_kernel(sites: &[LaunchSite]) -> Launches {
    let kernels: BTreeSet<&String> = sites.iter().filter_map(|site| site.kernel.as_ref()).collect();

    let mut launches = Launches::new();
    for site in sites {
        for &kernel in &kernels {
            // A launch through a pointer names no kernel, and may be of any.
            if site.kernel.as_ref().is_some_and(|named| named != kernel) {
                continue;
            }
            let launched = match launches.remove(kernel) {
                Some(earlier) => earlier.merge(Launched::at(site)),
                None => Launched::at(site),
            };
            launches.insert(kernel.clone(), launched);
        }
    }
    launches
}

impl Launched {
    /// Describes a kernel that has just this one launch.
    pub fn exactly(block: BlockSize, dynamic_shared: u32) -> Self {
        Self {
            largest_block: Ok(block),
            is_exact: true,
            most_dynamic_shared: Ok(dynamic_shared),
            is_modules_block: false,
        }
    }

    /// Describes a kernel in a module that a JIT has built for launches with one block.
    pub fn in_module_for(block: Option<BlockSize>, dynamic_shared: u32) -> Self {
        Self {
            largest_block: block.ok_or(None),
            is_exact: true,
            most_dynamic_shared: Ok(dynamic_shared),
            is_modules_block: true,
        }
    }

    /// Leaves the module's block out if the kernel's `bounds` forbid it. Such a kernel runs from another build.
    pub fn within(&self, bounds: LaunchBounds) -> Self {
        let mut launched = self.clone();
        if self.is_modules_block && bounds.reconcile(self.block()).is_err() {
            launched.largest_block = Err(None);
        }
        launched
    }

    pub fn block(&self) -> Option<BlockSize> {
        self.largest_block.as_ref().ok().copied()
    }

    fn at(site: &LaunchSite) -> Self {
        let verb = if site.kernel.is_some() { "launches it" } else { "may launch it, through a pointer," };
        let unbounded =
            |figure, value: &str| Unbounded { caller: site.caller.clone(), verb, figure, value: value.to_owned() };
        let block_text = site.block.each_ref().map(|size| size.text.as_str()).join(", ");
        Self {
            largest_block: largest_block(site).ok_or_else(|| Some(unbounded("the block", &block_text))),
            is_exact: site.block.iter().all(|size| size.integer.is_some()),
            most_dynamic_shared: upper_bound(&site.dynamic_shared)
                .ok_or_else(|| unbounded("the dynamic bytes", &site.dynamic_shared.text)),
            is_modules_block: false,
        }
    }

    fn merge(self, later: Self) -> Self {
        Self {
            is_exact: self.is_exact && later.is_exact && self.largest_block == later.largest_block,
            largest_block: larger(self.largest_block, later.largest_block, |block| block.threads()),
            most_dynamic_shared: larger(self.most_dynamic_shared, later.most_dynamic_shared, |&bytes| bytes),
            is_modules_block: false,
        }
    }
}

fn largest_block(site: &LaunchSite) -> Option<BlockSize> {
    let [x, y, z] = &site.block;
    BlockSize::new(upper_bound(x)?, upper_bound(y)?, upper_bound(z)?).ok()
}

fn upper_bound(size: &Described) -> Option<u32> {
    u32::try_from(size.most?).ok()
}

/// Returns the larger of two bounds, or the first reason why there is none.
fn larger<T, E>(one: Result<T, E>, other: Result<T, E>, size: impl Fn(&T) -> u32) -> Result<T, E> {
    Ok(std::cmp::max_by_key(one?, other?, size))
}
