//! A baseline is a saved JSON report. This file finds the figures that have got worse since it was saved.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::analyze::{Analyzed, FunctionFigures, TritonSpecialization, alike};
use super::breaches::Breach;
use super::budget::Figure;
use crate::symbols::terse_name;
use crate::{Error, text};

/// This is the newest version of the report that can be read.
const SCHEMA: u32 = 1;

/// A figure of one function that is worse than in the baseline.
pub(crate) struct Regression {
    /// The function's index among the analysed ones.
    pub function: usize,
    pub key: &'static str,
    pub before: u64,
    pub found: u64,
}

pub(crate) struct Comparison {
    pub regressions: Vec<Regression>,
    /// So many functions are not in the baseline, and only budgets can judge them.
    pub new_functions: usize,
}

pub(crate) struct Baseline {
    name: String,
    functions: Vec<Saved>,
}

#[derive(Deserialize)]
struct Report {
    schema: u32,
    gpu: Option<String>,
    functions: Vec<Saved>,
}

/// These are the keys of a function that are compared.
#[derive(Deserialize)]
struct Saved {
    name: String,
    /// Older reports name the GPU only once, for all functions.
    gpu: Option<String>,
    input: Option<String>,
    triton: Option<TritonSpecialization>,
    #[serde(rename = "kernel")]
    _kernel: bool,
    peak: Option<SavedPeak>,
    static_shared: Option<u64>,
    dynamic_shared: Option<u64>,
    ptxas: Option<SavedPtxas>,
    resources: Option<SavedAllocation>,
    occupancy: Option<SavedOccupancy>,
}

#[derive(Deserialize)]
struct SavedPeak {
    with_callees: u64,
}

#[derive(Deserialize)]
struct SavedPtxas {
    registers: u64,
    stack_frame: u64,
    spill_stores: Option<u64>,
    spill_loads: Option<u64>,
}

#[derive(Deserialize)]
struct SavedAllocation {
    vgprs: Option<u64>,
    scratch: Option<u64>,
    vgpr_spills: Option<u64>,
}

#[derive(Deserialize)]
struct SavedOccupancy {
    #[serde(alias = "waves_per_simd")]
    blocks_per_sm: u64,
    #[serde(default)]
    estimated: bool,
}

impl Saved {
    fn figure(&self, figure: Figure) -> Option<u64> {
        let (ptxas, allocation) = (self.ptxas.as_ref(), self.resources.as_ref());
        match figure {
            Figure::Peak => Some(self.peak.as_ref()?.with_callees),
            Figure::Registers => ptxas.map(|ptxas| ptxas.registers).or_else(|| allocation?.vgprs),
            Figure::Spills => match ptxas {
                Some(ptxas) => Some(ptxas.spill_stores?.saturating_add(ptxas.spill_loads?)),
                None => Some(allocation?.vgpr_spills?.saturating_mul(4)),
            },
            Figure::Stack => ptxas.map(|ptxas| ptxas.stack_frame).or_else(|| allocation?.scratch),
            Figure::Shared => Some(self.static_shared?.saturating_add(self.dynamic_shared.unwrap_or(0))),
            Figure::Blocks => self.occupancy.as_ref().filter(|saved| !saved.estimated).map(|saved| saved.blocks_per_sm),
        }
    }
}

/// Returns a figure as a report would save it.
fn current(function: &FunctionFigures, figure: Figure) -> Option<u64> {
    match figure {
        Figure::Peak => function.has_virtual_figures().then_some(function.depth.units.into()),
        Figure::Registers => {
            function.ptxas.map(|ptxas| ptxas.registers).or_else(|| function.allocation?.vgprs).map(u64::from)
        }
        Figure::Spills => function.spill_bytes().map(u64::from),
        Figure::Stack => function.stack_bytes().map(u64::from),
        Figure::Shared => Some(function.static_shared?.saturating_add(function.dynamic_shared.unwrap_or(0).into())),
        Figure::Blocks => function.residency.as_ref().filter(|now| !now.is_estimate).map(|now| now.resident.into()),
    }
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        let report: Report = serde_json::from_slice(&text::normalized(&bytes)).map_err(|error| {
            Error::input(format!("{name} is not a report of `regroom analyze --format json`: {error}"))
        })?;
        if report.schema > SCHEMA {
            return Err(Error::input(format!("{name} has version {} of the report; update regroom", report.schema)));
        }
        let mut functions = report.functions;
        for function in &mut functions {
            function.gpu = function.gpu.take().or_else(|| report.gpu.clone());
        }
        Ok(Self { name, functions })
    }

    /// Finds what got worse, and marks the `breaches` that were there already and are no worse now.
    pub fn compare(&self, analyzed: &Analyzed, breaches: &mut [Breach]) -> Result<Comparison, Error> {
        let partners = self.partners(analyzed);
        if !partners.is_empty() && partners.iter().all(Vec::is_empty) {
            return Err(Error::input(format!(
                "{} has none of the functions of {} for the same GPU, so nothing can be compared",
                self.name, analyzed.input
            )));
        }

        let mut regressions = Vec::new();
        for index in analyzed.ranking() {
            self.compare_function(index, &analyzed.functions[index], &partners[index], &mut regressions)?;
        }
        for breach in breaches {
            let before = worst(&partners[breach.index], breach.budget.figure);
            breach.is_in_baseline = before.is_some_and(|before| !breach.budget.figure.is_worse(breach.found, before));
        }
        Ok(Comparison { regressions, new_functions: partners.iter().filter(|saved| saved.is_empty()).count() })
    }

    fn compare_function(
        &self,
        index: usize,
        function: &FunctionFigures,
        saved: &[&Saved],
        regressions: &mut Vec<Regression>,
    ) -> Result<(), Error> {
        let had_registers = worst(saved, Figure::Registers).is_some();
        for figure in Figure::ALL {
            // The virtual peak matters only for want of the physical figures.
            if figure == Figure::Peak && (had_registers || !function.kernel) {
                continue;
            }
            let Some(before) = worst(saved, figure) else { continue };
            let Some(found) = current(function, figure) else {
                return Err(Error::input(format!(
                    "{} has `{}` for `{}`, and this run does not; give it the same tools and options",
                    self.name,
                    figure.key(),
                    function.name
                )));
            };
            if figure.is_worse(found, before) {
                regressions.push(Regression { function: index, key: figure.key(), before, found });
            }
        }
        Ok(())
    }

    /// Returns, for each function, the saved ones that it may be. A library can have one name in several modules.
    fn partners<'a>(&'a self, analyzed: &Analyzed) -> Vec<Vec<&'a Saved>> {
        let mut by_symbol: FxHashMap<_, Vec<&Saved>> = FxHashMap::default();
        for saved in &self.functions {
            by_symbol.entry((saved.gpu.as_deref(), saved.name.as_str())).or_default().push(saved);
        }
        let mut by_terse_name = None;

        let mut partners = Vec::new();
        for function in &analyzed.functions {
            let gpu = analyzed.gpu_of(function);
            let mut found = by_symbol.get(&(gpu, function.name.as_str())).cloned().unwrap_or_default();
            // A new parameter changes a C++ symbol, and so does every build of one in an anonymous namespace.
            if found.is_empty()
                && let Some(terse) = terse_name(&function.name)
            {
                let by_terse_name = by_terse_name.get_or_insert_with(|| self.renamed(analyzed));
                found = by_terse_name.get(&(gpu.map(String::from), terse)).cloned().unwrap_or_default();
            }
            let is_from_same_file = |saved: &&Saved| saved.input.as_deref() == Some(&function.module.input);
            if found.iter().any(is_from_same_file) {
                found.retain(is_from_same_file);
            }
            partners.push(found);
        }
        pair_specializations(analyzed, &by_symbol, &mut partners);
        partners
    }

    /// Returns the saved functions whose symbol is gone, by their GPU and their name without parameters.
    fn renamed(&self, analyzed: &Analyzed) -> FxHashMap<(Option<String>, String), Vec<&Saved>> {
        let symbols: rustc_hash::FxHashSet<&str> = analyzed.functions.iter().map(|function| &*function.name).collect();
        let mut renamed: FxHashMap<_, Vec<&Saved>> = FxHashMap::default();
        for saved in &self.functions {
            if !symbols.contains(&*saved.name)
                && let Some(terse) = terse_name(&saved.name)
            {
                renamed.entry((saved.gpu.clone(), terse)).or_default().push(saved);
            }
        }
        renamed
    }
}

/// Gives each of Triton's kernels, in place of all its namesakes, those that are the same specialisation.
fn pair_specializations<'a>(
    analyzed: &Analyzed,
    by_symbol: &FxHashMap<(Option<&str>, &str), Vec<&'a Saved>>,
    partners: &mut [Vec<&'a Saved>],
) {
    let mut by_kernel: FxHashMap<_, (Vec<usize>, Vec<&TritonSpecialization>)> = FxHashMap::default();
    for (index, function) in analyzed.functions.iter().enumerate() {
        if let Some(specialization) = &function.triton {
            let (indices, all) = by_kernel.entry((analyzed.gpu_of(function), function.name.as_str())).or_default();
            indices.push(index);
            all.push(specialization);
        }
    }

    for (kernel, (indices, new)) in by_kernel {
        let namesakes = by_symbol.get(&kernel).into_iter().flatten();
        let (saved, old): (Vec<&Saved>, Vec<_>) =
            namesakes.filter_map(|&saved| Some((saved, saved.triton.as_ref()?))).unzip();
        // Older reports do not record specialisations.
        if saved.is_empty() {
            continue;
        }
        for &index in &indices {
            partners[index].clear();
        }
        for group in alike(&old, &new) {
            for &position in &group.new {
                partners[indices[position]] = group.old.iter().map(|&old| saved[old]).collect();
            }
        }
    }
}

fn worst(saved: &[&Saved], figure: Figure) -> Option<u64> {
    let values = saved.iter().filter_map(|saved| saved.figure(figure));
    if figure == Figure::Blocks { values.min() } else { values.max() }
}
