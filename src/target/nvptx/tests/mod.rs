//! What regroom assumes about ptxas and the GPU, held against NVIDIA's own tools.

mod occupancy;
mod rounding;

use std::path::PathBuf;
use std::process::Command;

/// A file of NVIDIA's, where `tools/test` installs it.
fn nvidia(file: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("wheels/nvidia/cu13").join(file)
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; tools/test installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
