//! Tests of the occupancy model, mainly against NVIDIA's calculator in `cuda_occupancy.h`.

use std::process::Command;

use super::tools::{nvidia, output_of};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::*;

/// With this carve-out, the driver goes by the cache preference.
const DEFAULT_CARVEOUT: i32 = -1;
/// The cache preferences are, from 0: none, shared memory, L1, and equal shares.
const CACHE_PREFERS_SHARED: u32 = 1;

/// What the host chooses, numbered as in NVIDIA's header.
#[derive(Clone, Copy, Debug)]
struct Host {
    opts_in: bool,
    global_caching: u32,
    cache: u32,
    /// The percentage of the SM's memory that is shared memory and not L1.
    carveout: i32,
}

impl Host {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let carveouts = [DEFAULT_CARVEOUT, 100, rng.i32(0..100)];
        let carveout = one_of(rng, &carveouts);
        let cache = if rng.bool() { rng.u32(..=CACHE_PREFERS_SHARED) } else { rng.u32(..4) };
        Self { opts_in: rng.u8(..4) > 0, global_caching: rng.u32(..2), cache, carveout }
    }

    /// Whether the host leaves the kernel all the shared memory that there is, as the model assumes.
    fn is_generous(self, block: Footprint) -> bool {
        let prefers_shared = match self.carveout {
            DEFAULT_CARVEOUT => self.cache <= CACHE_PREFERS_SHARED,
            percent => percent == 100,
        };
        prefers_shared && (self.opts_in || block.shared <= 47 * 1024)
    }
}

fn one_of<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One kernel on one GPU.
#[derive(Clone, Copy, Debug)]
struct Case {
    capability: u32,
    sm: Multiprocessor,
    block: Footprint,
}

/// Returns 40 random kernels for each count of registers on each known GPU.
fn sweep() -> Vec<Case> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut cases = Vec::new();
    for capability in 70..130 {
        let gpu = capability.to_string().parse().unwrap();
        let Some(sm) = Multiprocessor::of(gpu) else { continue };
        for _ in 0..40 {
            for registers in 1..=MOST_REGISTERS {
                let block = random_block(&mut rng, capability, sm, registers);
                cases.push(Case { capability, sm, block });
            }
        }
    }
    cases
}

fn random_block(rng: &mut fastrand::Rng, capability: u32, sm: Multiprocessor, registers: u32) -> Footprint {
    let thread_counts = [32 * rng.u32(1..=4), 32 * rng.u32(1..=32), rng.u32(1..=1024)];
    let threads = one_of(rng, &thread_counts);

    // A mistake in rounding shows at the size where one more byte costs a block.
    let edge = sm.shared_for(rng.u32(1..20));
    let sizes = [0, edge, edge + 1, rng.u64(..edge)];
    let shared = one_of(rng, &sizes);

    let barriers = if rng.bool() { rng.u32(..=1) } else { rng.u32(..=16) };
    let tensor_memory = capability >= 100 && rng.u8(..10) == 0;
    Footprint { threads, registers, shared, claims: Claims { barriers, tensor_memory, ..Claims::NONE } }
}

/// Returns a line of the oracle's input.
///
/// The launch bound, and how much of the shared memory is static, are random, since the model says that neither matters.
fn question(case: Case, host: Host, rng: &mut fastrand::Rng) -> String {
    let Case { capability, sm, block } = case;
    let static_shared = rng.u64(..=block.shared.min(48 * 1024));
    let dynamic_shared = block.shared - static_shared;
    let launch_bound = rng.u32(block.threads..=1024);
    let virtual_resources = if block.claims.tensor_memory { 128 } else { 0 };

    let mut line = format!("{} {} {} {} ", capability / 10, capability % 10, sm.warps * 32, sm.shared);
    line += &format!("{} {launch_bound} {} {static_shared} {dynamic_shared} ", block.threads, block.registers);
    line += &format!("{} {virtual_resources} ", block.claims.barriers);
    line += &format!("{} {} {} {}\n", u32::from(host.opts_in), host.global_caching, host.cache, host.carveout);
    line
}

/// What NVIDIA's calculator says of one case.
struct Answer {
    blocks: u32,
    /// Whether each resource stops at that number, in the order of [`Limiter`].
    is_limiting: Vec<bool>,
}

impl Answer {
    fn parse(line: &str) -> Self {
        let (blocks, flags) = line.split_once(' ').unwrap();
        Self { blocks: blocks.parse().unwrap(), is_limiting: flags.split(' ').map(|flag| flag == "1").collect() }
    }
}

/// Builds the oracle, and returns its answer to each line of `questions`.
fn ask_oracle(questions: &str) -> Vec<Answer> {
    let folder = tempfile::tempdir().unwrap();
    let source = "tests/cases/launchable/calculator.cc";
    let program = folder.path().join("oracle");
    output_of(Command::new("c++").arg("-I").arg(nvidia("include")).arg(source).arg("-o").arg(&program));

    let input = folder.path().join("questions");
    std::fs::write(&input, questions).unwrap();
    let output = output_of(Command::new(&program).stdin(std::fs::File::open(&input).unwrap()));
    output.lines().map(Answer::parse).collect()
}

#[test]
fn equals_nvidias_calculator_needs_ptxas() {
    let cases = sweep();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut hosts = Vec::new();
    let mut questions = String::new();
    for &case in &cases {
        let host = Host::random(&mut rng);
        questions += &question(case, host, &mut rng);
        hosts.push(host);
    }

    let answers = ask_oracle(&questions);
    assert_eq!(answers.len(), cases.len());

    let mut limiters_seen = [false; 6];
    for ((case, host), theirs) in cases.into_iter().zip(hosts).zip(answers) {
        let ours = case.sm.occupancy(case.block);
        if host.is_generous(case.block) {
            assert_eq!(ours.blocks, theirs.blocks, "{case:?} {host:?}");
            assert!(theirs.is_limiting[ours.limiter as usize], "{ours:?} {case:?} {host:?}");
            limiters_seen[ours.limiter as usize] = true;
        } else {
            // A host that keeps shared memory back can only lower the occupancy.
            assert!(theirs.blocks <= ours.blocks, "{case:?} {host:?}");
        }
    }
    assert_eq!(limiters_seen, [true; 6]);
}

#[test]
fn the_next_step_and_the_shared_budget_are_tight() {
    for Case { sm, block, .. } in sweep() {
        let blocks_with_registers = |registers| sm.occupancy(Footprint { registers, ..block }).blocks;
        let blocks_with_shared = |shared| sm.occupancy(Footprint { shared, ..block }).blocks;
        let now = sm.occupancy(block);

        match now.next_step {
            Some((next_blocks, cap)) => {
                assert!(next_blocks > now.blocks);
                assert_eq!(blocks_with_registers(cap + 1), now.blocks);
            }
            None => assert!(blocks_with_registers(FEWEST_REGISTERS) <= now.blocks),
        }

        if now.blocks > 0 {
            let budget = sm.shared_for(now.blocks);
            assert_eq!(blocks_with_shared(budget), now.blocks);
            assert!(blocks_with_shared(budget + 1) < now.blocks);
        }
    }
}

#[test]
fn every_gpu_that_nvcc_builds_for_is_known_needs_ptxas() {
    let listed = output_of(Command::new(nvidia("bin/nvcc")).arg("--list-gpu-code"));
    assert!(listed.lines().count() > 10, "{listed}");
    for name in listed.lines() {
        let gpu: Gpu = name.parse().unwrap();
        assert!(Multiprocessor::of(gpu).is_some(), "{name}");

        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("k.ptx");
        let (major, minor) = (gpu.oldest_ptx() / 10, gpu.oldest_ptx() % 10);
        std::fs::write(
            &source,
            format!(".version {major}.{minor}\n.target {gpu}\n.address_size 64\n.entry k() {{ ret; }}"),
        )
        .unwrap();
        output_of(Command::new(nvidia("bin/ptxas")).arg(format!("-arch={gpu}")).arg(source).args(["-o", "/dev/null"]));
    }
}
