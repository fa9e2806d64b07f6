//! The ptxas driver.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::assembled::{self, Assembled};
use super::interrupt::{Leftover, track};
use super::{find, process};
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, ptx};

/// These would take the input, the output or the GPU out of regroom's hands.
const RESERVED_FLAGS: [&str; 8] =
    ["-o", "--output-file", "-e", "--entry", "-arch", "--gpu-name", "-ias", "--input-as-string"];

#[derive(Clone, Debug)]
pub(crate) struct Ptxas {
    pub path: PathBuf,
    /// The user's, which are given to every run.
    pub flags: Vec<String>,
    timeout: Option<Duration>,
}

/// The inner error is ptxas's reason for rejecting its input.
type Verdict<T> = Result<Result<T, String>, Error>;

impl Ptxas {
    /// `None` if there is none, or if it is named as `none`.
    pub fn find(given: Option<&Path>, flags: &[String], timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        const VARIABLE: &str = "REGROOM_PTXAS";
        let mut names = flags.iter().map(|flag| flag.split('=').next().unwrap_or(flag));
        if let Some(flag) = names.find(|name| RESERVED_FLAGS.contains(name)) {
            return Err(Error::input(format!(
                "ptxas cannot be given {flag}: regroom chooses its files and kernels, and --mcpu its GPU"
            )));
        }
        if given
            .map(|path| path.as_os_str().to_owned())
            .or_else(|| std::env::var_os(VARIABLE))
            .is_some_and(|name| name == "none")
        {
            return Ok(None);
        }
        let toolkits =
            ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
        let usual = std::iter::once("ptxas".into()).chain(toolkits.map(|root| Path::new(&root).join("bin/ptxas")));
        let path = find::named("ptxas", given, VARIABLE)?.or_else(|| find::first_of(usual));
        Ok(path.map(|path| Self { path, flags: flags.to_vec(), timeout }))
    }

    pub fn version(&self) -> Result<String, Error> {
        let banner = process::run(Command::new(&self.path).arg("--version"), b"", self.timeout)?.stdout;
        let version = String::from_utf8_lossy(&banner)
            .split_once(", V")
            .and_then(|(_, rest)| Some(rest.lines().next()?.to_owned()));
        version.ok_or_else(|| {
            Error::tool(format!("`{}` is not ptxas: its --version names no release", self.path.display()))
        })
    }

    /// Assembles every kernel of the module, or `only` one.
    pub fn assemble(&self, ptx: &str, gpu: Gpu, only: Option<&str>) -> Verdict<Assembled> {
        let no_scratch =
            |error: std::io::Error| Error::tool(format!("cannot use a temporary folder for ptxas: {error}"));
        let make = || tempfile::Builder::new().prefix("regroom-").tempdir();
        let tracked = track(make, |folder| Leftover::Path(folder.path().into())).map_err(no_scratch)?;
        let folder = &tracked.inner;
        let (source, binary) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
        std::fs::write(&source, ptx).map_err(no_scratch)?;
        let mut command = Command::new(&self.path);
        command.args([&format!("-arch={gpu}"), "-v"]).args(&self.flags);
        if let Some(kernel) = only {
            command.args(["-e", kernel]);
        }
        command.arg(&source).arg("-o").arg(&binary);
        let finished = process::run(&mut command, b"", self.timeout)?;
        let Some(status) = finished.status else {
            let seconds = self.timeout.unwrap_or_default().as_secs_f64();
            return Err(Error::tool(format!("ptxas timed out after {seconds} s; --timeout gives it longer")));
        };
        if let Some(signal @ (libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) = status.signal() {
            return Err(Error::tool(format!("ptxas was stopped from outside, by signal {signal}")));
        }
        if !status.success() {
            return Ok(Err(assembled::rejection(&finished.stderr).unwrap_or(format!("ptxas ended with {status}"))));
        }
        let is_debug =
            ptx::is_debug_build(ptx) || self.flags.iter().any(|flag| flag == "-g" || flag == "--device-debug");
        let binary = std::fs::read(&binary).map_err(|_| self.unreadable())?;
        Assembled::new(&finished.stderr, binary, is_debug).map(Ok).ok_or_else(|| self.unreadable())
    }

    pub fn unreadable(&self) -> Error {
        Error::tool(format!("`{}` did not answer as ptxas does", self.path.display()))
    }
}
