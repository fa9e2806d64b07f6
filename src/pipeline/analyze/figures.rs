//! This file holds what `regroom analyze` finds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::sources::Sources;
use crate::analysis::{Counts, Depth, Pressure};
use crate::explain::{Explanation, Listing};
use crate::shared::Placed;
use crate::target::amdgpu::Allocation;
use crate::target::{BlockSize, LaunchBounds, RegClass, Target};
use crate::toolchain::Resources;

pub(crate) struct Analyzed {
    pub input: String,
    pub target: Target,
    pub gpu: Option<String>,
    /// The pass that llc stopped after. PTX has none.
    pub stop: Option<String>,
    /// No later pass can change the counts.
    pub is_final: bool,
    /// ptxas's figures are those of a build for debugging.
    pub is_debug_build: bool,
    /// The user chose the functions.
    pub is_selection: bool,
    /// The functions are in the order of the module.
    pub functions: Vec<FunctionFigures>,
    pub sources: Sources,
    pub savings: Vec<Saving>,
    pub warnings: Vec<String>,
}

impl Analyzed {
    /// Returns indices into `functions`. The kernels come first, and among them the worst.
    pub fn ranking(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.functions.len()).collect();
        let badness =
            |function: &FunctionFigures| (function.kernel, function.physical_registers(), function.depth.units);
        order.sort_by_key(|&index| Reverse(badness(&self.functions[index])));
        order
    }

    pub fn ranked(&self) -> impl Iterator<Item = &FunctionFigures> {
        self.ranking().into_iter().map(|index| &self.functions[index])
    }
}

#[derive(Default)]
pub(crate) struct FunctionFigures {
    /// The function's index in the module.
    pub(super) index: usize,
    pub name: String,
    pub kernel: bool,
    pub counts: Counts,
    /// The pressure at the first point with the most units.
    pub peak: Pressure,
    /// The pressure of each class at its own peak.
    pub highest: Pressure,
    pub depth: Depth,
    pub deepest_callee: Option<String>,
    pub block: Option<BlockSize>,
    pub bounds: Option<LaunchBounds>,
    /// A kernel's static shared memory, its callees' included.
    pub static_shared: Option<u64>,
    pub arrays: Vec<Placed>,
    pub dynamic_shared: Option<u32>,
    /// The kernel uses dynamic shared memory, and the user did not say how much.
    pub omits_dynamic_shared: bool,
    pub ptxas: Option<Resources>,
    pub ptxas_warnings: Vec<String>,
    /// A kernel has this where ptxas gave no figures.
    pub estimated_registers: Option<u32>,
    pub allocation: Option<Allocation>,
    /// What the allocation takes of the vector file.
    pub vector_registers: Option<u32>,
    pub wave_size: Option<u32>,
    pub residency: Option<Residency>,
    pub detail: Option<Detail>,
    pub passes: Option<Vec<AfterPass>>,
}

impl FunctionFigures {
    /// Returns the registers that ptxas or llc has allocated, and never an estimate.
    pub fn physical_registers(&self) -> Option<u32> {
        self.ptxas.map(|ptxas| ptxas.registers).or(self.vector_registers)
    }
}

/// A kernel's occupancy.
#[derive(Clone, Debug)]
pub(crate) struct Residency {
    /// The physical registers that it is for.
    pub registers: u32,
    pub is_estimate: bool,
    /// The blocks per SM, or the waves per SIMD.
    pub resident: u32,
    pub warps: u32,
    pub limiter: &'static str,
    pub next_step: Option<NextStep>,
    /// What `resident` would be at each number of registers, from 1.
    pub curve: Vec<u32>,
}

/// What less of the limiter alone would give.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NextStep {
    pub resident: u32,
    pub used: u32,
    pub most: u32,
}

/// One function, instruction by instruction.
pub(crate) struct Detail {
    pub listing: Listing,
    pub explanation: Explanation,
}

/// A function's figures just after one machine pass.
#[derive(Clone, Debug)]
pub(crate) struct AfterPass {
    /// The pass, as `--stop-after` takes it.
    pub pass: String,
    /// PTX's virtual registers, by class.
    pub registers: BTreeMap<RegClass, u32>,
    pub highest: Pressure,
}

impl AfterPass {
    pub fn total_registers(&self) -> u32 {
        self.registers.values().sum()
    }
}

/// What `--specialize` saved in one kernel. Each pair has the figure before and the figure after.
#[derive(Clone, Debug)]
pub(crate) struct Saving {
    pub kernel: String,
    /// This is `None` if only a bound on the block is known.
    pub block: Option<BlockSize>,
    pub peak: [u32; 2],
    pub virtual_registers: [u32; 2],
    pub physical_registers: Option<[u32; 2]>,
}
