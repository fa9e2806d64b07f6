//! A baseline is a saved JSON report. This file finds the figures that have got worse since it was saved.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

use super::breaches::Breach;
use super::pairing::{Identity, groups};
use crate::diagnostic::Named;
use crate::front::TritonSpecialization;
use crate::inspect::{Analyzed, FunctionFigures, Physical};
use crate::request::Figure;
use crate::target::Processor;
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

#[derive(Default)]
pub(crate) struct Comparison {
    pub regressions: Vec<Regression>,
    /// So many functions are not in the baseline, and only budgets can judge them.
    pub new_functions: usize,
    /// The kernels at these indices had their faults in the baseline already.
    pub known_faults: BTreeSet<usize>,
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
    threads: Option<u32>,
    wave_size: Option<u32>,
    ptxas: Option<SavedPtxas>,
    resources: Option<SavedAllocation>,
    occupancy: Option<SavedOccupancy>,
    #[serde(default)]
    verdict: Vec<SavedPoint>,
}

#[derive(Deserialize)]
struct SavedPoint {
    cause: Option<String>,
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
    vgprs: Option<u32>,
    agprs: Option<u32>,
    sgprs: Option<u64>,
    scratch: Option<u64>,
    vgpr_spills: Option<u64>,
    sgpr_spills: Option<u64>,
}

#[derive(Deserialize)]
struct SavedOccupancy {
    registers: Option<u32>,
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
            Figure::Registers => ptxas.map(|ptxas| ptxas.registers).or_else(|| self.vector_registers().map(u64::from)),
            Figure::Spills => match ptxas {
                Some(ptxas) => Some(ptxas.spill_stores?.saturating_add(ptxas.spill_loads?)),
                None => Some(allocation?.vgpr_spills?.saturating_mul(4)),
            },
            Figure::Stack => ptxas.map(|ptxas| ptxas.stack_frame).or_else(|| allocation?.scratch),
            Figure::Shared => Some(self.static_shared?.saturating_add(self.dynamic_shared.unwrap_or(0))),
            Figure::Blocks => self.occupancy.as_ref().filter(|saved| !saved.estimated).map(|saved| saved.blocks_per_sm),
            Figure::Sgprs => allocation?.sgprs,
            Figure::SgprSpills => allocation?.sgpr_spills,
        }
    }

    /// Returns what an AMD function's VGPRs and AGPRs take together.
    fn vector_registers(&self) -> Option<u32> {
        let allocation = self.resources.as_ref()?;
        // The occupancy is for the function's own GPU, which an attribute can set apart from the report's.
        if let Some(registers) = self.occupancy.as_ref().and_then(|occupancy| occupancy.registers) {
            return Some(registers);
        }
        let Processor::Amd(gpu) = Processor::of_code(self.gpu.as_deref()?)? else { return None };
        Some(gpu.vector_registers(allocation.vgprs?, allocation.agprs?))
    }

    /// Returns whether LDS limits the `function`'s waves, and all that this limit follows from is as it was.
    fn has_same_lds_limit(&self, function: &FunctionFigures) -> bool {
        let Physical::Allocated { wave_size, .. } = function.physical else { return false };
        function.residency().is_some_and(|now| now.limiter == "lds")
            && self.figure(Figure::Shared) == function.shared_bytes()
            && self.threads == function.block().map(|block| block.threads())
            && self.wave_size == wave_size
    }
}

/// Returns a figure as a report would save it.
fn current(function: &FunctionFigures, figure: Figure) -> Option<u64> {
    match figure {
        Figure::Peak => function.depth_units().map(u64::from),
        Figure::Registers => function.physical_registers().map(u64::from),
        Figure::Spills => function.spill_bytes().map(u64::from),
        Figure::Stack => function.stack_bytes().map(u64::from),
        Figure::Shared => function.shared_bytes(),
        Figure::Blocks => function.residency().filter(|now| !now.is_estimate).map(|now| now.resident.into()),
        Figure::Sgprs => function.allocation()?.sgprs.map(u64::from),
        Figure::SgprSpills => function.allocation()?.sgpr_spills.map(u64::from),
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

        let (mut regressions, mut known_faults) = (Vec::new(), BTreeSet::new());
        for index in analyzed.ranking() {
            let (function, saved) = (&analyzed.functions[index], &partners[index]);
            self.compare_function(index, function, saved, &mut regressions)?;
            let causes = || saved.iter().flat_map(|saved| &saved.verdict).filter_map(|point| point.cause.as_deref());
            if function.faults().iter().all(|fault| causes().any(|cause| cause == fault.kind())) {
                known_faults.extend(function.faults().first().map(|_| index));
            }
        }
        for breach in breaches {
            let had_no_blocks = breach.budget.figure == Figure::Blocks && known_faults.contains(&breach.index);
            let before = worst(&partners[breach.index], &analyzed.functions[breach.index], breach.budget.figure);
            let before = before.or(had_no_blocks.then_some(0));
            breach.is_in_baseline = before.is_some_and(|before| !breach.budget.figure.is_worse(breach.found, before));
        }
        let new_functions = partners.iter().filter(|saved| saved.is_empty()).count();
        Ok(Comparison { regressions, new_functions, known_faults })
    }

    fn compare_function(
        &self,
        index: usize,
        function: &FunctionFigures,
        saved: &[&Saved],
        regressions: &mut Vec<Regression>,
    ) -> Result<(), Error> {
        let had_registers = worst(saved, function, Figure::Registers).is_some();
        for figure in Figure::ALL {
            // The virtual peak matters only for want of the physical figures.
            if figure == Figure::Peak && (had_registers || !function.is_kernel()) {
                continue;
            }
            let Some(before) = worst(saved, function, figure) else { continue };
            let Some(found) = current(function, figure) else {
                if !function.faults().is_empty() {
                    continue;
                }
                return Err(Error::input(format!(
                    "{} has `{}` for {}, and this run does not; give it the same tools and options",
                    self.name,
                    figure.key(),
                    Named(&function.name)
                )));
            };
            if figure.is_worse(found, before) {
                regressions.push(Regression { function: index, key: figure.key(), before, found });
            }
        }
        Ok(())
    }

    /// Returns, for each function, the saved ones that it may be.
    fn partners<'a>(&'a self, analyzed: &'a Analyzed) -> Vec<Vec<&'a Saved>> {
        let of_saved = |saved: &'a Saved| Identity {
            gpu: saved.gpu.as_deref(),
            symbol: &saved.name,
            place: saved.input.as_deref(),
            triton: saved.triton.as_ref(),
        };
        let of_current = |function: &'a FunctionFigures| Identity {
            gpu: analyzed.gpu_of(function),
            symbol: &function.name,
            place: Some(function.module.input.as_str()),
            triton: function.triton(),
        };
        let old: Vec<_> = self.functions.iter().map(of_saved).collect();
        let new: Vec<_> = analyzed.functions.iter().map(of_current).collect();

        let mut partners = vec![Vec::new(); new.len()];
        for (_, group) in groups(&old, &new) {
            for index in group.new {
                if partners[index].is_empty() {
                    partners[index] = group.old.iter().map(|&saved| &self.functions[saved]).collect();
                }
            }
        }
        partners
    }
}

/// Returns the worst that a figure of the `function` is in the `saved` ones.
fn worst(saved: &[&Saved], function: &FunctionFigures, figure: Figure) -> Option<u64> {
    let value = |saved: &&Saved| {
        let value = saved.figure(figure)?;
        // Earlier releases did not round LDS up to its granule, and so may have saved waves that the kernel never had.
        let may_be_too_high = figure == Figure::Blocks && saved.has_same_lds_limit(function);
        Some(if may_be_too_high { value.min(current(function, figure)?) } else { value })
    };
    let values = saved.iter().filter_map(value);
    if figure == Figure::Blocks { values.min() } else { values.max() }
}
