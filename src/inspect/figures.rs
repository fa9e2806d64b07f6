//! What `regroom analyze` finds of one function.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::point::{Fault, Point};
use crate::analysis::{Counts, Depth, Pressure};
use crate::binary::Image;
use crate::explain::{Explanation, Listing, MachineView};
use crate::front::TritonSpecialization;
use crate::ir::Location;
use crate::profile::ProfiledKernel;
use crate::request::{Input, KernelRequest, StatedBy};
use crate::rewrite::{Asked, KernelRecord, Outcome, Overlay};
use crate::search::Goal;
use crate::shared::Placed;
use crate::target::amdgpu::{Allocation, ComputeUnit, Usage};
use crate::target::nvptx::occupancy::Claims;
use crate::target::{BlockSize, LaunchBounds, RegClass};
use crate::toolchain::Resources;

pub(crate) struct FunctionFigures {
    /// The function's index in the module.
    pub(super) index: usize,
    pub name: String,
    pub module: Arc<Container>,
    /// What the function can be built again from.
    pub source: Option<Arc<MadeFrom>>,
    /// Machine code alone does not tell these.
    pub virtual_figures: Option<Box<VirtualFigures>>,
    pub physical: Physical,
    /// A device function has none.
    pub kernel: Option<KernelFigures>,
    pub machine: Option<MachineView>,
}

/// What a function's MIR or PTX shows.
pub(crate) struct VirtualFigures {
    pub counts: Counts,
    /// The pressure at the first point with the most units.
    pub peak: Pressure,
    /// The pressure of each class at its own peak.
    pub highest: Pressure,
    pub depth: Depth,
    pub deepest_callee: Option<String>,
    /// Whether it has a variable in local memory, or makes a call and so may have one beneath it.
    pub may_have_arrays: bool,
    pub detail: Option<Detail>,
    pub passes: Option<Vec<AfterPass>>,
}

/// What is known of a function's physical registers, and from whom.
pub(crate) enum Physical {
    Unknown,
    /// ptxas gave no figures for the kernel, and this is our guess of its registers.
    Estimated(u32),
    /// We have run ptxas.
    Assembled {
        resources: Resources,
        warnings: Vec<String>,
    },
    /// The function was read from a binary.
    Shipped {
        resources: Resources,
        shipped: Shipped,
    },
    /// llc has allocated it for AMDGPU, now or when the binary was built. The other two need to know the GPU.
    Allocated {
        allocation: Allocation,
        vector_registers: Option<u32>,
        wave_size: Option<u32>,
    },
}

/// What only a kernel has: its launch, and the shared memory and the occupancy that follow.
#[derive(Default)]
pub(crate) struct KernelFigures {
    pub bounds: LaunchBounds,
    pub block: Option<BlockSize>,
    /// The largest block that it is known to be launched with. A bound on its threads tells none.
    pub largest_launch: Option<BlockSize>,
    /// The place of the entry in the settings that states its block, if one does.
    pub block_entry: Option<String>,
    /// The most registers that its bounds or ptxas's flags allow it.
    pub register_cap: Option<u32>,
    /// Why it cannot be built, linked or launched.
    pub faults: Vec<Fault>,
    /// What is wrong with it, the worst first. Without a fault, it has one only if that was wanted.
    pub verdict: Vec<Point>,
    /// The functions of other objects that it is yet to be linked with.
    pub(super) outside_callees: Vec<String>,
    /// Its callees' is included. On AMDGPU only llc can tell it.
    pub static_shared: Option<u64>,
    pub arrays: Vec<Placed>,
    pub overlay: Option<Box<Overlay>>,
    pub dynamic_shared: DynamicShared,
    pub residency: Option<Residency>,
    pub(super) model: Option<OccupancyModel>,
    pub heat: Option<Box<Heat>>,
    pub trial: Option<Trial>,
    pub array_trial: Option<Box<ArrayTrial>>,
    pub triton: Option<Box<TritonSpecialization>>,
    /// It is `None` if the kernel has no goal today, and had none when it was built.
    pub decision: Option<Box<Decision>>,
}

impl KernelFigures {
    /// Returns the figures that follow from a kernel's `bounds` and from what the user has said of its launches.
    pub(super) fn launched(bounds: LaunchBounds, request: &KernelRequest) -> Self {
        let stated = request.stated_block();
        let reconciled = bounds.reconcile(stated);
        let usual = request.usual_block_within(bounds);
        Self {
            bounds,
            block: usual.or(reconciled.unwrap_or(stated)),
            largest_launch: stated.or(usual).or(bounds.required),
            block_entry: if let Some((_, StatedBy::Entry(place))) = &request.block {
                Some(place.clone())
            } else {
                None
            },
            faults: Vec::from_iter(reconciled.err().map(Fault::ForbiddenBlock)),
            ..Self::default()
        }
    }
}

/// What it takes to work a kernel's occupancy out again, for another launch.
#[derive(Clone, Copy)]
pub(super) enum OccupancyModel {
    Nvidia(Claims),
    Amd(ComputeUnit, Usage),
}

/// What a profile shows of a kernel.
pub(crate) struct Heat {
    pub profiled: ProfiledKernel,
    /// Its part of the time of all the profile's kernels, from 0 to 1.
    pub share: f64,
    /// The blocks of its typical grid.
    pub grid_blocks: Option<u64>,
    /// The profiled GPU runs this code, as far as the profile tells.
    pub(super) is_for_profiled_gpu: bool,
    /// The SMs of the GPU, if the kernel's figures are for that GPU.
    pub multiprocessors: Option<u32>,
    pub most_dynamic_shared: Option<u32>,
    /// The same, unless that rests on the static bytes of what may be another build.
    pub(super) surely_dynamic_shared: Option<u32>,
    /// What the user has asked for, with the profile's block as the usual one.
    pub request: KernelRequest,
}

impl Heat {
    /// Returns the threads of the largest launch and those of the `promised` block, if the launch has more.
    pub fn block_over(&self, promised: Option<BlockSize>) -> Option<(u32, u32)> {
        let most = self.profiled.shapes.iter().filter_map(|shape| shape.block).map(BlockSize::threads).max();
        most.zip(promised.map(BlockSize::threads)).filter(|(most, promised)| most > promised)
    }

    /// Does the same for the bytes of dynamic shared memory.
    pub fn dynamic_shared_over(&self, promised: Option<u32>) -> Option<(u32, u32)> {
        let is_over = |&(most, promised): &(u32, u32)| most.saturating_sub(self.profiled.shared_error) > promised;
        self.surely_dynamic_shared.zip(promised).filter(is_over)
    }
}

/// What regroom did to a kernel when it was built, beside what the settings ask for today.
pub(crate) struct Decision {
    pub status: Status,
    pub asked: Option<Asked>,
    /// The place of the entry that asks for it.
    pub entry: Option<String>,
    pub record: Option<KernelRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Rewritten,
    /// regroom found that no change was needed, or that none would pay.
    LeftAlone,
    /// The figures show that the goal is met, whatever regroom did.
    Met,
    /// regroom failed open.
    Failed,
    /// Nothing shows that regroom saw the kernel with this goal.
    Unseen,
}

impl Decision {
    pub fn is_for_other_settings(&self) -> bool {
        self.asked.as_ref().zip(self.record.as_ref()).is_some_and(|(today, record)| *today != record.asked)
    }

    /// Returns whether the kernel is what today's settings would make of it.
    pub fn is_applied(&self) -> bool {
        let has_succeeded = self.record.as_ref().is_some_and(|record| !record.has_failed);
        self.status == Status::Met || (has_succeeded && !self.is_for_other_settings())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum DynamicShared {
    #[default]
    Unused,
    /// The kernel uses it, or may, and nobody has said how much.
    Omitted,
    Bytes(u32),
}

impl DynamicShared {
    pub(super) fn new(stated: Option<u32>, is_used: bool) -> Self {
        stated.map_or(if is_used { Self::Omitted } else { Self::Unused }, Self::Bytes)
    }
}

impl FunctionFigures {
    pub fn is_kernel(&self) -> bool {
        self.kernel.is_some()
    }

    /// Returns the peak with callees.
    pub fn depth_units(&self) -> Option<u32> {
        Some(self.virtual_figures.as_ref()?.depth.units)
    }

    pub fn detail(&self) -> Option<&Detail> {
        self.virtual_figures.as_ref()?.detail.as_ref()
    }

    pub fn block(&self) -> Option<BlockSize> {
        self.kernel.as_ref()?.block
    }

    pub fn bounds(&self) -> LaunchBounds {
        self.kernel.as_ref().map(|kernel| kernel.bounds).unwrap_or_default()
    }

    pub fn static_shared(&self) -> Option<u64> {
        self.kernel.as_ref()?.static_shared
    }

    pub fn dynamic_shared(&self) -> Option<u32> {
        if let DynamicShared::Bytes(bytes) = self.kernel.as_ref()?.dynamic_shared { Some(bytes) } else { None }
    }

    pub fn omits_dynamic_shared(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.dynamic_shared == DynamicShared::Omitted)
    }

    /// Returns the static and the dynamic bytes together.
    pub fn shared_bytes(&self) -> Option<u64> {
        Some(self.static_shared()?.saturating_add(self.dynamic_shared().unwrap_or(0).into()))
    }

    pub fn overlay(&self) -> Option<&Overlay> {
        self.kernel.as_ref()?.overlay.as_deref()
    }

    /// A kernel that cannot run has none.
    pub fn residency(&self) -> Option<&Residency> {
        self.kernel.as_ref().filter(|kernel| kernel.faults.is_empty())?.residency.as_ref()
    }

    pub fn faults(&self) -> &[Fault] {
        self.kernel.as_ref().map_or(&[], |kernel| &kernel.faults)
    }

    pub fn verdict(&self) -> &[Point] {
        self.kernel.as_ref().map_or(&[], |kernel| &kernel.verdict)
    }

    pub fn claims(&self) -> Claims {
        match self.kernel.as_ref().and_then(|kernel| kernel.model) {
            Some(OccupancyModel::Nvidia(claims)) => claims,
            _ => Claims::NONE,
        }
    }

    /// Returns the line at which the function starts.
    pub fn entry(&self) -> Option<&Arc<Location>> {
        let first_listed = || self.detail()?.listing.steps.iter().find_map(|step| step.origin.location.as_ref());
        self.machine.as_ref().and_then(|view| view.entry.as_ref()).or_else(first_listed)
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.kernel.as_ref()?.trial.as_ref()
    }

    pub fn array_trial(&self) -> Option<&ArrayTrial> {
        self.kernel.as_ref()?.array_trial.as_deref()
    }

    pub fn heat(&self) -> Option<&Heat> {
        self.kernel.as_ref()?.heat.as_deref()
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.kernel.as_ref()?.decision.as_deref()
    }

    pub fn is_rewritten(&self) -> bool {
        self.decision().is_some_and(|decision| decision.status == Status::Rewritten)
    }

    /// Returns whether it comes from a binary that has its PTX and no machine code for it.
    pub fn is_ptx_alone(&self) -> bool {
        self.shipped().is_none() && matches!(self.source.as_deref(), Some(MadeFrom::Embedded { .. }))
    }

    pub fn triton(&self) -> Option<&TritonSpecialization> {
        self.kernel.as_ref()?.triton.as_deref()
    }

    /// Returns ptxas's figures, be they from our own run or from a binary.
    pub fn ptxas(&self) -> Option<Resources> {
        match self.physical {
            Physical::Assembled { resources, .. } | Physical::Shipped { resources, .. } => Some(resources),
            _ => None,
        }
    }

    /// Returns whether the input was its machine code, be that NVIDIA's or AMD's.
    pub fn is_from_binary(&self) -> bool {
        self.shipped().is_some() || (self.module.amd_code.is_some() && self.virtual_figures.is_none())
    }

    pub fn shipped(&self) -> Option<Shipped> {
        if let Physical::Shipped { shipped, .. } = self.physical { Some(shipped) } else { None }
    }

    pub fn allocation(&self) -> Option<Allocation> {
        if let Physical::Allocated { allocation, .. } = self.physical { Some(allocation) } else { None }
    }

    pub fn estimated_registers(&self) -> Option<u32> {
        if let Physical::Estimated(registers) = self.physical { Some(registers) } else { None }
    }

    /// Returns the registers that ptxas or llc has allocated, and never an estimate.
    pub fn physical_registers(&self) -> Option<u32> {
        match self.physical {
            Physical::Allocated { vector_registers, .. } => vector_registers,
            _ => Some(self.ptxas()?.registers),
        }
    }

    /// Returns ptxas's spill stores and loads together, or on AMDGPU the bytes of the VGPRs that llc spills.
    pub fn spill_bytes(&self) -> Option<u32> {
        match self.physical {
            Physical::Shipped { shipped, .. } if !shipped.knows_spills => None,
            Physical::Allocated { allocation, .. } => Some(4 * allocation.vgpr_spills?),
            _ => self.ptxas().map(|ptxas| ptxas.spill_bytes()),
        }
    }

    /// Returns whether it is for an AMD GPU, and it or its callees spill registers of either kind.
    pub fn has_amd_spills(&self) -> bool {
        let spills = |allocation: Allocation| allocation.vgpr_spills.max(allocation.sgpr_spills) > Some(0);
        self.allocation().is_some_and(spills) || self.only_callees_spill()
    }

    /// llc counts no spills for an AMD kernel's callees. They show where more is live in those than there are registers.
    pub fn only_callees_spill(&self) -> bool {
        let Some((allocation, own)) = self.allocation().zip(self.virtual_figures.as_ref()) else { return false };
        let registers = allocation.vgprs.zip(allocation.agprs).map(|(vgprs, agprs)| vgprs + agprs);
        let is_short = own.deepest_callee.is_some() && registers.is_some_and(|registers| registers < own.depth.units);
        is_short && allocation.vgpr_spills == Some(0) && allocation.scratch > Some(0)
    }

    pub fn stack_bytes(&self) -> Option<u32> {
        self.ptxas().map(|ptxas| ptxas.stack_frame).or_else(|| self.allocation()?.scratch)
    }

    /// Returns whether the stack may grow beyond [`Self::stack_bytes`] as the function runs.
    pub fn is_stack_unbounded(&self) -> bool {
        match self.physical {
            Physical::Shipped { shipped, .. } => shipped.is_stack_unbounded,
            Physical::Allocated { allocation, .. } => allocation.has_dynamic_stack == Some(true),
            _ => false,
        }
    }

    /// Leaves only the figures that every function has.
    pub fn drop_detail(&mut self) {
        if let Some(own) = &mut self.virtual_figures {
            (own.detail, own.passes) = (None, None);
        }
    }

    /// Completes a function from a binary with what its PTX shows.
    pub fn take_virtual_figures(&mut self, of_ptx: &mut Self) {
        self.virtual_figures = of_ptx.virtual_figures.take();
        if let Some((kernel, of_ptx)) = self.kernel.as_mut().zip(of_ptx.kernel.take()) {
            kernel.arrays = of_ptx.arrays;
            // A cubin records the cap that follows from these two, and not which of them the source has.
            (kernel.bounds.registers, kernel.bounds.fewest_blocks) =
                (of_ptx.bounds.registers, of_ptx.bounds.fewest_blocks);
            if kernel.dynamic_shared == DynamicShared::Omitted {
                kernel.dynamic_shared = of_ptx.dynamic_shared;
            }
        }
    }
}

/// The module that a function is in. A binary has one for each of its cubins and code objects.
#[derive(Default)]
pub(crate) struct Container {
    /// The file, with the member if it is an archive.
    pub input: String,
    pub gpu: Option<String>,
    /// Its source files may be here.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) cubin: Option<Image>,
    /// This is a code object, or assembly.
    pub(crate) amd_code: Option<Image>,
}

/// The code that a function's machine code was made from. `flags` are those that ptxas was given.
pub(crate) enum MadeFrom {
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

/// A goal that was tried on one kernel.
pub(crate) struct Trial {
    pub goal: Goal,
    /// The goal, with the launch that it was tried for.
    pub asked: Asked,
    pub result: TrialResult,
}

/// What came of moving all the arrays of a kernel that can be moved.
pub(crate) struct ArrayTrial {
    pub outcome: Outcome,
    /// `--auto` moves some of them too.
    pub is_taken_by_auto: bool,
}

pub(crate) enum TrialResult {
    Searched(Box<Outcome>),
    /// The reason why the goal cannot be pursued.
    Refused(String),
}

impl TrialResult {
    pub fn outcome(&self) -> Option<&Outcome> {
        if let Self::Searched(outcome) = self { Some(outcome) } else { None }
    }

    /// Returns the outcome if a build has won.
    pub fn built(&self) -> Option<&Outcome> {
        self.outcome().filter(|outcome| outcome.chosen().is_some())
    }

    /// Returns why no build has won, if none has.
    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Searched(outcome) if outcome.chosen().is_some() => None,
            Self::Searched(outcome) => {
                let warnings = outcome.warnings.iter().map(|warning| format!("it {warning}"));
                Some(outcome.notes.iter().cloned().chain(warnings).collect::<Vec<_>>().join("; "))
            }
            Self::Refused(reason) => Some(reason.clone()),
        }
    }
}
