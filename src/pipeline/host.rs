//! A host module's launches, and what they say about each kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::{Input, failure, recognize};
use crate::Error;
use crate::ir::launches::{self, Described, Site};
use crate::ir::{Hints, Renamed};
use crate::target::{BlockSize, Target};

pub(crate) fn launches(host: &Input) -> Result<Vec<Site>, Error> {
    let advice = "launches are in the host's IR, which `clang --cuda-host-only -S -emit-llvm` makes";
    recognize::refuse_other_kinds(host, true)?;
    let find = || {
        let triple = Hints::read(&host.bytes, &host.name)?.triple;
        if host.is_mir || triple.as_deref().and_then(Target::of_triple).is_some() {
            return Err(Error::input(format!("{} is device code; {advice}", host.name)));
        }
        launches::sites(host.unread(""))
    };
    find().map_err(|error| failure::with_version_hint(error, host, None))
}

/// All the launches of one kernel. An error says which launch leaves the figure open.
#[derive(Clone, Debug)]
pub(crate) struct Launched {
    pub largest_block: Result<BlockSize, String>,
    /// Whether every launch has just that block.
    pub is_exact: bool,
    pub most_dynamic_shared: Result<u32, String>,
}

/// By the kernel's name in the assembly.
pub(super) fn by_kernel(sites: &[Site], renamed: &Renamed) -> BTreeMap<String, Launched> {
    let mut kernels = BTreeMap::<String, Launched>::new();
    // A launch through a pointer may be of any of them.
    let named: BTreeSet<&String> = sites.iter().filter_map(|site| site.kernel.as_ref()).collect();
    let may_launch = |site: &Site, kernel: &String| site.kernel.as_ref().is_none_or(|own| own == kernel);
    for (site, &kernel) in sites
        .iter()
        .flat_map(|site| named.iter().filter(move |kernel| may_launch(site, kernel)).map(move |kernel| (site, kernel)))
    {
        let verb = if site.kernel.is_some() { "launches it" } else { "may launch it, through a pointer," };
        let open = |what: &str, text: String| format!("`{}` {verb} with {what} `{text}`", site.caller);
        let most = |size: &Described| u32::try_from(size.most?).ok();
        let block = match site.block.each_ref().map(most) {
            [Some(x), Some(y), Some(z)] => BlockSize::new(x, y, z).ok(),
            _ => None,
        };
        let this = Launched {
            largest_block: block
                .ok_or_else(|| open("the block", site.block.each_ref().map(|size| &*size.text).join(", "))),
            is_exact: site.block.iter().all(|size| size.integer.is_some()),
            most_dynamic_shared: most(&site.dynamic_shared)
                .ok_or_else(|| open("the dynamic bytes", site.dynamic_shared.text.clone())),
        };
        let name = renamed.get(kernel).unwrap_or(kernel).clone();
        let merged = match kernels.remove(&name) {
            None => this,
            Some(others) => Launched {
                is_exact: others.is_exact && this.is_exact && others.largest_block == this.largest_block,
                largest_block: others
                    .largest_block
                    .and_then(|one| Ok(std::cmp::max_by_key(one, this.largest_block?, |block| block.threads()))),
                most_dynamic_shared: others.most_dynamic_shared.and_then(|one| Ok(one.max(this.most_dynamic_shared?))),
            },
        };
        kernels.insert(name, merged);
    }
    kernels
}
