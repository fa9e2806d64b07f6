//! Finds and runs NVIDIA's tools.

use std::path::PathBuf;
use std::process::Command;

/// Returns a file of NVIDIA's, where `tools/test` installs it.
pub fn nvidia(file: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("wheels/nvidia/cu13").join(file)
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; tools/test installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
