//! A kernel that is built for a usual block gives the original's output at every block, by one body or the other.

use super::{execute, keep, reloads, seeds};
use crate::common::*;
use crate::interpreter::{Argument, Launch};
use crate::random_ptx;

/// Returns settings that name a build, which gets its plan without ptxas.
fn named_build(scratch: &Scratch, keys: &str, build: &str) -> String {
    let entry = format!("[[kernel]]\nmatch = '*'\n{keys}\nmax_regs = 24\nbuild = '{build}'");
    format!("--ptxas none --config {}", scratch.write("regroom.toml", format!("version = 1\n{entry}")))
}

fn polynomial(block: [u32; 3]) -> Launch {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut floats = |count: u32| (0..count * block[0]).flat_map(|_| rng.f32().to_le_bytes()).collect();
    let buffers = vec![floats(48), floats(8), floats(8)];
    let batches = Argument::Bytes(1_u32.to_le_bytes().into());
    let arguments = vec![Argument::Buffer(0), Argument::Buffer(1), Argument::Buffer(2), batches];
    Launch { kernel: "polynomial".into(), grid: [1, 1, 1], block, dynamic_shared: 0, arguments, buffers }
}

#[test]
fn small_blocks_use_the_slab_and_large_ones_the_second_body() {
    let ir = read("examples/polynomial.ll");
    let original = Built::new(&ir, "").ptx;
    let built = Built::new(&ir, "--usual-block 32,2 --max-regs 32 --ptxas none");
    assert!(!built.ptx.contains(".maxntid") && built.kernel("polynomial")["max_threads"].is_null());
    assert!(built.log.contains("blocks of over 64 threads run a second body"), "{}", built.log);

    for block in [[1, 1, 1], [63, 1, 1], [64, 1, 1], [4, 4, 4], [65, 1, 1], [13, 5, 1], [33, 1, 2], [1024, 1, 1]] {
        let (launch, what) = (polynomial(block), format!("a block of {block:?}"));
        let outcome = execute(&built.ptx, &launch, &what);
        assert!(outcome.buffers == execute(&original, &launch, &what).buffers, "{what}");
        assert_eq!(reloads(&outcome) > 0, block.iter().product::<u32>() <= 64, "{what}");
    }
}

#[test]
fn random_kernels_keep_their_output_in_both_bodies() {
    let seeds = seeds(16);
    let scratch = Scratch::new();
    let mut ran = [0, 0];
    for seed in seeds.clone() {
        let kernel = random_ptx::kernel(seed);
        let expected = execute(&kernel.ptx, &kernel.launch, &format!("seed {seed}")).buffers;
        // The launch has 64 threads.
        for usual in [32, 63, 64] {
            let keys = format!("usual_block = {usual}\ndynamic_shared = {}", kernel.launch.dynamic_shared);
            let build = ["demote to 18 + recompute", "demote to 18 + pack"][seed as usize % 2];
            let ptx = Built::new(&kernel.ptx, &named_build(&scratch, &keys, build)).ptx;

            let what = format!("seed {seed} for {usual} threads");
            let outcome = execute(&ptx, &kernel.launch, &what);
            assert!(outcome.buffers == expected, "{} differs from the original", keep(&ptx, &what));
            if between(&ptx, ".entry k(", ".entry").contains("pmevent") {
                assert!(usual == 64 || reloads(&outcome) == 0, "{what}");
                ran[usize::from(usual < 64)] += 1;
            }
        }
    }
    println!("of the seeds {seeds:?}, the first body ran {} times, and the second {} times", ran[0], ran[1]);
    assert!(ran[0] > seeds.count() / 4 && ran[1] > ran[0]);
}

#[test]
fn a_stated_block_is_still_a_bound_and_may_make_a_second_body_needless() {
    let ir = read("examples/polynomial.ll");
    for (block, has_second_body) in [(256, true), (128, false)] {
        let ptx = Built::new(&ir, &format!("--block {block} --usual-block 128 --max-regs 32 --ptxas none")).ptx;
        assert!(ptx.contains(&format!(".maxntid {block}")));
        assert_eq!(ptx.contains("pmevent"), has_second_body);
    }
}

#[test]
fn dynamic_shared_memory_of_unknown_size_leaves_only_the_cap() {
    let ptx = Built::new(&read("examples/polynomial.ll"), "").ptx;
    let ptx = ptx.replace(".visible .entry", ".extern .shared .b32 tile[];\n.visible .entry");
    let ptx = ptx.replace("\tret;", "\tst.shared.b32 [tile], 0;\n\tret;");

    let capped = Built::new(&ptx, "--usual-block 128 --max-regs 32 --ptxas none");
    assert!(capped.log.contains("it gets no slab") && capped.ptx.contains(".maxnreg 32"), "{}", capped.log);
    assert_eq!(capped.kernel("polynomial")["static_shared"], 0);
    let stated = Built::new(&ptx, "--usual-block 128 --max-regs 32 --ptxas none --dynamic-shared 4");
    assert!(stated.kernel("polynomial")["static_shared"].as_u64() > Some(0));
}

#[test]
fn a_kernel_whose_stack_has_no_bound_gets_no_second_body() {
    let ptx = Built::new(&read("examples/polynomial.ll"), "").ptx.replace("\tret;", "\tcall again;\n\tret;");
    let ptx = ptx.replace(".visible .entry", ".func again() { call again; ret; }\n.visible .entry");
    let built = Built::new(&ptx, "--usual-block 128 --max-regs 32 --ptxas none");
    assert!(built.log.contains("its stack has no bound") && !built.ptx.contains("pmevent"), "{}", built.log);
    assert_eq!(built.kernel("polynomial")["static_shared"], 0);
}

/// nvdisasm is the oracle: the second body starts at its mark, and in this kernel it comes last.
#[test]
fn the_bodies_are_counted_apart_needs_ptxas() {
    let ir = read("examples/polynomial.ll");
    let scratch = Scratch::new();
    for (build, has_spills) in [("demote to 42 + recompute", false), ("demote to 46", true)] {
        let entry = format!("[[kernel]]\nmatch = '*'\nusual_block = 128\nmax_regs = 48\nbuild = '{build}'");
        let config = format!("--config {}", scratch.write("regroom.toml", format!("version = 1\n{entry}")));
        let built = Built::new(&ir, &config);

        let listing = disassembled(&built.ptx, "");
        let (first, second) = listing.split_once("PMTRIG").unwrap();
        let spills = |code: &str| -> u64 {
            let accesses = code.split_whitespace().filter(|word| word.starts_with("LDL") || word.starts_with("STL"));
            accesses.map(|opcode| if opcode.contains(".64") { 8 } else { 4 }).sum()
        };
        assert_eq!(spills(first) > 0, has_spills);
        assert!(first.contains("LDS") && !second.contains("LDS"));

        let chosen = &built.kernel("polynomial")["demotion"]["chosen"];
        assert_eq!(chosen["ptxas"]["local_traffic"], spills(first));
        assert_eq!(chosen["second_body"]["spills"], spills(second));
        assert_eq!(chosen["ptxas"]["blocks_per_sm"], 10);

        let (ptx, cubin) = (scratch.write("k.ptx", &built.ptx), scratch.path("k.cubin"));
        run("ptxas", &format!("-arch=sm_80 {ptx} -o {cubin}")).ok();
        let stack = PtxasReport::of(&built.ptx, "polynomial").figure("bytes stack frame");
        for input in [ptx, cubin] {
            let kernel = regroom(&format!("analyze {input} --format json")).json()["functions"][0].take();
            let apart = kernel["decision"]["change"]["second_body"]["stack"].as_i64().unwrap();
            assert_eq!(kernel["ptxas"]["stack_frame"], stack - apart);
            assert_eq!(stack > apart, has_spills);
            regroom(&format!("analyze {input} --budget spills={},stack={}", spills(first), stack - apart)).ok();
        }
    }
}
