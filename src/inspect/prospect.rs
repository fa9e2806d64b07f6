//! This file says what is worth doing for a kernel that a profile has shown to matter.

use super::figures::{FunctionFigures, NextStep};

#[derive(Clone, Copy)]
pub(crate) enum Prospect {
    RemoveSpills,
    StepUp(NextStep),
    /// It spills, and a slab needs a promise about its dynamic shared memory.
    NeedsDynamicSize,
    /// Its grid leaves the room that it has unused.
    SmallGrid,
    /// This resource, and not its registers, limits its blocks.
    LimitedBy(&'static str),
    Rewritten,
    /// The binary has no machine code for the GPU, so the driver has assembled its PTX.
    PtxAlone,
    /// Its entry rules out a launch of the profile.
    Forbidden,
    /// This build of it cannot run.
    Faulty,
    /// Its block, its GPU or its spills are not known.
    Unknown,
}

impl FunctionFigures {
    /// Returns `None` for a function that has no time in a profile.
    pub fn prospect(&self) -> Option<Prospect> {
        let heat = self.heat()?;
        if heat.block_over(heat.request.stated_block()).is_some()
            || heat.dynamic_shared_over(heat.request.dynamic_shared).is_some()
        {
            return Some(Prospect::Forbidden);
        }
        if !self.faults().is_empty() {
            return Some(Prospect::Faulty);
        }
        if self.shipped().is_some() && !heat.is_for_profiled_gpu {
            return Some(Prospect::PtxAlone);
        }
        if self.is_rewritten() {
            return Some(Prospect::Rewritten);
        }
        let Some(residency) = self.residency() else { return Some(Prospect::Unknown) };
        let has_spills = self.spill_bytes() > Some(0) || self.has_amd_spills();

        Some(match residency.next_step {
            None if !has_spills => Prospect::LimitedBy(residency.limiter),
            Some(_) if !has_spills && self.has_blocks_to_spare() == Some(false) => Prospect::SmallGrid,
            _ if self.is_ptx_alone() => Prospect::PtxAlone,
            Some(step) if !has_spills => Prospect::StepUp(step),
            _ if self.lacks_dynamic_promise() => Prospect::NeedsDynamicSize,
            _ => Prospect::RemoveSpills,
        })
    }

    /// Returns whether the usual grid has more blocks than the GPU holds at once. Only then are more blocks per SM of use.
    pub fn has_blocks_to_spare(&self) -> Option<bool> {
        let heat = self.heat()?;
        Some(heat.grid_blocks? > u64::from(self.residency()?.resident) * u64::from(heat.multiprocessors?))
    }

    /// Returns whether it is launched with dynamic shared memory, or may be, and the user has not said with how much.
    pub fn lacks_dynamic_promise(&self) -> bool {
        let Some(heat) = self.heat() else { return false };
        let is_used = heat.most_dynamic_shared.map_or(self.omits_dynamic_shared(), |bytes| bytes > 0);
        is_used && heat.request.dynamic_shared.is_none()
    }
}
