//! Which figures of a function differ between two builds, and whether each difference is for the worse.

use crate::inspect::FunctionFigures;
use crate::judge::Pair;
use crate::target::RegClass;

/// One figure of a function in one build.
struct Figure {
    name: String,
    value: Option<u64>,
    higher_is_better: bool,
}

impl Figure {
    /// Returns a figure for something that a function takes, of which less is better.
    fn cost(name: impl Into<String>, value: Option<impl Into<u64>>) -> Self {
        Self { name: name.into(), value: value.map(Into::into), higher_is_better: false }
    }

    fn occupancy(name: &str, value: Option<u32>) -> Self {
        Self { higher_is_better: true, ..Self::cost(name, value) }
    }
}

/// A figure that differs between the builds. A side is `None` if that build lacks the figure or the function.
pub(super) struct FigureChange {
    pub figure: String,
    pub old: Option<u64>,
    pub new: Option<u64>,
    higher_is_better: bool,
}

impl FigureChange {
    /// Returns by how much the figure grew, if both builds have it.
    pub fn growth(&self) -> Option<i128> {
        Some(i128::from(self.new?) - i128::from(self.old?))
    }

    pub fn is_worse(&self) -> bool {
        match self.growth() {
            Some(growth) if self.higher_is_better => growth < 0,
            Some(growth) => growth > 0,
            None => false,
        }
    }
}

/// Returns the figures that differ. One that is missing counts as 0.
pub(super) fn changes(pair: &Pair<'_>) -> Vec<FigureChange> {
    // A binary has no virtual figures and an old one no spills, and what is not known has not changed.
    let sides = || pair.old.into_iter().chain(pair.new);
    let known = Known {
        virtual_figures: sides().all(|side| side.virtual_figures.is_some()),
        spills: sides().all(|side| side.shipped().is_none_or(|shipped| shipped.knows_spills)),
    };
    let old_figures = pair.old.map(|old| figures(old, known)).unwrap_or_default();
    let new_figures = pair.new.map(|new| figures(new, known)).unwrap_or_default();
    let either = if old_figures.is_empty() { &new_figures } else { &old_figures };

    let mut changes = Vec::new();
    for (index, figure) in either.iter().enumerate() {
        let old = old_figures.get(index).and_then(|figure| figure.value);
        let new = new_figures.get(index).and_then(|figure| figure.value);
        if old.unwrap_or(0) != new.unwrap_or(0) {
            changes.push(FigureChange {
                figure: figure.name.clone(),
                old,
                new,
                higher_is_better: figure.higher_is_better,
            });
        }
    }
    changes
}

/// What both builds can tell.
#[derive(Clone, Copy)]
struct Known {
    virtual_figures: bool,
    spills: bool,
}

/// Returns the same figures in the same order for every function, so that two builds can be compared by index.
fn figures(function: &FunctionFigures, known: Known) -> Vec<Figure> {
    let allocation = function.allocation().unwrap_or_default();
    let own = function.virtual_figures.as_ref().filter(|_| known.virtual_figures);
    let peak = own.map(|own| own.peak.units());
    let peak_with_callees = own.map(|own| own.depth.units).filter(|&units| Some(units) > peak);

    // An estimate is a figure of its own, so that it is never compared with a measurement.
    let mut waves = None;
    let mut blocks = None;
    let mut estimated_blocks = None;
    match function.residency() {
        Some(residency) if function.allocation().is_some() => waves = Some(residency.resident),
        Some(residency) if residency.is_estimate => estimated_blocks = Some(residency.resident),
        Some(residency) => blocks = Some(residency.resident),
        None => {}
    }

    let mut figures = vec![
        Figure::cost("peak", peak),
        Figure::cost("peak with callees", peak_with_callees),
        Figure::cost("live SGPRs", own.map(|own| own.highest.count(RegClass::Sgpr))),
        Figure::cost("VGPRs", allocation.vgprs),
        Figure::cost("AGPRs", allocation.agprs),
        Figure::cost("SGPRs", allocation.sgprs),
        Figure::cost("scratch bytes", allocation.scratch),
        Figure::occupancy("waves per SIMD", waves),
        Figure::cost("physical registers", function.ptxas().map(|ptxas| ptxas.registers)),
        Figure::cost("spill bytes", function.ptxas().and(function.spill_bytes()).filter(|_| known.spills)),
        Figure::cost("stack bytes", function.ptxas().map(|ptxas| ptxas.stack_frame)),
        Figure::occupancy("blocks per SM", blocks),
        Figure::occupancy("blocks per SM (estimated)", estimated_blocks),
        Figure::cost("shared bytes", function.static_shared()),
        Figure::cost("dynamic shared bytes", function.dynamic_shared()),
    ];
    for class in RegClass::ALL {
        let emitted = own.map(|own| own.counts.emitted.get(&class).copied().unwrap_or(0));
        figures.push(Figure::cost(format!("virtual {}", class.name()), emitted));
    }
    figures
}

/// What became of a function between the builds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Changed,
    Added,
    Removed,
    Unchanged,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Changed, Self::Added, Self::Removed, Self::Unchanged];

    pub fn of(pair: &Pair<'_>) -> Self {
        match (pair.old, pair.new) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ if changes(pair).is_empty() => Self::Unchanged,
            _ => Self::Changed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Unchanged => "unchanged",
        }
    }
}
