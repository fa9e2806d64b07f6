//! The JSON of one function's machine code: the live registers at each instruction, and the spills.
//!
//! As in `detail.rs`, arrays stand in for objects. `machine.js` reads them by position.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::explain::{MachineView, own_frame};
use crate::inspect::Sources;
use crate::ir::{Frame, Location};
use crate::report::machine::{site_place, values_phrase};
use crate::report::names::own_place;

const MOST_VALUES_OF_SITE: usize = 2;

#[derive(Serialize)]
pub(super) struct MachineData<'a> {
    steps: Vec<MachineStepRow>,
    peak: Option<usize>,
    sites: Vec<SiteRow>,
    places: Vec<OwnPlaceRow<'a>>,
}

/// An instruction's offset, its live registers, its loop depth, the bytes that it spills and reloads, and its place.
#[derive(Serialize)]
struct MachineStepRow(u32, u32, u32, u32, u32, Option<usize>);

/// A site's name, the bytes that it spills and reloads, the phrases on its values, its offset and its place.
#[derive(Serialize)]
struct SiteRow(String, u32, u32, Vec<String>, Option<u32>, Option<usize>);

/// A place's name, and the path, the number and the text of the user's own line.
#[derive(Serialize)]
struct OwnPlaceRow<'a>(String, &'a str, u32, Option<&'a str>);

pub(super) fn machine_data<'a>(view: &'a MachineView, sources: &'a Sources) -> MachineData<'a> {
    let mut places = OwnPlaces { sources, entries: Vec::new(), numbers: FxHashMap::default() };
    let mut steps = Vec::new();
    for step in view.registers.iter().flat_map(|registers| &registers.steps) {
        let place = places.number(step.location.as_deref());
        steps.push(MachineStepRow(
            step.offset,
            step.live,
            step.loop_depth,
            step.spills.stores,
            step.spills.loads,
            place,
        ));
    }

    let mut sites = Vec::new();
    for site in &view.spills {
        let values = site.values.iter().take(MOST_VALUES_OF_SITE);
        let values: Vec<_> =
            values.map(|value| format!("{} bytes are of {}", value.amount, values_phrase(value))).collect();
        // A callee's offsets are not on the kernel's chart.
        let offset = site.callee.is_none().then_some(site.first_offset);
        let place = places.number(site.location.as_deref());
        sites.push(SiteRow(site_place(site), site.bytes.stores, site.bytes.loads, values, offset, place));
    }
    let peak = view.registers.as_ref().map(|registers| registers.peak);
    MachineData { steps, peak, sites, places: places.entries }
}

struct OwnPlaces<'a> {
    sources: &'a Sources,
    entries: Vec<OwnPlaceRow<'a>>,
    numbers: FxHashMap<&'a [Frame], usize>,
}

impl<'a> OwnPlaces<'a> {
    fn number(&mut self, location: Option<&'a Location>) -> Option<usize> {
        let frames = &location?.frames;
        let own = own_frame(frames)?;
        let number = *self.numbers.entry(frames).or_insert(self.entries.len());
        if number == self.entries.len() {
            self.entries.push(OwnPlaceRow(own_place(frames), &own.file, own.line, self.sources.quote(own)));
        }
        Some(number)
    }
}
