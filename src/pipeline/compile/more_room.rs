//! This file compiles a module for NVIDIA, and again with overlays for the kernels whose goals were short of room.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::compiled::{Compiled, KernelFigures};
use super::request::{Emit, Overlaying, Request};
use super::road::{as_ptx, by_either_road};
use crate::overlay::Wish;
use crate::pipeline::demotion::Progress;
use crate::pipeline::input::Input;
use crate::pipeline::overlay::{self, Overlay};
use crate::pipeline::ptx_input::PtxCode;
use crate::pipeline::session::Session;
use crate::search::{Goal, Strategy};
use crate::target::nvptx::occupancy::Multiprocessor;
use crate::toolchain::{Cache, temporary_folder};
use crate::{Error, ErrorKind};

/// A build counts as better only if it executes less by this share.
const LEAST_GAIN: f64 = 0.01;

pub(super) fn compile(session: &Session<'_>, request: &Request, progress: Progress<'_>) -> Result<Compiled, Error> {
    let mut best = by_either_road(session, request, progress);
    if request.overlay == Overlaying::Never || request.emit != Emit::Assembly || !session.has_goals(request.goal) {
        return best;
    }

    let may_host = !request.dynamic_slab && matches!(request.strategy, Strategy::Best | Strategy::Demote);
    let mut request = request.clone();
    let mut scratch = None;
    for wish in [Wish::Overlay].into_iter().chain(may_host.then_some(Wish::OverlayAndHost)) {
        // Another search is worth its builds only for the kernels that would get more room in it.
        let Ok(kernels) = would_gain_room(session, &request, &best, wish) else { break };
        if kernels.is_empty() {
            continue;
        }
        // With a cache, a kernel that stays as it was is searched only once more.
        if request.cache.is_none() {
            request.cache = Some(Cache::new(scratch.insert(temporary_folder()?).inner.path(), u64::MAX));
        }
        let with = |kernels: &[String]| {
            let mut request = request.clone();
            request.wishes.extend(kernels.iter().map(|kernel| (kernel.clone(), wish)));
            by_either_road(session, &request, progress).map(|compiled| (compiled, request))
        };

        let mut tried = with(&kernels);
        if let (Ok((new, _)), Ok(old)) = (&tried, &best) {
            let gainers: Vec<String> = those(Ordering::Greater, session, &request, new, old)
                .into_iter()
                .filter(|kernel| kernels.contains(kernel))
                .collect();
            if gainers.is_empty() {
                continue;
            }
            if gainers.len() < kernels.len() {
                tried = with(&gainers);
            }
        }
        match (tried, &mut best) {
            (Ok((new, _)), Ok(old)) if !those(Ordering::Less, session, &request, &new, old).is_empty() => {}
            (Ok((new, asked)), _) => (best, request) = (Ok(new), asked),
            (Err(error), Ok(old)) => {
                old.warnings.push(format!("note: overlay was tried for more room, in vain: {error}"))
            }
            (Err(_), Err(_)) => {}
        }
    }
    best
}

/// Returns the kernels that were short of shared memory in the `best` result so far, and that `wish` gives more.
fn would_gain_room(
    session: &Session<'_>,
    request: &Request,
    best: &Result<Compiled, Error>,
    wish: Wish,
) -> Result<Vec<String>, Error> {
    let options = session.options;
    let may_change = |kernel: &str| {
        let is_searched =
            session.goal_of(request.goal, kernel).is_some_and(|goal| !matches!(goal, Goal::Exactly { .. }));
        let is_forbidden = request.overlay != Overlaying::All && options.settings.overlay_of(kernel) == Some(false);
        is_searched && !is_forbidden && request.wish(options, kernel) != wish
    };
    let short: Option<BTreeSet<&str>> = match best {
        Ok(compiled) => {
            let is_short =
                |kernel: &&KernelFigures| may_change(&kernel.name) && is_short_of_room(session, kernel, wish);
            Some(compiled.kernels.iter().filter(is_short).map(|kernel| kernel.name.as_str()).collect())
        }
        // A refusal, ours or that of ptxas, does not say what each kernel lacks.
        Err(error) if error.kind() != ErrorKind::Input => None,
        Err(_) => Some(BTreeSet::new()),
    };
    if short.as_ref().is_some_and(BTreeSet::is_empty) {
        return Ok(Vec::new());
    }

    let input = Input::from_bytes(session.input.name(), as_ptx(session, request)?.text);
    let parsed = session.derive(input, &options.for_its_ptx())?.parse_ptx_or(|_, _| Ok(()))?;
    let (decoded, remarks) = parsed.decode()?;
    let is_tried = |kernel: &str| may_change(kernel) && short.as_ref().is_none_or(|short| short.contains(kernel));
    let wishes = |kernel: &str| if is_tried(kernel) { wish } else { request.wish(options, kernel) };
    let overlaid = overlay::overlay(PtxCode { parsed: &parsed, decoded: &decoded, remarks: &remarks }, &wishes)?;

    let gains =
        |overlay: &Overlay| if wish == Wish::Overlay { overlay.saved_bytes() > 0 } else { overlay.host.is_some() };
    Ok(overlaid
        .kernels
        .into_iter()
        .filter(|(kernel, overlay)| is_tried(kernel) && gains(overlay))
        .map(|(kernel, _)| kernel)
        .collect())
}

/// Tells whether the kernel's own arrays crowd out its slab, or stand in the way of its next two blocks.
fn is_short_of_room(session: &Session<'_>, kernel: &KernelFigures, wish: Wish) -> bool {
    // In someone's build, a kernel whose goal cannot be reached has no outcome.
    let Some(outcome) = &kernel.demotion else { return kernel.static_shared > 0 };
    if outcome.untouched.as_ref().is_none_or(|untouched| untouched.measured.resources.static_shared == 0) {
        return false;
    }
    if outcome.tried.iter().any(|tried| tried.summary.is_some_and(|summary| summary.overflow > 0)) {
        // A plan that has overflowed matters only if the kernel has ended up with spills, or as it was.
        let spills = outcome.final_figures().is_some_and(|figures| figures.measured.resources.spill_stores > 0);
        if spills || outcome.winner.is_none() {
            return true;
        }
    }
    let threads = u64::from(kernel.block.map_or(0, |block| block.threads()));
    if outcome.limits.is_some_and(|limits| limits.slab_budget < 4 * threads) {
        return true;
    }

    let blocks = outcome.final_figures().and_then(|figures| figures.blocks);
    let room = session.gpu().and_then(Multiprocessor::of).zip(blocks).map(|(sm, blocks)| sm.shared_for(blocks + 2));
    let taken = kernel.static_shared + u64::from(kernel.dynamic_shared.unwrap_or(0));
    wish == Wish::Overlay && room.is_some_and(|room| taken > room)
}

/// Returns the kernels whose `new` build compares so with their `old` one.
fn those(ordering: Ordering, session: &Session<'_>, request: &Request, new: &Compiled, old: &Compiled) -> Vec<String> {
    let pairs = new.kernels.iter().zip(&old.kernels);
    let chosen = pairs.filter(|(new, old)| compare(session.goal_of(request.goal, &new.name), new, old) == ordering);
    chosen.map(|(kernel, _)| kernel.name.clone()).collect()
}

/// The better build is the greater one.
fn compare(goal: Option<Goal>, new: &KernelFigures, old: &KernelFigures) -> Ordering {
    let (Some(new), Some(old)) = (&new.demotion, &old.demotion) else {
        return new.demotion.is_some().cmp(&old.demotion.is_some());
    };
    let (Some(untouched), Some(new), Some(old)) = (&old.untouched, new.final_figures(), old.final_figures()) else {
        return Ordering::Equal;
    };
    // These goals say how many blocks they want, so more are worth no spill.
    let has_its_blocks = matches!(goal, Some(Goal::NoSpills | Goal::BlocksPerSm(_)));
    if new.blocks < old.blocks || (new.blocks > old.blocks && !has_its_blocks) {
        return new.blocks.cmp(&old.blocks);
    }
    match new.cost(untouched) / old.cost(untouched) {
        ratio if ratio < 1.0 - LEAST_GAIN => Ordering::Greater,
        ratio if ratio > 1.0 + LEAST_GAIN => Ordering::Less,
        _ => Ordering::Equal,
    }
}
