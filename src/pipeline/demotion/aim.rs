//! From a goal to a register cap and a budget for the slab.

use super::{Figures, Goal, Strategy};
use crate::Error;
use crate::shared::Layout;
use crate::symbols::FunctionInfo;
use crate::target::BlockSize;
use crate::target::nvptx::gpu::{Gpu, SHARED_WITHOUT_OPT_IN};
use crate::target::nvptx::occupancy::{Claims, FEWEST_REGISTERS, Footprint, MOST_REGISTERS, Multiprocessor, Occupancy};
use crate::toolchain::Resources;

/// Dynamic shared memory starts where the static ends, and swizzled tiles rely on this alignment without declaring it.
const DYNAMIC_ALIGNMENT: u64 = 1024;
const SLAB_ALIGNMENT: u64 = 16;

pub(super) const FIXED_ADDRESSES: &str =
    "it has shared addresses that come from no variable, so new static shared memory would lie on top of its data";

#[derive(Clone, Copy, Debug)]
pub(super) struct Aim {
    pub gpu: Gpu,
    pub sm: Multiprocessor,
    pub goal: Goal,
    pub block: Option<BlockSize>,
    pub registers: u32,
    /// What `registers` allows, and the slab must not take away.
    pub blocks: Option<u32>,
    pub blocks_before: Option<u32>,
    pub static_before: u64,
    pub slab_budget: u64,
    pub slab_granule: u64,
    /// Whether neither a slab nor the pragma may add shared memory.
    pub has_fixed_addresses: bool,
    dynamic_shared: u64,
    dynamic_is_known: bool,
    claims: Claims,
}

pub(super) enum Decision {
    Reach(Aim),
    LeaveAlone(String),
}

impl Aim {
    pub fn untouched(
        gpu: Gpu,
        kernel: &FunctionInfo,
        layout: &Layout,
        claims: Claims,
        goal: Goal,
    ) -> Result<Self, Error> {
        let unknown = || Error::input(format!("demotion knows the GPUs from sm_70 to sm_121, not {gpu}; give --mcpu"));
        let sm = Multiprocessor::of(gpu).ok_or_else(unknown)?;
        let dynamic_is_known = kernel.dynamic_shared.is_some() || !layout.uses_dynamic;
        let (dynamic_shared, block) = (kernel.dynamic_shared.unwrap_or(0).into(), kernel.block);
        let slab_granule = if layout.uses_dynamic { DYNAMIC_ALIGNMENT } else { SLAB_ALIGNMENT };
        Ok(Self {
            gpu,
            sm,
            goal,
            block,
            registers: MOST_REGISTERS,
            blocks: None,
            blocks_before: None,
            static_before: 0,
            slab_budget: 0,
            slab_granule,
            has_fixed_addresses: layout.has_fixed_addresses,
            dynamic_shared,
            dynamic_is_known,
            claims,
        })
    }

    pub fn measured(self, resources: Resources) -> Self {
        Self { claims: resources.claims(self.claims), ..self }
    }

    /// `None` if the launch is not known.
    pub fn occupancy(&self, registers: u32, static_shared: u64) -> Option<Occupancy> {
        if !self.dynamic_is_known {
            return None;
        }
        let (threads, shared) = (self.block?.threads(), static_shared.saturating_add(self.dynamic_shared));
        Some(self.sm.occupancy(Footprint { threads, registers, shared, claims: self.claims }))
    }

    /// How much of the SM's shared memory `blocks` take, from 0 to 1.
    pub fn shared_share(&self, blocks: u32, static_shared: u64) -> f64 {
        (u64::from(blocks) * (static_shared + self.dynamic_shared)) as f64 / self.sm.shared_for(1) as f64
    }

    /// `registers` and `static_shared` are the untouched kernel's.
    pub fn towards(
        self,
        strategy: Strategy,
        registers: u32,
        static_shared: u64,
        trades_registers: bool,
    ) -> Result<Decision, Error> {
        let no_block = || Error::input("the block size is not known: the IR has no launch bounds, so give --block");
        let needs_no_room =
            matches!(self.goal, Goal::MaxRegisters(cap) if registers <= cap || strategy == Strategy::Cap);
        if !self.dynamic_is_known && !needs_no_room {
            return Err(Error::input(
                "it uses dynamic shared memory, which limits the slab; give its bytes with --dynamic-shared",
            ));
        }
        let now = self.occupancy(registers, static_shared);
        let cap = match self.goal {
            Goal::MaxRegisters(cap) if registers <= cap => {
                return Ok(Decision::LeaveAlone(format!("it is already within {cap} registers")));
            }
            Goal::MaxRegisters(cap) if cap < FEWEST_REGISTERS => {
                return Err(Error::refused(format!(
                    "{cap} registers cannot be reached; the nearest is {FEWEST_REGISTERS}, the fewest that ptxas caps at"
                )));
            }
            Goal::MaxRegisters(_) if now.is_none() && strategy != Strategy::Cap => return Err(no_block()),
            Goal::MaxRegisters(cap) => cap,
            Goal::BlocksPerSm(blocks) => match now.ok_or_else(no_block)?.blocks {
                enough if enough >= blocks => {
                    return Ok(Decision::LeaveAlone(format!("it already has {enough} blocks per SM")));
                }
                _ => self.registers_for(blocks, static_shared)?,
            },
            Goal::Auto => match now.ok_or_else(no_block)? {
                Occupancy { next_step: Some((_, cap)), .. } => cap,
                Occupancy { blocks, limiter, .. } => {
                    return Ok(Decision::LeaveAlone(format!(
                        "its {blocks} blocks per SM are limited by {}, and fewer registers would not help",
                        limiter.name()
                    )));
                }
            },
        };
        if self.has_fixed_addresses && strategy == Strategy::Pragma {
            return Err(Error::refused(format!("the pragma cannot be used: {FIXED_ADDRESSES}")));
        }
        if trades_registers {
            let reason = "it uses `setmaxnreg`, whose counts assume the registers that it is launched with; a lower cap could hang it";
            return if self.goal == Goal::Auto {
                Ok(Decision::LeaveAlone(reason.into()))
            } else {
                Err(Error::refused(reason))
            };
        }
        Ok(Decision::Reach(
            Self { blocks_before: now.map(|now| now.blocks), static_before: static_shared, ..self }.at(cap),
        ))
    }

    fn at(self, registers: u32) -> Self {
        let blocks = self.occupancy(registers, self.static_before).map(|occupancy| occupancy.blocks);
        let most_static = self
            .sm
            .shared_for(blocks.unwrap_or(1))
            .saturating_sub(self.dynamic_shared)
            .min(self.gpu.static_shared_limit());
        let room = most_static.saturating_sub(self.static_before.next_multiple_of(SLAB_ALIGNMENT));
        Self { registers, blocks, slab_budget: if self.has_fixed_addresses { 0 } else { room }, ..self }
    }

    pub fn next_step(self) -> Option<Self> {
        self.occupancy(self.registers, self.static_before)?.next_step.map(|(_, cap)| self.at(cap))
    }

    fn registers_for(&self, blocks: u32, static_shared: u64) -> Result<u32, Error> {
        let best = self.occupancy(FEWEST_REGISTERS, static_shared);
        let cap = self.block.and_then(|block| self.sm.registers_for(block.threads(), blocks));
        cap.filter(|_| best.is_some_and(|best| best.blocks >= blocks)).ok_or_else(|| {
            let nearest =
                best.map(|best| format!("; the nearest is {}, limited by {}", best.blocks, best.limiter.name()));
            Error::refused(format!("{blocks} blocks per SM cannot be reached{}", nearest.unwrap_or_default()))
        })
    }

    /// Whether a build meets the aim, and leaves the start of dynamic shared memory as aligned as it was.
    pub fn is_met_by(&self, figures: &Figures, untouched: &Figures) -> bool {
        let (after, before) = (figures.measured.resources, untouched.measured.resources);
        let moved = after.static_shared.abs_diff(before.static_shared);
        let keeps_alignment = self.slab_granule != DYNAMIC_ALIGNMENT || moved.is_multiple_of(DYNAMIC_ALIGNMENT);
        after.registers <= self.registers && figures.blocks >= self.blocks && keeps_alignment
    }

    pub fn opt_in_note(&self, static_before: u64, static_after: u64) -> Option<String> {
        let needs_opt_in = |static_shared| static_shared + self.dynamic_shared > SHARED_WITHOUT_OPT_IN;
        (self.dynamic_shared > 0 && needs_opt_in(static_after) && !needs_opt_in(static_before)).then(|| {
            format!(
                "static plus dynamic shared memory is now {} bytes, over 48 KiB: the host must set \
                 cudaFuncAttributeMaxDynamicSharedMemorySize to {} before the launch",
                static_after + self.dynamic_shared,
                self.dynamic_shared
            )
        })
    }
}
