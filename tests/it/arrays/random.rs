//! Random kernels run in the interpreter before and after their arrays have moved.

use super::{generate, with_build, words};
use crate::common::*;
use crate::execution::{execute, keep, reloads, seeds};
use crate::interpreter::{Argument, Launch};

fn launch(seed: u64, block: [u32; 3]) -> Launch {
    let mut rng = fastrand::Rng::with_seed(seed);
    Launch {
        kernel: "k".into(),
        grid: [1; 3],
        block,
        dynamic_shared: 0,
        arguments: vec![Argument::Buffer(0), Argument::Buffer(1)],
        buffers: vec![words((0..96).map(|_| rng.u32(..))), vec![0; 4 * 96]],
    }
}

/// The front ends take turns: nvcc, and clang at two levels, once with local pointers of 32 bits.
fn ptx_of(seed: u64) -> String {
    let scratch = Scratch::new();
    let source = scratch.write("k.cu", generate::source(seed));
    match seed % 4 {
        0 => run("nvcc", &format!("-arch=sm_80 -w -ptx {source} -o /dev/stdout")).ok(),
        1 => Built::new(&cuda_to_ir(&source, "-O3"), "").ptx,
        2 => Built::new(&cuda_to_ir(&source, "-O1"), "").ptx,
        _ => pipe("llc-22", "-mcpu=sm_80 --nvptx-short-ptr", &cuda_to_ir(&source, "-O2 -fcuda-short-ptr")).ok(),
    }
}

fn moving(numbers: &[usize]) -> String {
    format!("move arrays {}", numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
}

#[test]
fn random_kernels_keep_their_output_needs_ptxas() {
    let (mut found, mut moved, mut with_plan) = (0, 0, 0);
    for seed in seeds(8) {
        let ptx = ptx_of(seed);
        let listed = Built::new(&ptx, "--no-spills --block 20,2");
        assert!(!listed.log.contains("bug in regroom"), "seed {seed}: {}", listed.log);
        let arrays = listed.kernel("k")["demotion"]["local_arrays"].as_array().cloned().unwrap_or_default();
        // Any other reason is the goal's own, and a named build overrides it.
        let can_move = |reason: &str| !["address", "pointer", "plain loads"].iter().any(|word| reason.contains(word));
        let is_movable = |&number: &usize| arrays[number - 1]["stays_because"].as_str().is_none_or(can_move);
        let all: Vec<usize> = (1..=arrays.len()).filter(is_movable).collect();
        (found, moved) = (found + arrays.len(), moved + all.len());
        if all.is_empty() {
            continue;
        }

        let one = [all[seed as usize / 4 % all.len()]];
        let builds = [
            ("block = [20, 2]", 255, moving(&all), [20, 2, 1]),
            ("block = 64", 32, moving(&one) + " + demote to 16 + recompute", [64, 1, 1]),
            ("usual_block = 32", 64, moving(&one), [[32, 1, 1], [48, 2, 1]][seed as usize / 2 % 2]),
        ];
        for (keys, cap, build, block) in builds {
            // The callees serve the larger blocks too, so they keep their arrays.
            if keys.contains("usual") && ptx.contains("call") {
                continue;
            }
            let what = format!("seed {seed}, {keys}, {build}");
            let original = keep(&ptx, &format!("arrays {seed}"));
            let built = with_build(&ptx, keys, cap, &build);
            let launch = launch(seed, block);
            let outcome = execute(&built.ptx, &launch, &what);
            assert!(
                outcome.buffers == execute(&ptx, &launch, &what).buffers,
                "{} differs from {original}",
                keep(&built.ptx, &what)
            );
            assert_eq!(reloads(&outcome) > 0, block != [48, 2, 1], "{what}");
            with_plan += usize::from(built.ptx.contains("ld.volatile.shared"));
        }
    }
    println!("{moved} of {found} arrays moved, and {with_plan} kernels also had a plan");
    assert!(4 * moved > 3 * found && with_plan > 0);
}
