//! The occupancy model against `cuda_occupancy.h`.

use std::process::Command;

use super::{nvidia, output_of};
use crate::target::nvptx::occupancy::*;

/// For each line of figures on its input, prints NVIDIA's blocks per SM and whether each of our limiters is one.
const ORACLE: &str = r#"
    #include <cstdio>
    #include <initializer_list>
    #include <cuda_occupancy.h>
    int main() {
      cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state;
      int threads, opts_in, caching, cache; size_t dynamic;
      gpu.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
      gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.sharedMemPerBlock = 49152;
      while (scanf("%d %d %d %zu %d %d %d %zu %zu %d %d %d %d %d %d", &gpu.computeMajor, &gpu.computeMinor,
                   &gpu.maxThreadsPerMultiprocessor, &gpu.sharedMemPerMultiprocessor, &threads,
                   &kernel.maxThreadsPerBlock, &kernel.numRegs, &kernel.sharedSizeBytes, &dynamic,
                   &kernel.numBlockBarriers, &kernel.virtualResourceCount, &opts_in, &caching, &cache,
                   &state.carveoutConfig) == 15) {
        gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
        gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
        kernel.maxDynamicSharedSizeBytes = dynamic;
        kernel.shmemLimitConfig = cudaOccFuncShmemConfig(opts_in);
        kernel.partitionedGCConfig = cudaOccPartitionedGCConfig(caching);
        state.cacheConfig = cudaOccCacheConfig(cache);
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, dynamic)) return 1;
        printf("%d", result.activeBlocksPerMultiprocessor);
        for (int limit : {OCC_LIMIT_WARPS, OCC_LIMIT_BLOCKS, OCC_LIMIT_SHARED_MEMORY, OCC_LIMIT_BARRIERS,
                          OCC_LIMIT_VIRTUAL_RESOURCES, OCC_LIMIT_REGISTERS})
          printf(" %d", (result.limitingFactors & limit) != 0);
        puts("");
      }
    }"#;

/// What the host chooses, numbered as in NVIDIA's header.
#[derive(Clone, Copy, Debug)]
struct Host {
    opts_in: bool,
    global_caching: u32,
    cache: u32,
    carveout: i32,
}

impl Host {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let carveout = [-1, 100, rng.i32(0..100)][rng.usize(..3)];
        let cache = if rng.bool() { rng.u32(..2) } else { rng.u32(..4) };
        Self { opts_in: rng.u8(..4) > 0, global_caching: rng.u32(..2), cache, carveout }
    }

    /// Whether it leaves the kernel all the shared memory that there is, as the model assumes.
    fn is_generous(self, block: Footprint) -> bool {
        let prefers_shared = self.carveout == 100 || (self.carveout == -1 && self.cache < 2);
        prefers_shared && (self.opts_in || block.shared <= 47 * 1024)
    }
}

fn sweep() -> Vec<(u32, Multiprocessor, Footprint)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut cases = Vec::new();
    for number in 70..130 {
        let Some(sm) = Multiprocessor::of(number.to_string().parse().unwrap()) else { continue };
        for registers in (1..=MOST_REGISTERS).cycle().take(40 * 255) {
            let threads = [32 * rng.u32(1..=4), 32 * rng.u32(1..=32), rng.u32(1..=1024)][rng.usize(..3)];
            let edge = sm.shared_for(rng.u32(1..20));
            let shared = [0, edge, edge + 1, rng.u64(..edge)][rng.usize(..4)];
            let barriers = if rng.bool() { rng.u32(..=1) } else { rng.u32(..=16) };
            let claims = Claims { barriers, tensor_memory: number >= 100 && rng.u8(..10) == 0 };
            cases.push((number, sm, Footprint { threads, registers, shared, claims }));
        }
    }
    cases
}

#[test]
fn equals_nvidias_calculator() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    std::fs::write(path("oracle.cc"), ORACLE).unwrap();
    output_of(
        Command::new("c++").arg("-I").arg(nvidia("include")).arg(path("oracle.cc")).arg("-o").arg(path("oracle")),
    );

    let (cases, mut rng) = (sweep(), fastrand::Rng::with_seed(2));
    let (mut lines, mut hosts) = (String::new(), Vec::new());
    for (number, sm, block) in &cases {
        let (host, fixed) = (Host::random(&mut rng), rng.u64(..=block.shared.min(48 * 1024)));
        let (Footprint { threads, registers, .. }, bound) = (block, rng.u32(block.threads..=1024));
        lines += &format!("{} {} {} {} ", number / 10, number % 10, sm.warps * 32, sm.shared);
        lines += &format!("{threads} {bound} {registers} {fixed} {} ", block.shared - fixed);
        lines += &format!("{} {} ", block.claims.barriers, 128 * u32::from(block.claims.tensor_memory));
        lines += &format!("{} {} {} {}\n", u32::from(host.opts_in), host.global_caching, host.cache, host.carveout);
        hosts.push(host);
    }
    std::fs::write(path("cases"), lines).unwrap();
    let answers = output_of(Command::new(path("oracle")).stdin(std::fs::File::open(path("cases")).unwrap()));
    assert_eq!(answers.lines().count(), cases.len());

    let mut seen = [false; 6];
    for (((number, sm, block), host), answer) in cases.into_iter().zip(hosts).zip(answers.lines()) {
        let ours = sm.occupancy(block);
        let theirs: Vec<u32> = answer.split(' ').map(|number| number.parse().unwrap()).collect();
        if host.is_generous(block) {
            assert_eq!(
                (ours.blocks, 1),
                (theirs[0], theirs[1 + ours.limiter as usize]),
                "sm_{number} {block:?} {host:?}"
            );
            seen[ours.limiter as usize] = true;
        } else {
            assert!(theirs[0] <= ours.blocks, "sm_{number} {block:?} {host:?}");
        }
    }
    assert_eq!(seen, [true; 6]);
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
        if now.blocks > 0 {
            let budget = sm.shared_for(now.blocks);
            assert_eq!(blocks(block.registers, budget), now.blocks);
            assert!(blocks(block.registers, budget + 1) < now.blocks);
        }
    }
}
