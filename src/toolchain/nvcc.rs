//! This module runs nvcc, to compile CUDA source to PTX.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::ptxas::{Ptxas, temporary_folder};
use super::{find, process};
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

/// An error quotes no more of nvcc's diagnostics than this.
const MOST_LINES: usize = 12;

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
    // A name that starts with a dash would be taken for an option.
    command.arg(Path::new(".").join(source));

    let finished = process::run(&mut command, b"", timeout)?;
    match finished.status.and_then(|status| status.code()) {
        Some(0) => std::fs::read(&output).map_err(|error| Error::tool(format!("nvcc wrote no PTX: {error}"))),
        Some(_) => {
            let diagnostics: Vec<&str> = finished.stderr.lines().take(MOST_LINES).collect();
            Err(Error::input(format!("nvcc: {}", diagnostics.join("\n"))))
        }
        None => Err(Error::tool(format!("nvcc crashed or timed out; to reproduce: {}", process::shell_line(&command)))),
    }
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
