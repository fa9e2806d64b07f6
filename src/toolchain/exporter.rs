//! The reports of Nsight Systems and Nsight Compute have formats of their own. This module has those tools export them.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::interrupt::Tracked;
use super::process;
use super::ptxas::{temporary_folder, toolkit_program};
use crate::Error;

#[derive(Clone, Copy)]
pub(crate) enum Exporter {
    NsightSystems,
    NsightCompute,
}

/// A file that is removed when this is dropped.
pub(crate) struct Export {
    pub path: PathBuf,
    _folder: Tracked<TempDir>,
}

impl Exporter {
    /// Returns the tool whose report starts with these bytes.
    pub fn of_report(start: &[u8]) -> Option<Self> {
        if start.starts_with(b"NVIDIA Tegra Profiler Report") {
            Some(Self::NsightSystems)
        } else {
            start.starts_with(b"NVR\0").then_some(Self::NsightCompute)
        }
    }

    pub fn of_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "nsys-rep" | "qdrep" => Some(Self::NsightSystems),
            "ncu-rep" | "ncu-repz" => Some(Self::NsightCompute),
            _ => None,
        }
    }

    /// Exports a report as SQLite or as CSV. Messages call the report `name`.
    pub fn export(self, report: &Path, name: &str) -> Result<Export, Error> {
        let (tool, product, options): (_, _, &[&str]) = match self {
            Self::NsightSystems => ("nsys", "Nsight Systems", &["export", "--type", "sqlite"]),
            Self::NsightCompute => {
                let options = &["--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "mangled"];
                ("ncu", "Nsight Compute", options)
            }
        };
        let Some(program) = toolkit_program(tool) else {
            let report = shlex::try_quote(name).unwrap_or_default();
            let files = match self {
                Self::NsightSystems => format!("--output profile.sqlite {report}"),
                Self::NsightCompute => format!("--import {report} > profile.csv"),
            };
            return Err(Error::tool(format!(
                "only {product} can read its reports, and {tool} is neither on PATH nor in the CUDA toolkit\n\
                 Run this where it is installed, and give regroom the file that it writes:\n  {tool} {} {files}",
                options.join(" ")
            )));
        };

        let folder = temporary_folder()?;
        let path = folder.inner.path().join("export.sqlite");
        // A relative path could start with a dash.
        let report = std::path::absolute(report).unwrap_or_else(|_| report.to_owned());
        let mut command = Command::new(program);
        command.args(options);
        match self {
            Self::NsightSystems => command.arg("--output").arg(&path).arg(report),
            Self::NsightCompute => command.arg("--import").arg(report),
        };
        let finished = process::run(&mut command, b"", None)?;
        if !finished.succeeded() {
            let printed = format!("{}\n{}", String::from_utf8_lossy(&finished.stdout), finished.stderr);
            let complaint = printed.lines().find(|line| line.to_lowercase().contains("error"));
            let complaint = complaint.or(finished.stderr.lines().next_back()).unwrap_or("it does not say why");
            return Err(Error::input(format!(
                "{tool} cannot export the report, which may be cut short or from a later version: {}",
                complaint.replace(char::is_control, "?")
            )));
        }
        if let Self::NsightCompute = self {
            let written = std::fs::write(&path, finished.stdout);
            written.map_err(|error| Error::tool(format!("cannot write a temporary file: {error}")))?;
        }
        if !path.is_file() {
            return Err(Error::tool(format!("{tool} has exported nothing")));
        }
        Ok(Export { path, _folder: folder })
    }
}
