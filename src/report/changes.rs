//! Which figures of a function differ between two builds, and whether each difference is for the worse.

use crate::inspect::{FunctionFigures, VirtualFigures};
use crate::judge::Pair;
use crate::target::RegClass;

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
    let knows_virtual = sides().all(|side| side.virtual_figures.is_some());
    let knows_spills = sides().all(|side| side.shipped().is_none_or(|shipped| shipped.knows_spills));
    let has_agprs = sides().any(|side| side.allocation().is_some_and(|allocation| allocation.agprs > Some(0)));
    let virtual_cost = |figure: &str, read: &dyn Fn(&VirtualFigures) -> Option<u32>| {
        cost(pair, figure, |side| read(side.virtual_figures.as_ref().filter(|_| knows_virtual)?))
    };

    let mut changes = vec![
        virtual_cost("peak", &|own| Some(own.peak.units())),
        virtual_cost("peak with callees", &|own| (own.depth.units > own.peak.units()).then_some(own.depth.units)),
        virtual_cost("live SGPRs", &|own| Some(own.highest.count(RegClass::Sgpr))),
        cost(pair, "VGPRs", |side| side.allocation()?.vgprs),
        cost(pair, "AGPRs", |side| side.allocation()?.agprs),
        cost(pair, "VGPRs with AGPRs", |side| side.physical_registers().filter(|_| has_agprs)),
        cost(pair, "SGPRs", |side| side.allocation()?.sgprs),
        cost(pair, "VGPR spills", |side| side.allocation()?.vgpr_spills),
        cost(pair, "SGPR spills", |side| side.allocation()?.sgpr_spills),
        cost(pair, "scratch bytes", |side| side.allocation()?.scratch),
        occupancy(pair, "waves per SIMD", Counted::Waves),
        cost(pair, "physical registers", |side| Some(side.ptxas()?.registers)),
        cost(pair, "live physical registers", |side| {
            let registers = pair.peak.as_ref().and(side.machine.as_ref())?.registers.as_ref()?;
            Some(registers.steps[registers.peak].live)
        }),
        cost(pair, "spill bytes", |side| side.spill_bytes().filter(|_| knows_spills && side.ptxas().is_some())),
        cost(pair, "stack bytes", |side| Some(side.ptxas()?.stack_frame)),
        occupancy(pair, "blocks per SM", Counted::Blocks),
        occupancy(pair, "blocks per SM (estimated)", Counted::EstimatedBlocks),
        cost(pair, "shared bytes", FunctionFigures::static_shared),
        cost(pair, "dynamic shared bytes", FunctionFigures::dynamic_shared),
    ];
    for class in RegClass::ALL {
        let emitted = |own: &VirtualFigures| Some(own.counts.emitted.get(&class).copied().unwrap_or(0));
        changes.push(virtual_cost(&format!("virtual {}", class.name()), &emitted));
    }
    changes.retain(|change| change.old.unwrap_or(0) != change.new.unwrap_or(0));
    changes
}

/// Reads from both builds something that a function takes, of which less is better.
fn cost<T: Into<u64>>(pair: &Pair<'_>, figure: &str, read: impl Fn(&FunctionFigures) -> Option<T>) -> FigureChange {
    let [old, new] = [pair.old, pair.new].map(|side| side.and_then(&read).map(T::into));
    FigureChange { figure: figure.to_owned(), old, new, higher_is_better: false }
}

/// An estimate is a figure of its own, so that it is never compared with a measurement.
#[derive(PartialEq)]
enum Counted {
    Waves,
    Blocks,
    EstimatedBlocks,
}

fn occupancy(pair: &Pair<'_>, figure: &str, wanted: Counted) -> FigureChange {
    let resident = |side: &FunctionFigures| {
        let residency = side.residency()?;
        let counted = match side.allocation() {
            Some(_) => Counted::Waves,
            None if residency.is_estimate => Counted::EstimatedBlocks,
            None => Counted::Blocks,
        };
        (counted == wanted).then_some(residency.resident)
    };
    FigureChange { higher_is_better: true, ..cost(pair, figure, resident) }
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
