//! Makes drafts of a module with the overlays that its kernels ask for.

use std::collections::BTreeMap;

use super::compiled::Compiled;
use super::draft::Draft;
use super::overlay::{Overlaid, Overlay, add_occupancy, overlay};
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::front::{Module, PtxModule};
use crate::overlay::Wish;
use crate::search::{Goal, Strategy};

/// It holds the module before any overlay.
pub(super) struct Overlayer(pub PtxModule);

impl Overlayer {
    /// Returns the overlaid module, and what came of each kernel. `hosts` tells which kernels keep a pool for their slab.
    pub fn draft(&self, hosts: &(dyn Fn(&str) -> bool + Sync)) -> Result<(Draft, BTreeMap<String, Overlay>), Error> {
        let Self(module) = self;
        if !module.session().request.has_overlays() {
            return Ok((Draft::of_assembly(module.clone(), BTreeMap::new()), BTreeMap::new()));
        }
        let wish = |kernel: &str| match module.kernels()[kernel].overlay {
            true if hosts(kernel) => Wish::OverlayAndHost,
            true => Wish::Overlay,
            false => Wish::Nothing,
        };
        let Overlaid { module: overlaid, mut kernels, hosts } = overlay(module, &wish)?;
        kernels.retain(|_, overlay| overlay.arrays.len() > 1 || overlay.host.is_some());
        Ok((Draft::of_assembly(overlaid.unwrap_or_else(|| module.clone()), hosts), kernels))
    }

    /// Returns the module in which each kernel that could keep its slab in its own dead arrays has a pool for that.
    pub fn draft_with_all_hosts(&self, compiled: &mut Compiled) -> Result<Option<Draft>, Error> {
        let (kernels, request) = (self.0.kernels(), &self.0.session().request);
        let has_static_slabs =
            !request.rewriting.dynamic_slab && matches!(request.rewriting.strategy, Strategy::Best | Strategy::Demote);
        let may_host = |kernel: &str| match kernels[kernel].goal {
            Some(Goal::Exactly { candidate, .. }) => candidate.is_hosted(),
            goal => goal.is_some() && has_static_slabs,
        };
        let has_any = kernels.iter().any(|(name, kernel)| kernel.overlay && may_host(name));
        if !has_any || self.0.info().shared.is_empty() || self.0.session().find_ptxas()?.is_none() {
            return Ok(None);
        }
        match self.draft(&may_host) {
            Ok((draft, _)) => Ok(Some(draft).filter(|draft| !draft.table.hosts.is_empty())),
            Err(error) => {
                compiled.warnings.push(Diagnostic::note(format!("no slab can lie inside dead arrays: {error}")));
                Ok(None)
            }
        }
    }

    /// Gives each compiled kernel its overlay, with the blocks that an advised barrier would buy.
    pub fn report(&self, mut overlays: BTreeMap<String, Overlay>, compiled: &mut Compiled) -> Result<(), Error> {
        let mut advised = BTreeMap::new();
        for kernel in &compiled.kernels {
            let is_alone = kernel.demotion.as_ref().is_none_or(|outcome| outcome.winner.is_none());
            if is_alone && overlays.get(&kernel.name).is_some_and(|overlay| overlay.advice.is_some()) {
                advised.extend(overlays.remove_entry(&kernel.name));
            }
        }
        // The blocks take a run of ptxas, which someone's build is spared.
        let session = self.0.session();
        if !advised.is_empty() && !session.request.rewriting.fail_open {
            add_occupancy(&PtxModule::of_assembly(session, compiled.text.clone())?, &mut advised)?;
        }
        for kernel in &mut compiled.kernels {
            kernel.overlay = overlays.remove(&kernel.name).or_else(|| advised.remove(&kernel.name));
        }
        Ok(())
    }
}
