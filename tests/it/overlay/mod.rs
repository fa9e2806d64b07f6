//! Tests of `--overlay`, and of the report on lifetimes.

mod cases;
mod cub;
mod generate;
mod random;
mod roles;

use crate::interpreter::{Argument, Launch, Program};

/// Runs one block of a kernel that takes an input and an output of `words` each. Returns those two, as words.
#[track_caller]
fn run_block(ptx: &str, kernel: &str, threads: u32, words: u32) -> [Vec<u32>; 2] {
    let input = (1..=words).flat_map(|word| word.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    let launch = Launch {
        kernel: kernel.to_owned(),
        grid: [1; 3],
        block: [threads, 1, 1],
        dynamic_shared: 0,
        arguments: vec![Argument::Buffer(0), Argument::Buffer(1)],
        buffers: vec![input, vec![0; 4 * words as usize]],
    };
    let outcome = Program::parse(ptx).unwrap().run(&launch, 1).unwrap_or_else(|error| panic!("{kernel}: {error:#}"));
    [0, 1].map(|buffer| outcome.buffers[buffer].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}
