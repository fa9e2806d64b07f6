//! This file works out what limits the vector registers of a kernel on an AMD GPU, and the changes that loosen that.
//!
//! llc leaves room on a SIMD for a number of waves: as many as the kernel's largest group puts there, or as many as
//! `amdgpu-waves-per-eu` asks for if that is more. The kernel gets its share of the file, and spills the rest.

use super::amd;
use super::figures::{FunctionFigures, KernelFigures, OccupancyModel};
use super::point::{Action, AmdRestraint, Cure, Holder, Tried};
use crate::lds;
use crate::target::amdgpu::{Allocation, ComputeUnit, Usage};
use crate::target::{BlockSize, MOST_THREADS, NewLimits};

/// An instruction can name so many VGPRs. Only AGPRs take a wave beyond them.
const MOST_VGPRS: u32 = 256;
/// llc may end up to this many registers short of a cap that it spills for.
const SLACK: u32 = 7;

/// A kernel on an AMD GPU whose limits are known.
#[derive(Clone, Copy)]
pub(crate) struct AmdRoom<'a> {
    function: &'a FunctionFigures,
    kernel: &'a KernelFigures,
    allocation: Allocation,
    unit: ComputeUnit,
    usage: Usage,
}

impl<'a> AmdRoom<'a> {
    pub fn of(function: &'a FunctionFigures) -> Option<Self> {
        let kernel = function.kernel.as_ref()?;
        let Some(OccupancyModel::Amd(unit, usage)) = kernel.model else { return None };
        Some(Self { function, kernel, allocation: function.allocation()?, unit, usage })
    }

    fn most_threads(self) -> u32 {
        self.kernel.bounds.maximum.map_or(MOST_THREADS, BlockSize::threads)
    }

    /// Returns the cap that `amdgpu-num-vgpr` sets. llc doubles it where AGPRs share the file.
    fn num_vgpr_cap(self) -> Option<u32> {
        Some(self.kernel.bounds.most_vgprs?.saturating_mul(self.unit.addressable / MOST_VGPRS))
    }

    /// Returns whether the kernel has all the registers that `cap` allows. llc ignores an attribute that it cannot meet.
    fn has_reached(self, cap: u32) -> bool {
        let (registers, agprs) = (self.usage.vector_registers, self.allocation.agprs.unwrap_or(0));
        // llc gives each kind half of a file that they share, and one half may fill up alone.
        let is_split = agprs > 0 && self.unit.addressable > MOST_VGPRS;
        let fuller_half = agprs.max(self.allocation.vgprs.unwrap_or(0));
        registers <= cap && (registers + SLACK >= cap || (is_split && 2 * fuller_half + SLACK >= cap))
    }

    pub(super) fn restraint(self) -> AmdRestraint {
        let (unit, bounds, threads) = (self.unit, self.kernel.bounds, self.most_threads());
        let is_default = threads == MOST_THREADS && bounds.fewest_threads.unwrap_or(1) == 1;
        let by_group = unit.registers_for(unit.waves_for_group(threads));

        let mut holders =
            vec![(if is_default { Holder::DefaultGroupSize } else { Holder::GroupSize(threads) }, by_group)];
        holders.extend(bounds.fewest_waves.map(|waves| (Holder::WavesPerEu(waves), unit.registers_for(waves))));
        holders.extend(self.num_vgpr_cap().map(|cap| (Holder::NumVgpr, cap)));
        holders.retain(|&(_, cap)| cap < unit.addressable && self.has_reached(cap));
        if let Some((holder, cap)) = holders.into_iter().min_by_key(|&(_, cap)| cap) {
            return AmdRestraint { holder, cap };
        }
        if self.allocation.vgprs >= Some(MOST_VGPRS - SLACK) {
            return AmdRestraint { holder: Holder::Hardware, cap: MOST_VGPRS };
        }

        // Machine code records the group size, and neither of the other two attributes.
        let waves = unit.waves_with(self.usage.vector_registers);
        let cap = unit.registers_for(waves);
        if self.function.is_from_binary() && cap < by_group && self.has_reached(cap) {
            return AmdRestraint { holder: Holder::Unrecorded(waves), cap };
        }
        AmdRestraint { holder: Holder::Nothing, cap: by_group }
    }

    /// Returns the changes that may end the kernel's spills, the cheapest first.
    pub fn ways_out(self) -> Vec<Action> {
        let AmdRestraint { holder, cap } = self.restraint();
        let asked_waves = match holder {
            Holder::Hardware | Holder::Nothing => return Vec::new(),
            Holder::Unrecorded(waves) => Some(waves),
            _ => self.kernel.bounds.fewest_waves,
        };
        let launched = self.kernel.largest_launch.map(BlockSize::threads);

        let mut ways = Vec::new();
        for waves in (1..=self.unit.waves_with(cap)).rev() {
            let allowed = self.unit.registers_for(waves);
            let group = self.unit.largest_group(waves);
            let threads = launched.filter(|&launched| launched <= group).unwrap_or(group);
            let limits = NewLimits {
                threads: (group < self.most_threads()).then_some(threads),
                waves: asked_waves.filter(|&asked| self.unit.registers_for(asked) < allowed).map(|_| waves),
                removes_num_vgpr: self.num_vgpr_cap().is_some_and(|cap| cap < allowed),
            };
            if allowed > cap && limits.threads.is_none_or(|threads| threads >= self.smallest_bound()) {
                ways.push((limits, self.cap_under(limits, asked_waves)));
            }
        }
        ways.dedup_by_key(|&mut (_, cap)| cap);

        // Smaller groups than the launch has are advised only if nothing else is left.
        let keeps_launch = |(limits, _): &(NewLimits, u32)| limits.threads.is_none() || limits.threads >= launched;
        if ways.iter().any(keeps_launch) {
            ways.retain(keeps_launch);
        }
        ways.into_iter().map(|(limits, cap)| Action::Limits { limits, cap }).collect()
    }

    /// Returns the fewest threads that a new bound may have.
    fn smallest_bound(self) -> u32 {
        let bounds = self.kernel.bounds;
        // In Triton, a smaller group only gives each thread more to hold.
        if self.function.triton().is_some() {
            return self.most_threads();
        }
        bounds.required.map(BlockSize::threads).or(bounds.fewest_threads).unwrap_or(1)
    }

    fn cap_under(self, limits: NewLimits, asked_waves: Option<u32>) -> u32 {
        let by_group = self.unit.waves_for_group(limits.threads.unwrap_or(self.most_threads()));
        let cap = self.unit.registers_for(by_group.max(limits.waves.or(asked_waves).unwrap_or(1)));
        self.num_vgpr_cap().filter(|_| !limits.removes_num_vgpr).map_or(cap, |by_attribute| by_attribute.min(cap))
    }

    /// Returns the change that lets the kernel be launched with a larger group than it allows now.
    pub(super) fn widened_to(self, threads: u32) -> Option<Action> {
        let limits = NewLimits { threads: Some(threads), ..NewLimits::default() };
        let is_free = self.smallest_bound() < self.most_threads();
        is_free.then(|| Action::Limits { limits, cap: self.cap_under(limits, self.kernel.bounds.fewest_waves) })
    }

    /// Returns the registers that would give one to each word that is spilled. Only llc can tell how many it takes.
    fn likely_need(self) -> u32 {
        if let Some(units) = self.function.depth_units().filter(|_| self.function.only_callees_spill()) {
            return units;
        }
        self.usage.vector_registers.saturating_add(self.allocation.most_spilled_words())
    }

    /// Returns the cure of moving the kernel's spills from scratch to LDS, if that has room for any.
    pub(super) fn move_to_lds(self) -> Option<Cure> {
        let function = self.function;
        let has_spills = self.allocation.vgpr_spills? > 0 && self.allocation.scratch? > 0;
        if !has_spills || !lds::works_on(self.unit.gpu) || function.omits_dynamic_shared() {
            return None;
        }
        let dynamic = function.dynamic_shared().unwrap_or(0);
        let room = lds::Room::new(self.unit, self.usage, self.kernel.bounds, self.kernel.largest_launch, dynamic);
        let words = Some(room.rows(self.usage.lds)).filter(|&rows| rows > 0)?;
        let action = Action::SpillsToLds { bytes: words * 4 * room.columns(), words };
        Some(Cure { action, blocks: Some(function.residency()?.resident), tried: None })
    }

    /// Returns the first way out that meets the likely need, or else the one that comes closest.
    pub(super) fn likely_way_out(self) -> Option<Action> {
        let ways = self.ways_out();
        ways.iter().find(|action| action.cap() >= Some(self.likely_need())).or(ways.last()).cloned()
    }

    /// Returns an action that was not tried, with the waves that it is likely to leave.
    pub(super) fn cure(self, action: Action) -> Cure {
        let Action::Limits { limits, cap } = action else { return action.into() };
        let usage = Usage { vector_registers: self.likely_need().min(cap), ..self.usage };
        Cure { action, blocks: Some(self.waves_under(limits, usage)), tried: None }
    }

    /// Returns an action with what llc has `allocated` after it.
    pub fn tried(self, action: &Action, allocated: Allocation) -> Option<Cure> {
        let Action::Limits { limits, .. } = *action else { return None };
        let registers = self.unit.gpu.vector_registers(allocated.vgprs?, allocated.agprs?);
        let usage = Usage { vector_registers: registers, sgprs: allocated.sgprs?, lds: allocated.lds?, ..self.usage };
        let tried = Tried::Llc { registers, vgpr_spills: allocated.vgpr_spills?, scratch: allocated.scratch? };
        Some(Cure { action: action.clone(), blocks: Some(self.waves_under(limits, usage)), tried: Some(tried) })
    }

    fn waves_under(self, limits: NewLimits, mut usage: Usage) -> u32 {
        let most = limits.threads.unwrap_or(self.most_threads());
        usage.threads.1 = most;
        // Without a known launch, the kernel's block is only its bound.
        let block = self.kernel.largest_launch.and(self.kernel.block).filter(|block| block.threads() <= most);
        amd::residency_without_curve(self.unit, usage, block, self.function.dynamic_shared().unwrap_or(0)).resident
    }
}
