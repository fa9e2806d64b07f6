//! This module finds nvdisasm and runs it.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ptxas::temporary_folder;
use super::{find, process, wheels};
use crate::Error;
use crate::sass::{self, Instruction};

/// This variable names nvdisasm, or turns it off with `none`.
const VARIABLE: &str = "REGROOM_NVDISASM";

pub(crate) struct Nvdisasm {
    pub path: PathBuf,
    /// These are asked when that one refuses a cubin, as it does those for a GPU that it does not know.
    pub others: Vec<PathBuf>,
    timeout: Option<Duration>,
}

impl Nvdisasm {
    /// The one beside `ptxas` comes first, because it can read what that writes.
    pub fn find(ptxas: Option<&Path>, timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        if std::env::var_os(VARIABLE).is_some_and(|name| name == "none") {
            return Ok(None);
        }
        if let Some(path) = find::named("nvdisasm", None, VARIABLE)? {
            return Ok(Some(Self { path, others: Vec::new(), timeout }));
        }
        let mut places = Vec::new();
        if let Some(ptxas) = ptxas {
            places.push(ptxas.with_file_name("nvdisasm"));
            places.extend(ptxas.canonicalize().map(|real| real.with_file_name("nvdisasm")));
        }
        places.extend(super::ptxas::usual_places().into_iter().map(|ptxas| ptxas.with_file_name("nvdisasm")));

        let mut found: Vec<PathBuf> = find::first_of(places).into_iter().collect();
        for program in wheels::programs(&["nvdisasm"]).concat() {
            if !found.iter().any(|other| other.canonicalize().ok() == program.canonicalize().ok()) {
                found.push(program);
            }
        }
        Ok(found.split_first().map(|(path, others)| Self { path: path.clone(), others: others.to_vec(), timeout }))
    }

    /// Returns the instructions of the functions with these `symbols`, by the functions' names.
    ///
    /// `with_marks` asks for the registers of each instruction too, which is slower and fails on some cubins.
    pub fn disassemble(
        &self,
        cubin: &[u8],
        symbols: &[usize],
        with_marks: bool,
    ) -> Result<FxHashMap<String, Vec<Instruction>>, Error> {
        let folder = temporary_folder()?;
        let file = folder.inner.path().join("module.cubin");
        std::fs::write(&file, cubin).map_err(|error| Error::tool(format!("cannot write a temporary file: {error}")))?;

        let symbols: Vec<String> = symbols.iter().map(usize::to_string).collect();
        let run = |program: &Path| {
            let mut command = find::guarded_command(program);
            if with_marks {
                command.args(["-plr", "-lrm", "narrow"]);
            }
            command.args(["-c", "-fun", &symbols.join(",")]).arg(&file);
            let finished = process::run(&mut command, b"", self.timeout)?;
            match finished.status {
                None => Err(Error::tool("nvdisasm ran out of time")),
                Some(status) if !status.success() => Ok(Err(refusal(status, &finished.stderr))),
                Some(_) => Ok(Ok(sass::parse_listing(&String::from_utf8_lossy(&finished.stdout)))),
            }
        };

        let answer = run(&self.path)?;
        if answer.is_err() {
            for other in &self.others {
                if let Ok(Ok(listing)) = run(other) {
                    return Ok(listing);
                }
            }
        }
        answer
    }
}

fn refusal(status: ExitStatus, log: &str) -> Error {
    if log.contains("Std Elf to Old format") {
        return Error::tool(format!(
            "nvdisasm follows registers only in cubins of its own major version of CUDA; set {VARIABLE} to one of the \
             version that made the cubin"
        ));
    }
    let reason = log.lines().next().unwrap_or_default();
    let reason = reason.split_once(": ").map_or(reason, |(_, message)| message);
    Error::tool(format!("nvdisasm ended with {status}: {reason}"))
}
