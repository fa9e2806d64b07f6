//! This module compiles CUDA source: to IR with clang, or to PTX with nvcc.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::find;
use super::process::{self, Finished};
use super::ptxas::{Ptxas, temporary_folder};
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

/// An error quotes no more of a compiler's diagnostics than this.
const MOST_LINES: usize = 12;

pub(crate) struct DeviceCode {
    pub ir: Vec<u8>,
    /// llc must be given this PTX version, such as `+ptx80`, to compile the IR.
    pub ptx_feature: &'static str,
}

/// Compiles the device side of `source`. No CUDA installation is used unless `flags` has `--cuda-path`.
pub(crate) fn cuda_to_ir(
    source: &Path,
    gpu: Gpu,
    flags: &[String],
    timeout: Option<Duration>,
) -> Result<DeviceCode, Error> {
    let ptx_feature = ptx_feature(gpu);
    let mut command = Command::new(find_clang()?);
    command.args(["-x", "cuda", "--cuda-device-only", "-O3", "-S", "-emit-llvm", "-o", "-"]);
    command.args([format!("--cuda-gpu-arch={gpu}"), format!("--cuda-feature={ptx_feature}")]);
    if !flags.iter().any(|flag| flag.starts_with("--cuda-path")) {
        command.args(["-nocudainc", "-nocudalib"]);
    }
    command.args(flags);

    let finished = compile("clang", command, source, timeout, |code| code == 1)?;
    Ok(DeviceCode { ir: finished.stdout, ptx_feature })
}

fn find_clang() -> Result<PathBuf, Error> {
    if let Some(clang) = find::named("clang", None, "REGROOM_CLANG")? {
        return Ok(clang);
    }
    find::first_of(["clang-22", "clang"])
        .ok_or_else(|| Error::tool("CUDA source needs clang 22; install it, or set REGROOM_CLANG"))
}

/// Chooses a PTX version that is no newer than the GPU needs, so that older drivers can load the code.
fn ptx_feature(gpu: Gpu) -> &'static str {
    match gpu.capability() {
        ..=90 => "+ptx80",
        100 | 101 | 120 => "+ptx87",
        103 | 121 => "+ptx88",
        _ => "+ptx90",
    }
}

pub(crate) fn cuda_to_ptx(
    source: &Path,
    gpu: Gpu,
    flags: &[String],
    ptxas: Option<&Ptxas>,
    timeout: Option<Duration>,
) -> Result<Vec<u8>, Error> {
    // nvcc puts paths into shell commands, where it leaves these characters their meaning.
    if source.to_string_lossy().contains(['$', '`', '"', '\\']) {
        return Err(Error::input(format!("nvcc would hand a part of the path {} to a shell", source.display())));
    }
    let folder = temporary_folder()?;
    let output = folder.inner.path().join("kernel.ptx");

    let mut command = Command::new(find_nvcc(ptxas)?);
    command.args(["-ptx", "-x", "cu", &format!("-arch={gpu}")]).args(flags).arg("-o").arg(&output);
    compile("nvcc", command, source, timeout, |_| true)?;
    std::fs::read(&output).map_err(|error| Error::tool(format!("nvcc wrote no PTX: {error}")))
}

/// The nvcc beside ptxas comes first, since another may write PTX that is too new for it.
fn find_nvcc(ptxas: Option<&Ptxas>) -> Result<PathBuf, Error> {
    if let Some(nvcc) = find::named("nvcc", None, "REGROOM_NVCC")? {
        return Ok(nvcc);
    }
    let beside = ptxas.map(|ptxas| ptxas.path.with_file_name("nvcc"));
    find::first_of(beside.into_iter().chain(["nvcc".into()]))
        .ok_or_else(|| Error::tool("cannot find nvcc; put it on PATH, or set REGROOM_NVCC"))
}

/// Runs the compiler `name` on `source`. `blames_source` says which of its exit codes for failure are not a crash.
fn compile(
    name: &str,
    mut command: Command,
    source: &Path,
    timeout: Option<Duration>,
    blames_source: fn(i32) -> bool,
) -> Result<Finished, Error> {
    // A name that starts with a dash would be taken for an option.
    command.arg(Path::new(".").join(source));

    let finished = process::run(&mut command, b"", timeout)?;
    match finished.status.and_then(|status| status.code()) {
        Some(0) => Ok(finished),
        Some(code) if blames_source(code) => {
            let diagnostics: Vec<&str> = finished.stderr.lines().take(MOST_LINES).collect();
            Err(Error::input(format!("{name}: {}", diagnostics.join("\n"))))
        }
        _ => Err(Error::tool(format!("{name} crashed or timed out; to reproduce: {}", process::shell_line(&command)))),
    }
}
