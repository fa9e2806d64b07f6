//! Generated kernels run in the interpreter with and without overlay, under shuffled schedules.

use regex::Regex;

use super::generate::{self, KERNELS, THREADS};
use crate::common::*;
use crate::execution::{keep, seeds};
use crate::interpreter::{Argument, Launch, Program};

const BLOCKS: u32 = 2;
const SCHEDULES: u64 = 2;

fn launch(kernel: usize) -> Launch {
    let input = (0..THREADS).flat_map(|thread| (thread + 1).wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    Launch {
        kernel: format!("k{kernel}"),
        grid: [BLOCKS, 1, 1],
        block: [THREADS, 1, 1],
        dynamic_shared: 0,
        arguments: vec![Argument::Buffer(0), Argument::Buffer(1)],
        buffers: vec![input, vec![0; (4 * THREADS * BLOCKS) as usize]],
    }
}

/// Returns the kernels that have no race as they stand, each with its buffers afterwards.
fn sound_kernels(ptx: &str) -> Vec<(usize, Vec<Vec<u8>>)> {
    let program = Program::parse(ptx).unwrap();
    let mut sound = Vec::new();
    for kernel in 0..KERNELS {
        match program.run(&launch(kernel), 0) {
            Ok(outcome) => sound.push((kernel, outcome.buffers)),
            Err(error) => {
                let error = format!("{error:#}");
                assert!(error.contains("a race") || error.contains("poison"), "{error} in {}", keep(ptx, "overlay"));
            }
        }
    }
    sound
}

/// Asserts that each sound kernel of a module keeps its output under `flags`. Returns their entries in the table.
fn compare(seed: u64, ptx: &str, flags: &str) -> Vec<serde_json::Value> {
    let original = || keep(ptx, &format!("overlay {seed}"));
    let built = Built::new(ptx, flags);
    assert!(!built.log.contains("bug in regroom"), "{}: {}", original(), built.log);

    let program = Program::parse(&built.ptx).unwrap();
    let mut entries = Vec::new();
    for (kernel, expected) in sound_kernels(ptx) {
        for schedule in 1..=SCHEDULES {
            match program.run(&launch(kernel), seed * SCHEDULES + schedule) {
                Ok(outcome) => {
                    assert!(outcome.buffers == expected, "k{kernel} of {} has changed its output", original())
                }
                Err(error) => panic!("k{kernel} of {}: {error:#}", original()),
            }
        }
        entries.push(built.kernel(&format!("k{kernel}")).clone());
    }
    entries
}

#[test]
fn overlay_adds_no_race_and_changes_no_output() {
    let (mut kernels, mut overlaid) = (0, 0);
    for seed in seeds(60) {
        for entry in compare(seed, &generate::module(seed, false), "--overlay --ptxas none") {
            kernels += 1;
            overlaid += usize::from(entry["overlay"]["saved_bytes"].as_u64() > Some(0));
        }
    }
    println!("{overlaid} of {kernels} kernels were overlaid");
    assert!(3 * overlaid > kernels);
}

#[test]
fn a_slab_in_dead_arrays_adds_no_race_and_changes_no_output_needs_ptxas() {
    let (mut kernels, mut hosted) = (0, 0);
    for seed in seeds(3) {
        for entry in compare(seed, &generate::module(seed, true), "--overlay --max-regs 24 --strategy demote") {
            kernels += 1;
            let has_slab = entry["demotion"]["chosen"]["plan"]["slab_bytes"].as_u64() > Some(0);
            hosted += usize::from(has_slab && entry["overlay"]["slab_pool"].is_string());
        }
    }
    println!("{hosted} of {kernels} kernels have their slab in their own arrays");
    assert!(hosted > 0);
}

/// The tests above would mean nothing if any layout passed them.
#[test]
fn a_reckless_overlay_is_caught() {
    let (declaration, name) =
        (Regex::new(r"\.shared [^;]* array\w+\[\d+\];").unwrap(), Regex::new(r"array\d_\d").unwrap());
    let (mut kernels, mut caught) = (0, 0);
    for seed in 0..10 {
        let ptx = generate::module(seed, false);
        let undeclared = declaration.replace_all(&ptx, "");
        let reckless = name.replace_all(&undeclared, "common").replace("common[256]", "common[1024]");
        let program = Program::parse(&reckless).unwrap();
        for (kernel, expected) in sound_kernels(&ptx) {
            kernels += 1;
            caught +=
                usize::from(program.run(&launch(kernel), seed).ok().is_none_or(|outcome| outcome.buffers != expected));
        }
    }
    println!("{caught} of {kernels} kernels went wrong");
    assert!(2 * caught > kernels && caught < kernels);
}
