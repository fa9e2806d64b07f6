//! This module finds llvm-objdump, and has it disassemble AMD's code objects.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::ptxas::temporary_folder;
use super::{find, process};
use crate::Error;

/// This variable names llvm-objdump, or turns it off with `none`.
const VARIABLE: &str = "REGROOM_OBJDUMP";

pub(crate) const INSTALL_OBJDUMP: &str = "it comes with ROCm and with LLVM, and REGROOM_OBJDUMP can name it";

pub(crate) struct Objdump {
    pub path: PathBuf,
    timeout: Option<Duration>,
}

impl Objdump {
    /// ROCm's own comes first, because it knows the GPUs that ROCm's compiler does.
    pub fn find(timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        if std::env::var_os(VARIABLE).is_some_and(|name| name == "none") {
            return Ok(None);
        }
        let roots = std::env::var_os("ROCM_PATH").into_iter().chain(["/opt/rocm".into()]);
        let of_rocm = roots.map(|root| Path::new(&root).join("llvm/bin/llvm-objdump"));
        let of_llvm = ["-22", "-21", "-20", "-19", ""].map(|version| format!("llvm-objdump{version}").into());
        let path = find::named("llvm-objdump", None, VARIABLE)?.or_else(|| find::first_of(of_rocm.chain(of_llvm)));
        Ok(path.map(|path| Self { path, timeout }))
    }

    /// Returns the listing of these `functions`.
    pub fn disassemble(&self, code_object: &[u8], functions: &[&str]) -> Result<String, Error> {
        let folder = temporary_folder()?;
        let write = |name: &str, bytes: &[u8]| {
            let path = folder.inner.path().join(name);
            let written = std::fs::write(&path, bytes);
            written.map(|()| path).map_err(|error| Error::tool(format!("cannot write a temporary file: {error}")))
        };
        // The names of templates would not fit on a command line.
        let names = functions.join(",").replace('\\', "\\\\").replace('"', "\\\"");
        let mut options = std::ffi::OsString::from("@");
        options.push(write("options", format!("\"--disassemble-symbols={names}\"").as_bytes())?);

        let mut command = find::guarded_command(&self.path);
        command.arg("--disassemble-zeroes").arg(options).arg(write("module.hsaco", code_object)?);
        let finished = process::run(&mut command, b"", self.timeout)?;
        match finished.status {
            None => Err(Error::tool("llvm-objdump ran out of time")),
            Some(status) if !status.success() => {
                let reason = finished.stderr.lines().next().unwrap_or_default();
                // What comes before that names the temporary file.
                let reason = reason.split_once("': ").map_or(reason, |(_, message)| message);
                Err(Error::tool(format!("llvm-objdump ended with {status}: {reason}")))
            }
            Some(_) => Ok(String::from_utf8_lossy(&finished.stdout).into_owned()),
        }
    }
}
