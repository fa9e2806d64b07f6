//! How many blocks of a kernel an SM holds, and what keeps it from holding more.
//!
//! The kernel is taken to get the largest shared-memory carve-out, and to have opted in where it needs over 48 KiB.

use super::gpu::Gpu;

const WARP: u32 = 32;
/// Each of an SM's schedulers has a register file of its own, and a warp lives in one.
const SCHEDULERS: u32 = 4;
const REGISTERS_PER_SCHEDULER: u32 = 16384;
/// A thread's registers are allocated in steps of this.
pub(crate) const REGISTER_STEP: u32 = 8;
pub(crate) const MOST_REGISTERS: u32 = 255;
/// ptxas raises a lower cap to this.
pub(crate) const FEWEST_REGISTERS: u32 = 24;

/// The limits of one streaming multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Multiprocessor {
    pub warps: u32,
    blocks: u32,
    pub(super) shared: u64,
    shared_step: u64,
    /// The driver keeps this much of every block's shared memory for itself.
    reserved: u64,
    /// `None` before sm_90, where they never run out.
    barriers: Option<u32>,
}

/// What a block takes of an SM besides threads, registers and shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Claims {
    /// A block holds every barrier up to the highest that it names.
    pub barriers: u32,
    /// ptxas gives a block that uses tensor memory all of what NVIDIA's calculator calls virtual resources.
    pub tensor_memory: bool,
}

impl Claims {
    pub fn and(self, other: Self) -> Self {
        Self { barriers: self.barriers.max(other.barriers), tensor_memory: self.tensor_memory || other.tensor_memory }
    }
}

/// What one block of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub threads: u32,
    pub registers: u32,
    /// Static plus dynamic.
    pub shared: u64,
    pub claims: Claims,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limiter {
    Warps,
    Blocks,
    SharedMemory,
    Barriers,
    TensorMemory,
    Registers,
}

impl Limiter {
    pub fn name(self) -> &'static str {
        ["warps", "blocks", "shared memory", "barriers", "tensor memory", "registers"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Occupancy {
    pub blocks: u32,
    pub warps: u32,
    /// Registers are named only if nothing else stops at the same number.
    pub limiter: Limiter,
    /// The blocks and the most registers of the next step, if registers alone stand in its way.
    pub next_step: Option<(u32, u32)>,
}

impl Multiprocessor {
    /// `None` for a GPU before sm_70 or one that is not known.
    pub fn of(gpu: Gpu) -> Option<Self> {
        let (warps, blocks, kibibytes) = match gpu.capability() {
            70 | 72 => (64, 32, 96),
            75 => (32, 16, 64),
            80 => (64, 32, 164),
            86 | 88 => (48, 16, 100),
            87 => (48, 16, 164),
            89 | 120 | 121 => (48, 24, 100),
            90 | 100 | 103 => (64, 32, 228),
            101 | 110 => (48, 24, 228),
            _ => return None,
        };
        let (shared_step, reserved) = if gpu.capability() < 80 { (256, 0) } else { (128, 1024) };
        let barriers = match gpu.capability() {
            ..90 => None,
            90 | 100 => Some(2 * blocks),
            _ => Some(blocks),
        };
        Some(Self { warps, blocks, shared: kibibytes * 1024, shared_step, reserved, barriers })
    }

    pub fn occupancy(self, block: Footprint) -> Occupancy {
        let warps = block.threads.div_ceil(WARP);
        let per_warp = block.registers.max(1).next_multiple_of(REGISTER_STEP) * WARP;
        let by_registers = REGISTERS_PER_SCHEDULER / per_warp * SCHEDULERS / warps;
        let allocated = (block.shared.min(self.shared + 1) + self.reserved).next_multiple_of(self.shared_step);
        let by_barriers = self.barriers.and_then(|barriers| barriers.checked_div(block.claims.barriers));
        let limits = [
            (self.warps / warps, Limiter::Warps),
            (self.blocks, Limiter::Blocks),
            (self.shared.checked_div(allocated).map_or(u32::MAX, |blocks| blocks as u32), Limiter::SharedMemory),
            (by_barriers.unwrap_or(u32::MAX), Limiter::Barriers),
            (if block.claims.tensor_memory { 1 } else { u32::MAX }, Limiter::TensorMemory),
            (if block.registers > MOST_REGISTERS { 0 } else { by_registers }, Limiter::Registers),
        ];
        let (blocks, limiter) =
            limits.into_iter().fold(limits[0], |least, limit| if limit.0 < least.0 { limit } else { least });
        let next_step = self.registers_for(block.threads, blocks + 1).filter(|_| limiter == Limiter::Registers);
        let next_step = next_step.map(|registers| (self.occupancy(Footprint { registers, ..block }).blocks, registers));
        Occupancy { blocks, warps: blocks * warps, limiter, next_step }
    }

    /// The most registers per thread that leave room for `blocks`; `None` if that is fewer than ptxas goes down to.
    pub fn registers_for(self, threads: u32, blocks: u32) -> Option<u32> {
        let warps_per_scheduler = threads.div_ceil(WARP).checked_mul(blocks)?.div_ceil(SCHEDULERS);
        let registers =
            REGISTERS_PER_SCHEDULER.checked_div(warps_per_scheduler)? / WARP / REGISTER_STEP * REGISTER_STEP;
        (registers >= FEWEST_REGISTERS).then_some(registers.min(MOST_REGISTERS))
    }

    /// The most shared memory per block, static plus dynamic, that leaves room for `blocks`.
    pub fn shared_for(self, blocks: u32) -> u64 {
        (self.shared / u64::from(blocks.max(1)) / self.shared_step * self.shared_step).saturating_sub(self.reserved)
    }
}
