//! How many blocks of a kernel an SM holds, and what keeps it from holding more.
//!
//! A resident block takes a share of each of the SM's resources: warp slots, a block slot, shared memory, barriers,
//! tensor memory and registers. Each resource alone allows some number of blocks, and the least of those numbers is the
//! occupancy. Shared memory and registers are handed out in steps, so a block's needs are rounded up first.
//!
//! The kernel is taken to get the largest shared-memory carve-out, and to have opted in where it needs over 48 KiB.

use super::gpu::Gpu;

/// The number of threads in a warp.
pub(crate) const WARP: u32 = 32;
/// Each of an SM's schedulers has a register file of its own, and a warp lives in one.
const SCHEDULERS: u32 = 4;
const REGISTERS_PER_SCHEDULER: u32 = 16384;
/// The registers of a whole SM.
pub(crate) const REGISTER_FILE: u32 = SCHEDULERS * REGISTERS_PER_SCHEDULER;
/// A thread's registers are allocated in steps of this.
pub(crate) const REGISTER_STEP: u32 = 8;
/// The most registers that a thread can have.
pub(crate) const MOST_REGISTERS: u32 = 255;
/// ptxas raises a lower cap to this.
pub(crate) const FEWEST_REGISTERS: u32 = 24;
/// The KiB of shared memory that an SM can be set to have, as far as it has that much.
const CARVE_OUTS: [u64; 9] = [0, 8, 16, 32, 64, 100, 132, 164, 196];
/// The number of blocks that a resource allows if the kernel does not use it.
const UNLIMITED: u32 = u32::MAX;

/// The limits of one streaming multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Multiprocessor {
    pub warps: u32,
    blocks: u32,
    pub(super) shared: u64,
    /// A block's shared memory is allocated in steps of this many bytes.
    shared_step: u64,
    /// The driver keeps this much of every block's shared memory for itself.
    reserved: u64,
    /// The barriers that the blocks share. It is `None` before sm_90, where they never run out.
    barriers: Option<u32>,
}

/// What a kernel's instructions ask of an SM, whatever its launch and its register count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Claims {
    /// A block holds every barrier up to the highest that it names.
    pub barriers: u32,
    /// ptxas gives a block that uses tensor memory all of what NVIDIA's calculator calls virtual resources.
    pub tensor_memory: bool,
    /// ptxas refuses a lower cap, since one `wgmma` or `tcgen05` instruction needs all its operands in registers.
    pub floor: u32,
    /// It has `setmaxnreg`, whose counts assume the registers that the kernel is launched with.
    pub sets_registers: bool,
}

impl Claims {
    pub const NONE: Self = Self { barriers: 0, tensor_memory: false, floor: 0, sets_registers: false };

    /// Returns the claims of a `wgmma` that keeps its sums in so many registers. The margins are those of ptxas 13.
    pub fn of_wgmma(sums: u32, has_first_matrix_in_registers: bool, is_sparse: bool) -> Self {
        let inputs = if has_first_matrix_in_registers { 4 } else { 0 } + u32::from(is_sparse);
        Self { floor: sums + inputs + 26, ..Self::NONE }
    }

    /// Returns the claims of an instruction that moves so many registers from tensor memory, or to it.
    pub fn of_tensor_access(registers: u32) -> Self {
        Self { tensor_memory: true, floor: registers + 18, ..Self::NONE }
    }

    /// Returns the kind of instruction that sets the floor. No GPU has both.
    pub fn floor_instruction(self) -> &'static str {
        if self.tensor_memory { "tcgen05" } else { "wgmma" }
    }

    /// Returns whether the kernel can be held to so few registers.
    pub fn allows_cap(self, registers: u32) -> bool {
        !self.sets_registers && registers >= self.floor
    }

    /// Returns the claims of a block that runs both pieces of code.
    pub fn and(self, other: Self) -> Self {
        Self {
            barriers: self.barriers.max(other.barriers),
            tensor_memory: self.tensor_memory || other.tensor_memory,
            floor: self.floor.max(other.floor),
            sets_registers: self.sets_registers || other.sets_registers,
        }
    }
}

/// What one block of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub threads: u32,
    /// The physical registers of each thread.
    pub registers: u32,
    /// The bytes of shared memory, static plus dynamic.
    pub shared: u64,
    pub claims: Claims,
}

/// The resource that keeps an SM from holding another block.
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
        match self {
            Self::Warps => "warps",
            Self::Blocks => "blocks",
            Self::SharedMemory => "shared memory",
            Self::Barriers => "barriers",
            Self::TensorMemory => "tensor memory",
            Self::Registers => "registers",
        }
    }
}

/// How much of a kernel an SM holds at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Occupancy {
    pub blocks: u32,
    pub warps: u32,
    /// Registers are named only if nothing else stops at the same number.
    pub limiter: Limiter,
    /// The blocks and the most registers of the next step, if registers alone stand in its way and can give way.
    pub next_step: Option<(u32, u32)>,
}

impl Multiprocessor {
    /// Returns a GPU's limits, or `None` for a GPU before sm_70 or one that is not known.
    pub fn of(gpu: Gpu) -> Option<Self> {
        let (warps, blocks, kibibytes) = match gpu.capability() {
            70 | 72 => (64, 32, 96),
            75 => (32, 16, 64),
            80 => (64, 32, 164),
            86 | 88 => (48, 16, 100),
            87 => (48, 16, 164),
            89 | 120 | 121 => (48, 24, 100),
            90 | 100 | 103 => (64, 32, 228),
            107 => (32, 16, 228),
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
        let (blocks, limiter) = self.resident_blocks(block);

        // The registers that make room for one more block may make room for several.
        let mut next_step = None;
        if limiter == Limiter::Registers
            && let Some(registers) = self.registers_for(block.threads, blocks + 1)
            && block.claims.allows_cap(registers)
        {
            let (next, _) = self.resident_blocks(Footprint { registers, ..block });
            next_step = Some((next, registers));
        }
        Occupancy { blocks, warps: blocks * block.threads.div_ceil(WARP), limiter, next_step }
    }

    /// Returns how many such blocks fit, and what keeps out the next.
    pub fn resident_blocks(self, block: Footprint) -> (u32, Limiter) {
        let warps = block.threads.div_ceil(WARP);

        // Of the resources that allow equally few blocks, the first is named.
        let mut blocks = self.warps / warps;
        let mut limiter = Limiter::Warps;
        for (resource, allowed) in [
            (Limiter::Blocks, self.blocks),
            (Limiter::SharedMemory, self.blocks_by_shared(block.shared)),
            (Limiter::Barriers, self.blocks_by_barriers(block.claims.barriers)),
            (Limiter::TensorMemory, if block.claims.tensor_memory { 1 } else { UNLIMITED }),
            (Limiter::Registers, blocks_by_registers(block.registers, warps)),
        ] {
            if allowed < blocks {
                blocks = allowed;
                limiter = resource;
            }
        }
        (blocks, limiter)
    }

    fn blocks_by_shared(self, bytes: u64) -> u32 {
        if bytes > self.shared {
            return 0;
        }
        match (bytes + self.reserved).next_multiple_of(self.shared_step) {
            0 => UNLIMITED,
            allocated => (self.shared / allocated) as u32,
        }
    }

    fn blocks_by_barriers(self, claimed: u32) -> u32 {
        match self.barriers {
            Some(barriers) if claimed > 0 => barriers / claimed,
            _ => UNLIMITED,
        }
    }

    /// Returns the most registers per thread that leave room for `blocks`, or `None` if ptxas does not go that low.
    pub fn registers_for(self, threads: u32, blocks: u32) -> Option<u32> {
        let warps = threads.div_ceil(WARP).checked_mul(blocks)?;
        let per_warp = REGISTERS_PER_SCHEDULER.checked_div(warps.div_ceil(SCHEDULERS))?;
        let per_thread = per_warp / WARP;
        let registers = per_thread - per_thread % REGISTER_STEP;
        if registers < FEWEST_REGISTERS {
            return None;
        }
        Some(registers.min(MOST_REGISTERS))
    }

    /// Returns the least that the driver can take out of L1 for `blocks` that each have `bytes` of shared memory.
    pub fn carve_out(self, blocks: u32, bytes: u64) -> u64 {
        let needed = u64::from(blocks) * (bytes + self.reserved).next_multiple_of(self.shared_step);
        let mut sizes = CARVE_OUTS.iter().map(|kibibytes| kibibytes * 1024);
        sizes.find(|&size| size >= needed).map_or(self.shared, |size| size.min(self.shared))
    }

    /// Returns the most shared memory per block, static plus dynamic, that leaves room for `blocks`.
    pub fn shared_for(self, blocks: u32) -> u64 {
        let share = self.shared / u64::from(blocks.max(1));
        let allocated = share - share % self.shared_step;
        allocated.saturating_sub(self.reserved)
    }
}

/// Returns the most threads that a block can have at so many registers each.
pub(crate) fn threads_for(registers: u32) -> u32 {
    blocks_by_registers(registers, 1) * WARP
}

/// Returns how many blocks of `warps` warps the register files hold. They are the same size on every known GPU.
fn blocks_by_registers(registers: u32, warps: u32) -> u32 {
    if registers > MOST_REGISTERS {
        return 0;
    }
    let per_warp = registers.max(1).next_multiple_of(REGISTER_STEP) * WARP;
    let warps_per_scheduler = REGISTERS_PER_SCHEDULER / per_warp;
    warps_per_scheduler * SCHEDULERS / warps
}
