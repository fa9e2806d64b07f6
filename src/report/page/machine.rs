//! The JSON of one function's machine code: the live registers at each instruction, and the spills.
//!
//! As in `detail.rs`, arrays stand in for objects. `machine.js` reads them by position.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::pool::{Pool, Pooled};
use crate::explain::{Registers, SpillSite, own_frame};
use crate::inspect::Sources;
use crate::ir::{Frame, Location};
use crate::report::machine::{site_place, values_phrase};
use crate::report::names::own_place;

const MOST_VALUES_OF_SITE: usize = 2;

#[derive(Serialize)]
pub(super) struct RegistersData<'a> {
    steps: Vec<MachineStepRow>,
    peak: usize,
    places: Vec<OwnPlaceRow<'a>>,
}

/// An instruction's offset, its live registers, its loop depth, the bytes that it spills and reloads, and its place.
#[derive(Serialize)]
struct MachineStepRow(u32, u32, u32, u32, u32, Option<usize>);

/// A site's name, the bytes that it spills and reloads, the phrases on its values, its offset and its place.
#[derive(Serialize)]
pub(super) struct SiteRow(Pooled, u32, u32, Vec<String>, Option<u32>, Pooled);

/// A place's name, and the path, the number and the text of the user's own line.
#[derive(Serialize)]
pub(super) struct OwnPlaceRow<'a>(String, &'a str, u32, Option<&'a str>);

impl<'a> OwnPlaceRow<'a> {
    pub fn of(frames: &'a [Frame], sources: &'a Sources) -> Option<Self> {
        let own = own_frame(frames)?;
        Some(Self(own_place(frames), &own.file, own.line, sources.quote(own)))
    }
}

pub(super) fn registers_data<'a>(registers: &'a Registers, sources: &'a Sources) -> RegistersData<'a> {
    let mut places = OwnPlaces { sources, entries: Vec::new(), numbers: FxHashMap::default() };
    let mut steps = Vec::new();
    for step in &registers.steps {
        let place = places.number(step.location.as_deref());
        let (stores, loads) = (step.spills.stores, step.spills.loads);
        steps.push(MachineStepRow(step.offset, step.live, step.loop_depth, stores, loads, place));
    }
    RegistersData { steps, peak: registers.peak, places: places.entries }
}

/// The instances of a template spill at the same lines, so those go into the pool.
pub(super) fn sites_data(sites: &[SpillSite], sources: &Sources, pool: &mut Pool) -> Vec<SiteRow> {
    let mut rows = Vec::new();
    for site in sites {
        let values = site.values.iter().take(MOST_VALUES_OF_SITE);
        let values = values.map(|value| format!("{} bytes are of {}", value.amount, values_phrase(value))).collect();
        // A callee's offsets are not on the kernel's chart.
        let offset = site.callee.is_none().then_some(site.first_offset);
        let place = pool.add(&site.location.as_ref().and_then(|location| OwnPlaceRow::of(&location.frames, sources)));
        rows.push(SiteRow(pool.add(&site_place(site)), site.bytes.stores, site.bytes.loads, values, offset, place));
    }
    rows
}

struct OwnPlaces<'a> {
    sources: &'a Sources,
    entries: Vec<OwnPlaceRow<'a>>,
    numbers: FxHashMap<&'a [Frame], usize>,
}

impl<'a> OwnPlaces<'a> {
    fn number(&mut self, location: Option<&'a Location>) -> Option<usize> {
        let frames = location?.frames.as_slice();
        if !self.numbers.contains_key(frames) {
            self.entries.push(OwnPlaceRow::of(frames, self.sources)?);
            self.numbers.insert(frames, self.entries.len() - 1);
        }
        Some(self.numbers[frames])
    }
}
