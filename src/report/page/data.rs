//! The JSON that the page's script draws: the builds, and the figures of each function.

use serde::Serialize;

use super::detail::{DetailData, detail_data};
use super::machine::{MachineData, machine_data};
use super::shared::{SharedData, shared_data};
use crate::inspect::{Analyzed, FunctionFigures};
use crate::report::advice::{advice, profile_advice};
use crate::report::decisions::decision_text;
use crate::report::figures::{caveats, occupancy_unit};
use crate::report::hot::{percent, plan, rest};
use crate::report::json::compact;
use crate::report::names::full_name;
use crate::report::short_names::ShortNames;
use crate::report::text::or_dash;
use crate::report::{amd, nvidia};
use crate::target::Target;

/// Functions get their detail in the order of their rank until the page has this much of it.
const DETAIL_BYTES: usize = 3_600_000;
/// No instruction takes less, so most of what does not fit is never written.
const LEAST_STEP_BYTES: usize = 20;
const MOST_FUNCTIONS: usize = 1000;

#[derive(Serialize)]
pub(super) struct BuildData<'a> {
    name: &'a str,
    gpu: Option<&'a str>,
    stop: Option<&'a str>,
    all: usize,
    header: Vec<&'static str>,
    caveats: Vec<String>,
    functions: Vec<FunctionData<'a>>,
}

#[derive(Serialize)]
struct FunctionData<'a> {
    symbol: String,
    signature: String,
    cells: Vec<String>,
    lacks_ptx: bool,
    advice: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<String>,
    occupancy: Option<OccupancyData<'a>>,
    shared: Option<SharedData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<MachineData<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<DetailData<'a>>,
}

#[derive(Serialize)]
struct OccupancyData<'a> {
    unit: &'static str,
    registers: u32,
    estimated: bool,
    curve: &'a [u32],
}

/// The functions that `is_first` accepts go to the top of the list, so they are the last to lose their detail.
pub(super) fn builds_data<'a>(
    builds: &[(&'a str, &'a Analyzed)],
    names: &ShortNames<'_>,
    is_first: &dyn Fn(&str) -> bool,
    decisions: bool,
) -> Vec<BuildData<'a>> {
    let room = DETAIL_BYTES / builds.len();
    builds.iter().map(|(name, analyzed)| build_data(name, analyzed, names, is_first, decisions, room)).collect()
}

/// Returns one build, with about `room` bytes of detail.
fn build_data<'a>(
    name: &'a str,
    analyzed: &'a Analyzed,
    names: &ShortNames<'_>,
    is_first: &dyn Fn(&str) -> bool,
    decisions: bool,
    mut room: usize,
) -> BuildData<'a> {
    let mut ranked: Vec<&FunctionFigures> = analyzed.ranked().collect();
    ranked.sort_by_key(|function| !is_first(&function.name));
    ranked.truncate(MOST_FUNCTIONS);

    let hot = analyzed.hot().len();
    let mut functions = Vec::new();
    for (rank, &function) in ranked.iter().enumerate() {
        let mut data = function_data(analyzed, function, names, &distinction(&ranked, rank));
        let is_told = function.is_rewritten() && data.advice.is_some();
        if !is_told && (function.is_rewritten() || (decisions && function.is_kernel())) {
            data.advice.get_or_insert_default().insert(0, format!("In the build: {}.", decision_text(function)));
        }
        if data.advice.is_none() {
            data.advice = profile_advice(analyzed, function).map(|sentence| vec![sentence]);
        }
        if rank < hot {
            data.entry = plan(analyzed, function).and_then(|plan| plan.entry(analyzed, function));
        }
        if let Some(view) = &function.machine {
            let steps = view.registers.as_ref().map_or(0, |registers| registers.steps.len());
            data.machine = if_it_fits(&mut room, rank, steps, || machine_data(view, &analyzed.sources));
        }
        if let Some(detail) = function.detail() {
            let steps = detail.listing.steps.len();
            data.detail = if_it_fits(&mut room, rank, steps, || detail_data(detail, &analyzed.sources));
        }
        functions.push(data);
    }

    let mut header = match analyzed.target {
        Target::Nvptx => nvidia::PAGE_HEADER.to_vec(),
        Target::Amdgpu => amd::HEADER.to_vec(),
    };
    if analyzed.coverage.is_some() {
        header.insert(0, "time");
    }
    let mut caveats = caveats(analyzed);
    caveats
        .extend(rest(analyzed).into_iter().map(|(share, line)| format!("{} of the time is {line}.", percent(share))));

    BuildData {
        name,
        gpu: analyzed.gpu.as_deref(),
        stop: analyzed.stop.as_deref(),
        all: analyzed.functions.len(),
        header,
        caveats,
        functions,
    }
}

/// Makes a part with so many steps, and takes its size from `room`. The first function gets it whatever the size.
fn if_it_fits<T: Serialize>(room: &mut usize, rank: usize, steps: usize, make: impl FnOnce() -> T) -> Option<T> {
    if rank > 0 && steps * LEAST_STEP_BYTES > *room {
        return None;
    }
    let part = make();
    let size = compact(&part).len();
    if rank > 0 && size > *room {
        return None;
    }
    *room = room.saturating_sub(size);
    Some(part)
}

/// Returns what tells the function at `rank` from others with its symbol, as binaries have them.
fn distinction(ranked: &[&FunctionFigures], rank: usize) -> String {
    let function @ FunctionFigures { name, module, .. } = ranked[rank];
    let is_namesake = |other: &FunctionFigures| other.name == *name && other.label_suffix() == function.label_suffix();
    let mut namesakes: Vec<usize> = (0..ranked.len()).filter(|&other| is_namesake(ranked[other])).collect();
    let mut text = String::new();
    if namesakes.iter().any(|&other| ranked[other].module.gpu != module.gpu) {
        text += &format!(" on {}", module.gpu.as_deref().unwrap_or("no GPU"));
        namesakes.retain(|&other| ranked[other].module.gpu == module.gpu);
    }
    if namesakes.iter().any(|&other| ranked[other].origin() != function.origin()) {
        text += &format!(" in {}", function.origin());
        namesakes.retain(|&other| ranked[other].origin() == function.origin());
    }
    if namesakes.len() > 1 {
        text += &format!(", copy {}", namesakes.partition_point(|&other| other <= rank));
    }
    text
}

fn function_data<'a>(
    analyzed: &Analyzed,
    function: &'a FunctionFigures,
    names: &ShortNames<'_>,
    distinction: &str,
) -> FunctionData<'a> {
    let mut cells = match analyzed.target {
        Target::Nvptx => nvidia::page_cells(function, names),
        Target::Amdgpu => amd::cells(function, names),
    };
    cells[0] += distinction;
    if analyzed.coverage.is_some() {
        cells.insert(1, or_dash(function.heat().map(|heat| percent(heat.share))));
    }
    FunctionData {
        symbol: format!("{}{}{distinction}", function.name, function.label_suffix()),
        signature: full_name(&function.name) + function.label_suffix(),
        cells,
        lacks_ptx: function.shipped().is_some() && function.source.is_none(),
        advice: (function.detail().is_some() || function.machine.is_some()).then(|| advice(analyzed, function)),
        entry: None,
        occupancy: function.residency().map(|residency| OccupancyData {
            unit: occupancy_unit(analyzed.target),
            registers: residency.registers,
            estimated: residency.is_estimate,
            curve: &residency.curve,
        }),
        shared: shared_data(function),
        machine: None,
        detail: None,
    }
}
