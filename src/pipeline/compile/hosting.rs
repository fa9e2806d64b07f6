//! This file compiles a module for NVIDIA, and again with the slab inside dead arrays for each overlaid kernel whose goal
//! was short of room.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::compiled::{Compiled, KernelFigures};
use super::request::Request;
use super::road::{as_ptx, by_either_road};
use crate::overlay::Wish;
use crate::pipeline::demotion::Progress;
use crate::pipeline::input::Input;
use crate::pipeline::overlay;
use crate::pipeline::ptx_input::PtxCode;
use crate::pipeline::session::Session;
use crate::search::{Goal, Strategy};
use crate::toolchain::{Cache, temporary_folder};
use crate::{Error, ErrorKind};

/// A build counts as better only if it executes less by this share.
const LEAST_GAIN: f64 = 0.01;

pub(super) fn compile(session: &Session<'_>, request: &Request, progress: Progress<'_>) -> Result<Compiled, Error> {
    let first = by_either_road(session, request, progress);
    let has_static_slabs = !request.dynamic_slab && matches!(request.strategy, Strategy::Best | Strategy::Demote);
    if !has_static_slabs || !request.has_overlays(session.options) || !session.has_goals(request.goal) {
        return first;
    }
    // Another search is worth its builds only for the kernels that would get more room in it.
    let kernels = would_gain_room(session, request, &first).unwrap_or_default();
    if kernels.is_empty() {
        return first;
    }

    // With a cache, a kernel that stays as it was is searched only once more.
    let scratch = temporary_folder()?;
    let cache = request.cache.clone().unwrap_or_else(|| Cache::new(scratch.inner.path(), u64::MAX));
    let with = |hosting| {
        by_either_road(session, &Request { hosting, cache: Some(cache.clone()), ..request.clone() }, progress)
    };

    let mut second = with(kernels.clone());
    let mut first = match first {
        Ok(first) => first,
        Err(error) => return second.or(Err(error)),
    };
    if let Ok(new) = &second {
        let gainers = &those(Ordering::Greater, session, request, new, &first) & &kernels;
        if gainers.is_empty() {
            return Ok(first);
        }
        if gainers.len() < kernels.len() {
            second = with(gainers);
        }
    }
    match second {
        Ok(new) if those(Ordering::Less, session, request, &new, &first).is_empty() => return Ok(new),
        Ok(_) => {}
        Err(error) => first.warnings.push(format!("note: a slab inside dead arrays was tried, in vain: {error}")),
    }
    Ok(first)
}

/// Returns the kernels that were short of shared memory in the `first` result, and that have arrays to host a slab.
fn would_gain_room(
    session: &Session<'_>,
    request: &Request,
    first: &Result<Compiled, Error>,
) -> Result<BTreeSet<String>, Error> {
    let options = session.options;
    let may_change = |kernel: &str| {
        let goal = session.goal_of(request.goal, kernel);
        goal.is_some_and(|goal| !matches!(goal, Goal::Exactly { .. })) && request.overlays(options, kernel)
    };
    let short: Option<BTreeSet<&str>> = match first {
        Ok(compiled) => {
            let is_short = |kernel: &&KernelFigures| may_change(&kernel.name) && is_short_of_room(kernel);
            Some(compiled.kernels.iter().filter(is_short).map(|kernel| kernel.name.as_str()).collect())
        }
        // A refusal, ours or that of ptxas, does not say what each kernel lacks.
        Err(error) if error.kind() != ErrorKind::Input => None,
        Err(_) => Some(BTreeSet::new()),
    };
    if short.as_ref().is_some_and(BTreeSet::is_empty) {
        return Ok(BTreeSet::new());
    }

    let input = Input::from_bytes(session.input.name(), as_ptx(session, request)?.text);
    let parsed = session.derive(input, &options.for_its_ptx())?.parse_ptx_or(|_, _| Ok(()))?;
    let (decoded, remarks) = parsed.decode()?;
    let is_tried = |kernel: &str| may_change(kernel) && short.as_ref().is_none_or(|short| short.contains(kernel));
    let wishes = |kernel: &str| if is_tried(kernel) { Wish::OverlayAndHost } else { request.wish(options, kernel) };
    let overlaid = overlay::overlay(PtxCode { parsed: &parsed, decoded: &decoded, remarks: &remarks }, &wishes)?;
    Ok(overlaid.kernels.into_iter().filter(|(_, overlay)| overlay.host.is_some()).map(|(kernel, _)| kernel).collect())
}

/// Tells whether the kernel's own arrays crowd out its slab.
fn is_short_of_room(kernel: &KernelFigures) -> bool {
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
    outcome.limits.is_some_and(|limits| limits.slab_budget < 4 * threads)
}

/// Returns the kernels whose `new` build compares so with their `old` one.
fn those(
    ordering: Ordering,
    session: &Session<'_>,
    request: &Request,
    new: &Compiled,
    old: &Compiled,
) -> BTreeSet<String> {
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
