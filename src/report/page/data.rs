//! The JSON that the page's script draws: the builds, and a row for each function.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::detail::detail_data;
use super::gaps::Gaps;
use super::machine::{registers_data, sites_data};
use super::pool::{Pool, Pooled};
use super::shared::shared_data;
use super::verdict::verdict_data;
use crate::diagnostic::DEBUG_BUILD;
use crate::inspect::{Analyzed, FunctionFigures};
use crate::report::advice::{advice, advice_beyond, profile_advice};
use crate::report::decisions::decision_text;
use crate::report::figures::{caveats, marked_name, occupancy_unit};
use crate::report::hot::{percent, plan, rest};
use crate::report::json::compact;
use crate::report::names::full_name;
use crate::report::overlay::overlay_findings;
use crate::report::short_names::ShortNames;
use crate::report::text::{counted, or_dash, printable};
use crate::report::trial::settings_entry;
use crate::report::{amd, nvidia};
use crate::target::Target;

/// Functions get their code in the order of their rank until the page has this much of it.
const DETAIL_BYTES: usize = 3_600_000;
/// No instruction takes less, so most of what does not fit is never written.
const LEAST_STEP_BYTES: usize = 20;
const MOST_WARNINGS: usize = 8;

#[derive(Serialize)]
pub(super) struct BuildData<'a> {
    name: &'a str,
    stop: Option<&'a str>,
    /// The GPUs for which a binary has PTX and no machine code.
    ptx_only: Vec<String>,
    header: Vec<&'static str>,
    /// The table has so many of the columns. The rest are known of few functions, and are shown with those.
    listed: usize,
    caveats: Vec<String>,
    functions: Vec<FunctionRow>,
}

/// The parts of a function, which `data.js` reads by position.
#[derive(Serialize)]
struct FunctionRow(
    /* names */ Pooled,
    /* what tells it from its namesakes */ Pooled,
    /* GPU */ Pooled,
    /* cells */ Pooled,
    /* verdict */ Pooled,
    /* advice */ Pooled,
    /* entry for the settings */ Pooled,
    /* occupancy */ Pooled,
    /* shared memory */ Pooled,
    /* spill sites */ Pooled,
    /* gaps */ Pooled,
    /* live physical registers */ Option<Pooled>,
    /* virtual code */ Option<Pooled>,
);

#[derive(Serialize)]
struct NamesData<'a> {
    symbol: &'a str,
    /// It tells Triton's builds of one kernel apart.
    label: &'a str,
    short: String,
    signature: String,
}

#[derive(Serialize)]
struct OccupancyData {
    unit: &'static str,
    registers: u32,
    estimated: bool,
    curve: Pooled,
}

/// What is the same for all builds on a page.
pub(super) struct Listing<'a> {
    pub names: &'a ShortNames<'a>,
    /// The functions that it accepts go to the top of the list, so they are the last to lose their code.
    pub is_first: &'a dyn Fn(&str) -> bool,
    /// Each kernel says what regroom did to it. Otherwise only those that were rewritten do.
    pub decisions: bool,
}

pub(super) fn builds_data<'a>(
    builds: &[(&'a str, &'a Analyzed)],
    listing: &Listing<'_>,
    pool: &mut Pool,
) -> Vec<BuildData<'a>> {
    let mut data = Vec::new();
    for &(name, analyzed) in builds {
        let writer = Writer {
            analyzed,
            listing,
            pool,
            columns: Columns::of(analyzed),
            room: DETAIL_BYTES / builds.len(),
            names: FxHashMap::default(),
            curves: FxHashMap::default(),
        };
        data.push(writer.build(name));
    }
    data
}

/// The columns that not every page has.
#[derive(Clone, Copy)]
struct Columns {
    gpu: bool,
    origin: bool,
    time: bool,
}

impl Columns {
    fn of(analyzed: &Analyzed) -> Self {
        Self {
            gpu: analyzed.has_several_gpus(),
            origin: analyzed.has_several_origins(),
            time: analyzed.coverage.is_some(),
        }
    }

    fn header(self, analyzed: &Analyzed) -> Vec<&'static str> {
        let mut header = Vec::from_iter(self.gpu.then_some("GPU"));
        header.extend(self.origin.then_some("in"));
        header.extend(self.time.then_some("time"));
        match analyzed.target {
            Target::Nvptx => header.extend(nvidia::PAGE_HEADER),
            Target::Amdgpu if analyzed.functions.iter().any(FunctionFigures::is_from_binary) => {
                header.extend(amd::SHIPPED_HEADER)
            }
            Target::Amdgpu => header.extend(amd::HEADER),
        }
        header
    }

    fn cells(self, analyzed: &Analyzed, function: &FunctionFigures) -> Vec<String> {
        let mut cells = Vec::from_iter(self.gpu.then(|| or_dash(analyzed.gpu_of(function))));
        cells.extend(self.origin.then(|| printable(function.origin())));
        cells.extend(self.time.then(|| or_dash(function.heat().map(|heat| percent(heat.share)))));
        cells.extend(match analyzed.target {
            Target::Nvptx => nvidia::page_cells(function),
            Target::Amdgpu if function.is_from_binary() => amd::shipped_cells(function),
            Target::Amdgpu => amd::cells(function),
        });
        cells
    }
}

/// Writes one build.
struct Writer<'a, 'w> {
    analyzed: &'a Analyzed,
    listing: &'w Listing<'w>,
    pool: &'w mut Pool,
    columns: Columns,
    /// The bytes that are left for code.
    room: usize,
    /// These two save writing the same JSON again. A name's key has its label, and whether it was rewritten.
    names: FxHashMap<(&'a str, &'a str, bool), Pooled>,
    curves: FxHashMap<&'a [u32], Pooled>,
}

impl<'a> Writer<'a, '_> {
    fn build(mut self, name: &'a str) -> BuildData<'a> {
        let analyzed = self.analyzed;
        let mut ranking = analyzed.ranking();
        ranking.sort_by_key(|&index| !(self.listing.is_first)(&analyzed.functions[index].name));
        let ranked: Vec<&FunctionFigures> = ranking.iter().map(|&index| &analyzed.functions[index]).collect();

        let hot = analyzed.hot();
        let mut functions = Vec::new();
        for (rank, (&function, distinction)) in ranked.iter().zip(distinctions(&ranked)).enumerate() {
            let plan = if hot.contains(&ranking[rank]) { plan(analyzed, function) } else { None };
            let entry = plan.and_then(|plan| plan.entry(analyzed, function));
            let entry = entry.or_else(|| settings_entry(analyzed, function, function.trial()?));
            functions.push(self.row(function, rank, &distinction, entry));
        }

        let header = self.columns.header(analyzed);
        let has_all_virtual = analyzed.functions.iter().all(|function| function.virtual_figures.is_some());
        let unlisted = if has_all_virtual || analyzed.target == Target::Amdgpu { 0 } else { nvidia::VIRTUAL_COLUMNS };
        BuildData {
            name,
            stop: analyzed.stop.as_deref(),
            ptx_only: analyzed.ptx_only.iter().flat_map(|(_, gpus)| gpus).map(ToString::to_string).collect(),
            listed: header.len() - unlisted,
            header,
            caveats: notes(analyzed),
            functions,
        }
    }

    fn row(
        &mut self,
        function: &'a FunctionFigures,
        rank: usize,
        distinction: &str,
        entry: Option<String>,
    ) -> FunctionRow {
        let analyzed = self.analyzed;
        let sources = &analyzed.sources;
        let live = function.machine.as_ref().and_then(|view| view.registers.as_ref());
        let registers = live.map(|live| self.if_it_fits(rank, live.steps.len(), || registers_data(live, sources)));
        let detail = function.detail();
        let detail = detail.map(|code| self.if_it_fits(rank, code.listing.steps.len(), || detail_data(code, sources)));
        let lacks_room = matches!(registers, Some(None)) || matches!(detail, Some(None));

        let (names, occupancy) = (self.names(function), self.occupancy(function));
        let sentences = self.advice(function);
        let pool = &mut *self.pool;
        let sites = sites_data(function.machine.as_ref().map_or(&[], |view| &view.spills), sources, pool);
        let verdict = verdict_data(analyzed, function, pool);
        FunctionRow(
            names,
            pool.add(&distinction),
            pool.add(&analyzed.gpu_of(function)),
            pool.add(&self.columns.cells(analyzed, function)),
            pool.add(&verdict),
            pool.add_each(sentences),
            pool.add(&entry),
            pool.add(&occupancy),
            pool.add(&shared_data(function)),
            pool.add(&sites),
            pool.add(&Gaps::of(analyzed, function, lacks_room)),
            registers.flatten(),
            detail.flatten(),
        )
    }

    fn names(&mut self, function: &'a FunctionFigures) -> Pooled {
        let (symbol, label) = (function.name.as_str(), function.label_suffix());
        *self.names.entry((symbol, label, function.is_rewritten())).or_insert_with(|| {
            let short = marked_name(function, self.listing.names);
            self.pool.add(&NamesData { symbol, label, short, signature: full_name(symbol) + label })
        })
    }

    fn occupancy(&mut self, function: &'a FunctionFigures) -> Option<OccupancyData> {
        let residency = function.residency().filter(|residency| !residency.curve.is_empty())?;
        Some(OccupancyData {
            unit: occupancy_unit(self.analyzed.target),
            registers: residency.registers,
            estimated: residency.is_estimate,
            curve: *self.curves.entry(&residency.curve).or_insert_with(|| self.pool.add(&residency.curve)),
        })
    }

    fn advice(&self, function: &FunctionFigures) -> Vec<String> {
        let is_explained = function.detail().is_some() || function.machine.as_ref().is_some_and(|view| !view.is_brief);
        let mut sentences = Vec::new();
        // The advice on a rewritten kernel starts with its decision anyway.
        let needs_decision = match function.is_rewritten() {
            true => !is_explained,
            false => self.listing.decisions && function.is_kernel(),
        };
        if needs_decision {
            sentences.push(format!("In the build: {}.", decision_text(function)));
        }
        if let Some(overlay) = function.overlay().filter(|overlay| overlay.may_gain()) {
            sentences.extend(overlay_findings(function, overlay));
        }
        if !is_explained || !function.faults().is_empty() {
            sentences.extend(profile_advice(self.analyzed, function));
        } else if function.verdict().is_empty() {
            sentences.extend(advice(self.analyzed, function));
        } else {
            sentences.extend(advice_beyond(self.analyzed, function, function.verdict()));
        }
        sentences
    }

    /// Adds a part with so many steps, and takes its size from the room. The first function gets it whatever the size.
    fn if_it_fits<T: Serialize>(&mut self, rank: usize, steps: usize, make: impl FnOnce() -> T) -> Option<Pooled> {
        if rank > 0 && steps * LEAST_STEP_BYTES > self.room {
            return None;
        }
        let json = compact(&make());
        if rank > 0 && json.len() > self.room {
            return None;
        }
        self.room = self.room.saturating_sub(json.len());
        Some(self.pool.add_json(json))
    }
}

/// Returns what holds for the whole page. Its reader may never have seen what the command printed.
fn notes(analyzed: &Analyzed) -> Vec<String> {
    let mut notes = caveats(analyzed);
    notes.extend(rest(analyzed).into_iter().map(|(share, line)| format!("{} of the time is {line}.", percent(share))));
    // A debug build has a caveat already.
    let mut warnings = analyzed.warnings.iter().filter(|warning| warning.message != DEBUG_BUILD);
    notes.extend(warnings.by_ref().take(MOST_WARNINGS).map(|warning| printable(&warning.to_string())));
    if let more @ 1.. = warnings.count() {
        notes.push(format!("The command printed {}.", counted(more as u32, "more warning")));
    }
    notes
}

/// Returns what tells each function from others with its symbol, as binaries have them.
fn distinctions(functions: &[&FunctionFigures]) -> Vec<String> {
    let mut by_symbol: FxHashMap<(&str, &str), Vec<usize>> = FxHashMap::default();
    for (index, function) in functions.iter().enumerate() {
        by_symbol.entry((&function.name, function.label_suffix())).or_default().push(index);
    }

    let place = |&index: &usize| (&functions[index].module.gpu, functions[index].origin());
    let mut texts = vec![String::new(); functions.len()];
    for mut namesakes in by_symbol.into_values() {
        namesakes.sort_by_key(place);
        for on_gpu in namesakes.chunk_by(|one, other| place(one).0 == place(other).0) {
            for copies in on_gpu.chunk_by(|one, other| place(one) == place(other)) {
                for (number, index) in (1..).zip(copies) {
                    let ((gpu, origin), text) = (place(index), &mut texts[*index]);
                    if on_gpu.len() < namesakes.len() {
                        *text += &format!(" on {}", gpu.as_deref().unwrap_or("no GPU"));
                    }
                    if copies.len() < on_gpu.len() {
                        *text += &format!(" in {}", printable(origin));
                    }
                    if copies.len() > 1 {
                        *text += &format!(", copy {number}");
                    }
                }
            }
        }
    }
    texts
}
