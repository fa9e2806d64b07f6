//! The JSON of what `compile` did: the candidates of each kernel, the winner, the values that it moved, and overlay.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::demote::Moved;
use crate::explain::{self, Listing, own_frame};
use crate::inspect::Analyzed;
use crate::judge::Builds;
use crate::pipeline::Compilation;
use crate::report::analysis::saving_text;
use crate::report::demotion::{build_row, headline, remarks};
use crate::report::json::InOrder;
use crate::report::names::line_of;
use crate::report::overlay::{gain, overlay_remarks, overlay_summary};
use crate::report::short_names::ShortNames;
use crate::report::spills_in_lds;
use crate::report::text::shortened;
use crate::report::values::first_read;
use crate::rewrite::{Compiled, Figures, Outcome, SpillsInLds};
use crate::target::Target;

const CANDIDATES_HEADER: [&str; 8] =
    ["build", "registers", "blocks per SM", "shared bytes", "local traffic", "shared traffic", "other traffic", "cost"];
const WIDEST_QUOTE: usize = 200;
static NO_COPIES: BTreeMap<String, String> = BTreeMap::new();

#[derive(Serialize)]
pub(super) struct DoneData<'a> {
    header: &'static [&'static str],
    kernels: InOrder<'a, OutcomeData<'a>>,
    overlays: InOrder<'a, OverlaidData>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct OutcomeData<'a> {
    headline: String,
    candidates: Vec<Vec<String>>,
    winner: usize,
    changed: bool,
    remarks: Vec<String>,
    moved: Vec<MovedData<'a>>,
    copies: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
struct OverlaidData {
    saved: u64,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct MovedData<'a> {
    function: &'a str,
    register: &'a str,
    /// The value's register in the listings before and after.
    names: [Option<&'a str>; 2],
    variable: Option<&'a str>,
    recomputed: bool,
    stores: usize,
    loads: usize,
    line: Option<String>,
    hoisted: bool,
    quote: Option<String>,
    operation: Option<&'a str>,
}

pub(super) fn done_data<'a>(compilation: &'a Compilation, builds: &'a Builds, names: &ShortNames<'_>) -> DoneData<'a> {
    let Compilation { compiled, savings, record, .. } = compilation;
    let listings = Listings {
        before: listings_by_name(&builds.old),
        after: listings_by_name(&builds.new),
        is_specialized: !savings.is_empty(),
        builds,
    };
    let kernels = outcomes(compiled).map(|outcome| (outcome.kernel.as_str(), outcome_data(outcome, &listings)));
    let is_amdgpu = builds.new.target == Target::Amdgpu;
    let on_amdgpu = compiled.kernels.iter().filter(|_| is_amdgpu).filter_map(|kernel| {
        let reason = record.0.get(&kernel.name)?.reason.as_deref().unwrap_or_default();
        Some((kernel.name.as_str(), amdgpu_outcome_data(kernel.spills_in_lds.as_ref(), reason)))
    });
    let savings = savings.iter().map(|saving| saving_text(saving, names));
    let notes: Vec<String> = savings.chain(compiled.warnings.iter().map(ToString::to_string)).collect();
    DoneData {
        header: &CANDIDATES_HEADER,
        kernels: InOrder(kernels.chain(on_amdgpu).collect()),
        overlays: overlays(compiled, builds),
        notes,
    }
}

fn overlays<'a>(compiled: &'a Compiled, builds: &Builds) -> InOrder<'a, OverlaidData> {
    let blocks = [&builds.old, &builds.new].map(|build| {
        let known = build.functions.iter().filter_map(|kernel| Some((&kernel.name, kernel.residency()?.resident)));
        known.collect::<FxHashMap<_, _>>()
    });
    let mut overlays = Vec::new();
    for kernel in &compiled.kernels {
        let Some(overlay) = &kernel.overlay else { continue };
        let mut summary = overlay_summary(overlay);
        // If a goal has changed the kernel too, the blocks are not the overlay's alone.
        if overlay.saved_bytes() > 0 && kernel.demotion.as_ref().is_none_or(|outcome| outcome.winner.is_none()) {
            summary += &gain(blocks[0].get(&kernel.name).copied(), blocks[1].get(&kernel.name).copied());
        }
        let remarks = [summary].into_iter().chain(overlay_remarks(overlay)).collect();
        overlays.push((kernel.name.as_str(), OverlaidData { saved: overlay.saved_bytes(), remarks }));
    }
    InOrder(overlays)
}

/// Returns the kernels that were overlaid or have a winner, and the functions in which values moved, with their copies.
pub(super) fn changed_functions(compiled: &Compiled) -> BTreeSet<&str> {
    let mut changed = BTreeSet::new();
    for kernel in &compiled.kernels {
        if kernel.spills_in_lds.is_some() || kernel.overlay.as_ref().is_some_and(|overlay| overlay.saved_bytes() > 0) {
            changed.insert(kernel.name.as_str());
        }
    }
    for outcome in outcomes(compiled).filter(|outcome| outcome.winner.is_some()) {
        changed.insert(outcome.kernel.as_str());
        changed.extend(outcome.moved.iter().map(|moved| moved.function.as_str()));
        changed.extend(outcome.copies.values().map(String::as_str));
    }
    changed
}

fn outcomes(compiled: &Compiled) -> impl Iterator<Item = &Outcome> {
    compiled.kernels.iter().filter_map(|kernel| kernel.demotion.as_ref())
}

fn outcome_data<'a>(outcome: &'a Outcome, listings: &Listings<'a>) -> OutcomeData<'a> {
    let mut candidates = Vec::new();
    if !outcome.tried.is_empty() {
        candidates.push(candidate_cells("untouched".into(), outcome.untouched.as_ref(), outcome));
    }
    for tried in &outcome.tried {
        let refused = if tried.refusal().is_some() { " (refused)" } else { "" };
        candidates.push(candidate_cells(format!("{}{refused}", tried.candidate), tried.figures(), outcome));
    }
    OutcomeData {
        headline: headline(outcome),
        candidates,
        // The untouched build is the first row, and it is what a kernel without a winner keeps.
        winner: outcome.winner.map_or(0, |winner| winner + 1),
        changed: outcome.winner.is_some(),
        remarks: remarks(outcome),
        moved: outcome.moved.iter().map(|moved| moved_data(moved, outcome, listings)).collect(),
        copies: &outcome.copies,
    }
}

/// On AMDGPU there is no search, so there are no candidates.
fn amdgpu_outcome_data<'a>(outcome: Option<&SpillsInLds>, reason: &str) -> OutcomeData<'a> {
    let mut remarks = outcome.map_or_else(|| vec![format!("left alone: {reason}")], spills_in_lds::sentences);
    let (candidates, moved) = Default::default();
    let (headline, changed) = (remarks.remove(0), outcome.is_some());
    OutcomeData { headline, candidates, winner: 0, changed, remarks, moved, copies: &NO_COPIES }
}

fn candidate_cells(name: String, figures: Option<&Figures>, outcome: &Outcome) -> Vec<String> {
    match figures.zip(outcome.untouched.as_ref()) {
        // The text's first column is for the winner's mark.
        Some((figures, untouched)) => build_row("", name, figures, untouched).split_off(1),
        None => {
            let mut cells = vec![name];
            cells.resize(CANDIDATES_HEADER.len(), "-".into());
            cells
        }
    }
}

/// The code of both builds, in which moved values are looked up.
struct Listings<'a> {
    before: FxHashMap<&'a str, &'a Listing>,
    after: FxHashMap<&'a str, &'a Listing>,
    /// The planner worked on specialised code, so its registers mean nothing in the build before.
    is_specialized: bool,
    builds: &'a Builds,
}

fn listings_by_name(analyzed: &Analyzed) -> FxHashMap<&str, &Listing> {
    let functions = analyzed.functions.iter();
    functions.filter_map(|function| Some((function.name.as_str(), &function.detail()?.listing))).collect()
}

fn moved_data<'a>(moved: &'a Moved, outcome: &'a Outcome, listings: &Listings<'a>) -> MovedData<'a> {
    let function = outcome.copies.get(&moved.function).unwrap_or(&moved.function);
    let after = find(listings.after.get(function.as_str()).copied(), moved);
    let mut before = None;
    if !listings.is_specialized {
        before = find(listings.before.get(moved.function.as_str()).copied(), moved);
    }

    // A reload writes the register too, under the line of its use, so afterwards only the first write can be trusted.
    let (definition, sources) = match (before, after) {
        (Some((listing, value)), _) => {
            (listing.definition(value, 0).map(|step| listing.step(step)), &listings.builds.old.sources)
        }
        (None, Some((listing, value))) => {
            (value.defs.first().map(|&step| listing.step(step)), &listings.builds.new.sources)
        }
        (None, None) => (None, &listings.builds.new.sources),
    };
    let defined_at = definition.and_then(|step| own_frame(&step.origin.location.as_ref()?.frames));
    let own = defined_at.or_else(|| before.and_then(|(listing, value)| first_read(value, listing)));

    MovedData {
        function,
        register: &moved.register,
        names: [before, after].map(|found| found.map(|(_, value)| value.name.as_str())),
        variable: after.or(before).and_then(|(_, value)| value.variable.as_deref()),
        recomputed: moved.is_recomputed,
        stores: moved.stores,
        loads: moved.loads,
        line: own.map(line_of),
        hoisted: defined_at.is_none(),
        quote: own.and_then(|frame| sources.quote(frame)).map(|quote| shortened(quote, WIDEST_QUOTE)),
        operation: definition.map(|step| step.printed.operation.as_str()),
    }
}

/// A listing names its values as PTX does. If the planner worked on MIR, it knew them by their numbers there.
fn find<'a>(listing: Option<&'a Listing>, moved: &Moved) -> Option<(&'a Listing, &'a explain::Value)> {
    let listing = listing?;
    let by_name = listing.values.iter().find(|value| value.name == moved.register);
    let value = by_name.or_else(|| listing.values.iter().find(|value| value.register.to_string() == moved.register))?;
    Some((listing, value))
}
