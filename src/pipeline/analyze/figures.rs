//! This file holds what `regroom analyze` finds.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::sources::Sources;
use super::specialization::TritonSpecialization;
use crate::analysis::{Counts, Depth, Pressure};
use crate::explain::{Explanation, Listing, MachineView};
use crate::pipeline::demotion::Outcome;
use crate::pipeline::input::Input;
use crate::pipeline::overlay::Overlay;
use crate::sass::Image;
use crate::search::Goal;
use crate::shared::Placed;
use crate::target::amdgpu::Allocation;
use crate::target::{BlockSize, LaunchBounds, RegClass, Target};
use crate::toolchain::Resources;

pub(crate) struct Analyzed {
    pub input: String,
    pub target: Target,
    /// It is `None` if no GPU is named, or if the functions are for several.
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
    pub(in crate::pipeline) fn of_machine_code(input: &str, functions: Vec<FunctionFigures>) -> Self {
        let gpu = functions.first().and_then(|function| function.module.gpu.clone());
        let is_for_one_gpu = functions.iter().all(|function| function.module.gpu == gpu);
        Self {
            input: input.to_owned(),
            target: Target::Nvptx,
            gpu: if is_for_one_gpu { gpu } else { None },
            stop: None,
            is_final: true,
            is_debug_build: false,
            is_selection: false,
            functions,
            sources: Sources::default(),
            savings: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Adds the result for another input with the same target.
    pub(in crate::pipeline) fn append(&mut self, other: Self) {
        self.input = format!("{}, {}", self.input, other.input);
        if self.gpu != other.gpu {
            self.gpu = None;
        }
        self.stop = self.stop.take().or(other.stop);
        self.is_final &= other.is_final;
        self.is_debug_build |= other.is_debug_build;
        self.functions.extend(other.functions);
        self.sources.extend(other.sources);
        self.savings.extend(other.savings);
        self.warnings.extend(other.warnings);
    }

    pub fn gpu_of<'a>(&'a self, function: &'a FunctionFigures) -> Option<&'a str> {
        function.module.gpu.as_deref().or(self.gpu.as_deref())
    }

    pub fn has_several_gpus(&self) -> bool {
        self.functions.windows(2).any(|pair| pair[0].module.gpu != pair[1].module.gpu)
    }

    /// Returns whether the functions come from more than one file, or member of a file.
    pub fn has_several_inputs(&self) -> bool {
        self.functions.windows(2).any(|pair| pair[0].module.input != pair[1].module.input)
    }

    /// Returns indices into `functions`. The kernels come first, and among them the worst.
    pub fn ranking(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.functions.len()).collect();
        let badness = |function: &FunctionFigures| {
            // Only the worst of a binary get their virtual figures, which must not then change who the worst are.
            let peak = if function.shipped.is_some() { 0 } else { function.depth.units };
            (function.kernel, function.spill_bytes().unwrap_or(0), function.physical_registers(), peak)
        };
        order.sort_by_cached_key(|&index| Reverse(badness(&self.functions[index])));
        order
    }

    pub fn ranked(&self) -> impl Iterator<Item = &FunctionFigures> {
        self.ranking().into_iter().map(|index| &self.functions[index])
    }
}

#[derive(Default)]
pub(crate) struct FunctionFigures {
    /// The function's index in the module.
    pub(in crate::pipeline) index: usize,
    pub module: Arc<Module>,
    /// What the function can be built again from.
    pub source: Option<Arc<Source>>,
    /// A function that was read from a binary has this, and has its figures in `ptxas`.
    pub shipped: Option<Shipped>,
    /// A kernel from Triton's cache has this.
    pub triton: Option<Box<TritonSpecialization>>,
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
    pub overlay: Option<Overlay>,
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
    pub machine: Option<MachineView>,
    pub trial: Option<Trial>,
    pub passes: Option<Vec<AfterPass>>,
}

impl FunctionFigures {
    /// Returns the registers that ptxas or llc has allocated, and never an estimate.
    pub fn physical_registers(&self) -> Option<u32> {
        self.ptxas.map(|ptxas| ptxas.registers).or(self.vector_registers)
    }

    /// Returns ptxas's spill stores and loads together, or on AMDGPU the bytes of the VGPRs that llc spills.
    pub fn spill_bytes(&self) -> Option<u32> {
        if self.shipped.is_some_and(|shipped| !shipped.knows_spills) {
            return None;
        }
        match self.ptxas {
            Some(ptxas) => Some(ptxas.spill_stores + ptxas.spill_loads),
            None => Some(4 * self.allocation?.vgpr_spills?),
        }
    }

    pub fn stack_bytes(&self) -> Option<u32> {
        self.ptxas.map(|ptxas| ptxas.stack_frame).or_else(|| self.allocation?.scratch)
    }

    /// Returns whether the stack may grow beyond [`Self::stack_bytes`] as the function runs.
    pub fn is_stack_unbounded(&self) -> bool {
        self.shipped.is_some_and(|shipped| shipped.is_stack_unbounded)
            || self.allocation.is_some_and(|allocation| allocation.has_dynamic_stack == Some(true))
    }

    /// Returns whether the counts and the peaks are known. Machine code alone does not tell them.
    pub fn has_virtual_figures(&self) -> bool {
        self.shipped.is_none_or(|shipped| shipped.has_virtual_figures)
    }

    /// Completes a function from a binary with what its PTX shows.
    pub(in crate::pipeline) fn take_virtual_figures(&mut self, of_ptx: &mut Self) {
        self.counts = std::mem::take(&mut of_ptx.counts);
        self.peak = of_ptx.peak;
        self.highest = of_ptx.highest;
        self.depth = of_ptx.depth;
        self.deepest_callee = of_ptx.deepest_callee.take();
        self.arrays = std::mem::take(&mut of_ptx.arrays);
        self.detail = of_ptx.detail.take();
        self.omits_dynamic_shared &= of_ptx.omits_dynamic_shared;
        if let Some(shipped) = &mut self.shipped {
            shipped.has_virtual_figures = true;
        }
    }
}

/// The module that an NVPTX function is in. A binary has one for each of its cubins.
#[derive(Default)]
pub(crate) struct Module {
    /// The file, with the member if it is an archive.
    pub input: String,
    pub gpu: Option<String>,
    /// Its source files may be here.
    pub(in crate::pipeline) folder: Option<PathBuf>,
    pub(in crate::pipeline) cubin: Option<Image>,
}

/// The code that a function's machine code was made from. `flags` are those that ptxas was given.
pub(crate) enum Source {
    Given(Input),
    Embedded { ptx: Image, flags: String },
    Beside { path: PathBuf, flags: String },
}

/// What is particular to a function from a binary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shipped {
    /// The cubin counts this much of the driver's shared memory as the kernel's. `static_shared` leaves it out.
    pub reserved_shared: u64,
    /// Before CUDA 12.6, ptxas did not mark which accesses to local memory are spills.
    pub knows_spills: bool,
    pub is_stack_unbounded: bool,
    /// The linker may still add registers, stack and shared memory.
    pub is_relocatable: bool,
    pub has_virtual_figures: bool,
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

/// A goal that was tried on one kernel.
pub(crate) struct Trial {
    pub goal: Goal,
    pub result: TrialResult,
}

pub(crate) enum TrialResult {
    Built(Box<Outcome>),
    /// The reason why the goal cannot be met.
    Refused(String),
}
