//! This module runs clang: to compile CUDA source to IR, and to learn which ptxas it would use.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{find, process};
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

/// An error quotes no more of clang's diagnostics than this.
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
    // A name that starts with a dash would be taken for an option.
    command.arg(Path::new(".").join(source));

    let finished = process::run(&mut command, b"", timeout)?;
    match finished.status.and_then(|status| status.code()) {
        Some(0) => Ok(DeviceCode { ir: finished.stdout, ptx_feature }),
        Some(1) => {
            let diagnostics: Vec<&str> = finished.stderr.lines().take(MOST_LINES).collect();
            Err(Error::input(format!("clang: {}", diagnostics.join("\n"))))
        }
        _ => Err(Error::tool(format!("clang crashed or timed out; to reproduce: {}", process::shell_line(&command)))),
    }
}

/// Returns the ptxas that `clang` would run for these arguments, or `None` if it would run none.
pub(crate) fn ptxas_of_clang(clang: &OsStr, arguments: &[OsString]) -> Result<Option<OsString>, Error> {
    // With `-###`, clang lists its commands and runs none. If it fails, its real run will say why.
    let finished = process::run(Command::new(clang).arg("-###").args(arguments), b"", None)?;
    for line in finished.stderr.lines() {
        if let Some(words) = shlex::split(line)
            && let [program, options @ ..] = words.as_slice()
            && ["--gpu-name", "--output-file"].iter().all(|wanted| options.iter().any(|option| option == wanted))
            && options.first().is_some_and(|first| first == "-m64" || first == "-m32")
        {
            if program.contains(char::REPLACEMENT_CHARACTER) {
                return Err(Error::input(format!("the path of clang's ptxas, `{program}`, is not UTF-8")));
            }
            return Ok(Some(program.into()));
        }
    }
    Ok(None)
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
