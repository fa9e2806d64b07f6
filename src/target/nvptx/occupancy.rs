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
    shared: u64,
    shared_step: u64,
    /// The driver keeps this much of every block's shared memory for itself.
    reserved: u64,
}

/// What one block of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub threads: u32,
    pub registers: u32,
    /// Static plus dynamic.
    pub shared: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limiter {
    Warps,
    Blocks,
    SharedMemory,
    Registers,
}

impl Limiter {
    pub fn name(self) -> &'static str {
        ["warps", "blocks", "shared memory", "registers"][self as usize]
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
        Some(Self { warps, blocks, shared: kibibytes * 1024, shared_step, reserved })
    }

    pub fn occupancy(self, block: Footprint) -> Occupancy {
        let warps = block.threads.div_ceil(WARP);
        let per_warp = block.registers.max(1).next_multiple_of(REGISTER_STEP) * WARP;
        let by_registers = REGISTERS_PER_SCHEDULER / per_warp * SCHEDULERS / warps;
        let allocated = (block.shared + self.reserved).next_multiple_of(self.shared_step);
        let limits = [
            (self.warps / warps, Limiter::Warps),
            (self.blocks, Limiter::Blocks),
            (self.shared.checked_div(allocated).map_or(u32::MAX, |blocks| blocks as u32), Limiter::SharedMemory),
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// For each line of figures on its input, prints NVIDIA's blocks per SM and whether each of our limiters is one.
    const ORACLE: &str = r#"
        #include <cstdio>
        #include <cuda_occupancy.h>
        int main() {
          cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; int threads; size_t shared;
          gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
          gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.sharedMemPerBlock = 49152;
          kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
          while (scanf("%d %d %d %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor, &gpu.maxThreadsPerMultiprocessor,
                       &gpu.sharedMemPerMultiprocessor, &threads, &kernel.numRegs, &shared) == 7) {
            gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
            gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
            kernel.maxDynamicSharedSizeBytes = shared;
            cudaOccResult result;
            if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return 1;
            printf("%d", result.activeBlocksPerMultiprocessor);
            for (int limit : {OCC_LIMIT_WARPS, OCC_LIMIT_BLOCKS, OCC_LIMIT_SHARED_MEMORY, OCC_LIMIT_REGISTERS})
              printf(" %d", (result.limitingFactors & limit) != 0);
            puts("");
          }
        }"#;

    fn sweep() -> Vec<(u32, Multiprocessor, Footprint)> {
        let mut rng = fastrand::Rng::with_seed(1);
        let known =
            (70..130).filter_map(|number| Some((number, Multiprocessor::of(number.to_string().parse().ok()?)?)));
        let mut cases = Vec::new();
        for (number, sm) in known {
            for registers in (1..=MOST_REGISTERS).cycle().take(20 * 255) {
                let threads = if rng.bool() { 32 * rng.u32(1..=32) } else { rng.u32(1..=1024) };
                let edge = sm.shared_for(rng.u32(1..20));
                cases.push((
                    number,
                    sm,
                    Footprint { threads, registers, shared: [0, edge, edge + 1, rng.u64(..edge)][rng.usize(..4)] },
                ));
            }
        }
        cases
    }

    #[test]
    fn equals_nvidias_calculator() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let headers = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("wheels/nvidia/cu13/include");
        std::fs::write(path("oracle.cc"), format!("#include <initializer_list>\n{ORACLE}")).unwrap();
        let built =
            Command::new("c++").arg("-I").arg(headers).arg(path("oracle.cc")).arg("-o").arg(path("oracle")).status();
        assert!(built.unwrap().success(), "tools/test installs cuda_occupancy.h");

        let cases = sweep();
        let line = |(number, sm, block): &(u32, Multiprocessor, Footprint)| {
            let (major, minor, threads) = (number / 10, number % 10, sm.warps * WARP);
            format!("{major} {minor} {threads} {} {} {} {}\n", sm.shared, block.threads, block.registers, block.shared)
        };
        std::fs::write(path("cases"), cases.iter().map(line).collect::<String>()).unwrap();
        let output = Command::new(path("oracle")).stdin(std::fs::File::open(path("cases")).unwrap()).output().unwrap();
        let answers = String::from_utf8(output.stdout).unwrap();
        assert_eq!(answers.lines().count(), cases.len());
        for ((number, sm, block), answer) in cases.into_iter().zip(answers.lines()) {
            let (ours, theirs): (_, Vec<u32>) =
                (sm.occupancy(block), answer.split(' ').map(|n| n.parse().unwrap()).collect());
            assert_eq!((ours.blocks, 1), (theirs[0], theirs[1 + ours.limiter as usize]), "sm_{number} {block:?}");
        }
    }

    #[test]
    fn the_next_step_and_the_shared_budget_are_tight() {
        for (_, sm, block) in sweep() {
            let blocks = |registers, shared| sm.occupancy(Footprint { registers, shared, ..block }).blocks;
            let now = sm.occupancy(block);
            match now.next_step {
                Some((next, cap)) => assert!(next > now.blocks && blocks(cap + 1, block.shared) == now.blocks),
                None => assert!(blocks(FEWEST_REGISTERS, block.shared) <= now.blocks),
            }
            let budget = sm.shared_for(now.blocks);
            assert!(
                now.blocks == 0
                    || (blocks(block.registers, budget) == now.blocks
                        && blocks(block.registers, budget + 1) < now.blocks)
            );
        }
    }
}
