//! CUDA source to IR.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{find, process};
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

/// The IR, and the PTX version that llc must be given for it.
///
/// No CUDA installation is used unless `flags` has `--cuda-path`.
pub(crate) fn cuda_to_ir(
    source: &Path,
    gpu: Gpu,
    flags: &[String],
    timeout: Option<Duration>,
) -> Result<(Vec<u8>, &'static str), Error> {
    let clang = find::named("clang", None, "REGROOM_CLANG")?.or_else(|| find::first_of(["clang-22", "clang"]));
    let mut command =
        Command::new(clang.ok_or_else(|| Error::tool("CUDA source needs clang 22; install it, or set REGROOM_CLANG"))?);
    // No newer than the GPU needs, so that older drivers can load it.
    let version = match gpu.capability() {
        ..=90 => "+ptx80",
        100 | 101 | 120 => "+ptx87",
        103 | 121 => "+ptx88",
        _ => "+ptx90",
    };
    command.args(["-x", "cuda", "--cuda-device-only", "-O3", "-S", "-emit-llvm", "-o", "-"]);
    command.args([format!("--cuda-gpu-arch={gpu}"), format!("--cuda-feature={version}")]);
    if !flags.iter().any(|flag| flag.starts_with("--cuda-path")) {
        command.args(["-nocudainc", "-nocudalib"]);
    }
    let finished = process::run(command.args(flags).arg(Path::new(".").join(source)), b"", timeout)?;
    match finished.status.map(|status| status.code()) {
        Some(Some(0)) => Ok((finished.stdout, version)),
        Some(Some(1)) => {
            Err(Error::input(format!("clang: {}", finished.stderr.lines().take(12).collect::<Vec<_>>().join("\n"))))
        }
        _ => Err(Error::tool(format!("clang crashed or timed out; to reproduce: {}", process::shell_line(&command)))),
    }
}
