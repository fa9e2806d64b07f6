//! These tests cover the move of a thread's arrays to shared memory.

mod cases;
mod generate;
mod random;

use crate::common::*;

/// Compiles the module under an entry that names a build. `launch` has the entry's other keys.
fn with_build(module: &str, launch: &str, cap: u32, build: &str) -> Built {
    let scratch = Scratch::new();
    let settings = format!("version = 1\n[[kernel]]\nmatch = '*'\n{launch}\nmax_regs = {cap}\nbuild = '{build}'");
    Built::new(module, &format!("--config {}", scratch.write("regroom.toml", settings)))
}

fn words(values: impl Iterator<Item = u32>) -> Vec<u8> {
    values.flat_map(u32::to_le_bytes).collect()
}
