//! Plans an overlay, writes it, reads it back, and has the result proved.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::figures::Overlay;
use super::reporter::report;
use super::settle::{Settled, layouts, layouts_after, settle};
use crate::Error;
use crate::front::{Decoded, Module as _, PtxModule};
use crate::overlay::{self, Guest, Module, Outline, Walker, Wish};
use crate::shared::Host;

pub(crate) struct Overlaid {
    /// The rewritten module, unless no array has moved.
    pub module: Option<PtxModule>,
    /// These maps go by the names of kernels.
    pub kernels: BTreeMap<String, Overlay>,
    pub hosts: BTreeMap<String, Host>,
}

/// Overlays the arrays of each kernel as `wish` says, which is given its name.
pub(crate) fn overlay(source: &PtxModule, wish: &(dyn Fn(&str) -> Wish + Sync)) -> Result<Overlaid, Error> {
    let (decoded, mentioned) = (source.decode()?, source.arrays_in_data());
    let before = as_module(source, &decoded, &mentioned);
    let outline = Outline { remarks: before.remarks, calls: before.calls, info: before.info, mentioned: &mentioned };
    let walker = Walker::new(before.info, |index| Some(Arc::clone(&before.functions[index])));

    let mut written = None;
    let settled = settle(outline, &walker, wish, |moves| {
        let module = written.insert(source.after(moves)?);
        Ok(layouts(&module.decode()?.calls, module.info()))
    })?;
    let Settled { plan, pools, homes, .. } = &settled;

    let mut guests = Vec::new();
    let mut hosts = BTreeMap::new();
    for kernel in &plan.kernels {
        let Some((pool, window)) = &kernel.host else { continue };
        guests.push(Guest { kernel: kernel.kernel, pool: &pools[*pool], window });
        let host = Host { pool: pools[*pool].clone(), bytes: plan.pools[*pool].bytes, window: window.clone() };
        hosts.insert(decoded.name(kernel.kernel).to_owned(), host);
    }

    let module = written.filter(|_| !homes.is_empty());
    if let Some(module) = &module {
        overlay::check(before, as_module(module, &*module.decode()?, &mentioned), homes, &guests).map_err(|fault| {
            Error::refused(format!(
                "an overlay failed its check, so nothing was emitted; this is a bug in regroom: {fault}"
            ))
        })?;
    }
    Ok(Overlaid { module, kernels: report(outline, &source.source_files(), &settled), hosts })
}

impl Overlay {
    /// Returns what [`overlay`] would report of each kernel. Nothing is written, and so nothing is proved.
    ///
    /// `files` has the source files by their numbers.
    pub fn forecast(
        module: Outline<'_>,
        walker: &Walker<'_>,
        wish: &(dyn Fn(&str) -> Wish + Sync),
        files: &FxHashMap<u64, String>,
    ) -> Result<BTreeMap<String, Self>, Error> {
        let settled = settle(module, walker, wish, |moves| Ok(layouts_after(module, moves)))?;
        Ok(report(module, files, &settled))
    }
}

fn as_module<'a>(module: &'a PtxModule, decoded: &'a Decoded, mentioned: &'a FxHashSet<String>) -> Module<'a> {
    let Decoded { functions, calls, .. } = decoded;
    Module { functions, remarks: decoded.remarks(), calls, info: module.info(), mentioned }
}
