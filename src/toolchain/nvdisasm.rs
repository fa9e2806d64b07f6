//! This module finds nvdisasm and runs it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ptxas::temporary_folder;
use super::{find, process};
use crate::Error;
use crate::sass::{self, Instruction};

/// This variable names nvdisasm, or turns it off with `none`.
const VARIABLE: &str = "REGROOM_NVDISASM";

pub(crate) struct Nvdisasm {
    pub path: PathBuf,
    timeout: Option<Duration>,
}

impl Nvdisasm {
    /// The one beside `ptxas` comes first, because it can read what that writes.
    pub fn find(ptxas: Option<&Path>, timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        if std::env::var_os(VARIABLE).is_some_and(|name| name == "none") {
            return Ok(None);
        }
        let mut places = Vec::new();
        if let Some(ptxas) = ptxas {
            places.push(ptxas.with_file_name("nvdisasm"));
            places.extend(ptxas.canonicalize().map(|real| real.with_file_name("nvdisasm")));
        }
        places.extend(super::ptxas::usual_places().into_iter().map(|ptxas| ptxas.with_file_name("nvdisasm")));

        let path = find::named("nvdisasm", None, VARIABLE)?.or_else(|| find::first_of(places));
        Ok(path.map(|path| Self { path, timeout }))
    }

    /// Returns the instructions of the functions with these `symbols`, by the functions' names.
    pub fn disassemble(&self, cubin: &[u8], symbols: &[usize]) -> Result<FxHashMap<String, Vec<Instruction>>, Error> {
        let folder = temporary_folder()?;
        let file = folder.inner.path().join("module.cubin");
        std::fs::write(&file, cubin).map_err(|error| Error::tool(format!("cannot write a temporary file: {error}")))?;

        let symbols: Vec<String> = symbols.iter().map(usize::to_string).collect();
        let mut command = find::guarded_command(&self.path);
        command.args(["-c", "-plr", "-lrm", "narrow", "-fun", &symbols.join(",")]).arg(&file);
        let finished = process::run(&mut command, b"", self.timeout)?;
        match finished.status {
            None => Err(Error::tool("nvdisasm ran out of time")),
            Some(status) if !status.success() => {
                let reason = finished.stderr.lines().next().unwrap_or_default();
                let reason = reason.split_once(": ").map_or(reason, |(_, message)| message);
                Err(Error::tool(format!("nvdisasm ended with {status}: {reason}")))
            }
            Some(_) => Ok(sass::parse_listing(&String::from_utf8_lossy(&finished.stdout))),
        }
    }
}
