//! What the library reports of functions and of demotion, as plain values.

use crate::inspect::FunctionFigures;
use crate::rewrite::{Figures, Outcome};
use crate::toolchain::Resources;

/// What `regroom analyze` finds of one function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Function {
    /// Its symbol.
    pub name: String,
    /// Whether the host launches it.
    pub is_kernel: bool,
    /// The virtual registers that its PTX names, of all classes.
    pub virtual_registers: u32,
    /// The most 32-bit units that are live at once.
    pub peak: u32,
    /// A kernel's static shared memory in bytes, its callees' included.
    pub static_shared: Option<u64>,
    /// What ptxas makes of a kernel, if there is a ptxas.
    pub ptxas: Option<Ptxas>,
    /// A kernel has this if its block is known.
    pub occupancy: Option<Occupancy>,
}

/// What ptxas reports of one build of a kernel. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ptxas {
    /// The physical registers of a thread.
    pub registers: u32,
    /// The static shared memory of a block.
    pub static_shared: u64,
    /// The local memory of a thread.
    pub stack: u32,
    /// What its spill stores write, each counted once.
    pub spill_stores: u32,
    /// What its spill loads read, each counted once.
    pub spill_loads: u32,
}

/// How much of a kernel an SM holds at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The physical registers that it is worked out for.
    pub registers: u32,
    /// Whether those are an estimate, because there is no ptxas.
    pub is_estimate: bool,
    /// The blocks per SM. On AMDGPU, it is the waves per SIMD.
    pub blocks_per_sm: u32,
    /// What stands in the way of more, such as `registers`.
    pub limited_by: &'static str,
    /// The blocks of the next step, and the most of that resource with which they fit.
    pub next_step: Option<(u32, u32)>,
}

/// What a goal has done to one kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Demotion {
    /// The kernel's symbol.
    pub kernel: String,
    /// The build that has won, as the command names it. There is none if the kernel is left alone.
    pub build: Option<String>,
    /// The untouched kernel, if there is a ptxas.
    pub before: Option<Ptxas>,
    /// The kernel as it is emitted, if there is a ptxas.
    pub after: Option<Ptxas>,
    /// The blocks per SM of `before`.
    pub blocks_before: Option<u32>,
    /// The blocks per SM of `after`.
    pub blocks_after: Option<u32>,
    /// The bytes of shared memory that regroom's own values take in each block.
    pub slab_bytes: u64,
    /// What the user should know, such as why the kernel is left alone, or what the host must now do.
    pub notes: Vec<String>,
}

impl Function {
    pub(crate) fn of(function: &FunctionFigures) -> Self {
        let own = function.virtual_figures.as_ref();
        let occupancy = function.residency().map(|residency| Occupancy {
            registers: residency.registers,
            is_estimate: residency.is_estimate,
            blocks_per_sm: residency.resident,
            limited_by: residency.limiter,
            next_step: residency.next_step.map(|step| (step.resident, step.most)),
        });
        Self {
            name: function.name.clone(),
            is_kernel: function.is_kernel(),
            virtual_registers: own.map_or(0, |own| own.counts.emitted.values().sum()),
            peak: own.map_or(0, |own| own.peak.units()),
            static_shared: function.static_shared(),
            ptxas: function.ptxas().map(Ptxas::of),
            occupancy,
        }
    }
}

impl Ptxas {
    fn of(resources: Resources) -> Self {
        let Resources { registers, static_shared, stack_frame, spill_stores, spill_loads, .. } = resources;
        Self { registers, static_shared, stack: stack_frame, spill_stores, spill_loads }
    }
}

impl Demotion {
    pub(crate) fn of(outcome: &Outcome) -> Self {
        let ptxas = |figures: &Figures| Ptxas::of(figures.measured.resources);
        let (before, after) = (outcome.untouched.as_ref(), outcome.final_figures());
        Self {
            kernel: outcome.kernel.clone(),
            build: outcome.chosen().map(|chosen| chosen.candidate.to_string()),
            before: before.map(ptxas),
            after: after.map(ptxas),
            blocks_before: before.and_then(|figures| figures.blocks),
            blocks_after: after.and_then(|figures| figures.blocks),
            slab_bytes: outcome.chosen().map_or(0, |chosen| chosen.slab_bytes),
            notes: outcome.notes.clone(),
        }
    }
}
