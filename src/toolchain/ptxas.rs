//! The ptxas driver.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::cubin::{self, Traffic};
use super::interrupt::{Leftover, track};
use super::{find, process};
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

#[derive(Clone, Debug)]
pub(crate) struct Ptxas {
    pub path: PathBuf,
    timeout: Option<Duration>,
}

/// What `ptxas -v` says of one kernel, its callees included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    pub registers: u32,
    pub static_shared: u64,
    pub stack_frame: u32,
    pub spill_stores: u32,
    pub spill_loads: u32,
}

/// The inner error is ptxas's reason for rejecting its input.
type Verdict<T> = Result<Result<T, String>, Error>;

impl Ptxas {
    /// `None` if there is none, or if it is named as `none`.
    pub fn find(given: Option<&Path>, timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        const VARIABLE: &str = "REGROOM_PTXAS";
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
        Ok(path.map(|path| Self { path, timeout }))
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

    pub fn assemble(&self, ptx: &str, gpu: Gpu, kernel: &str) -> Verdict<(Resources, Traffic)> {
        self.and_read(self.run(ptx, gpu, &["-e", kernel])?, |(log, cubin)| {
            let mut kernels = read_kernels(&log);
            Some((kernels.remove(kernel)?, cubin::traffic(&cubin, |function| !kernels.contains_key(function))?))
        })
    }

    pub fn binary(&self, ptx: &str, gpu: Gpu, kernel: &str) -> Verdict<(Resources, Vec<u8>)> {
        self.and_read(self.run(ptx, gpu, &["-e", kernel])?, |(log, cubin)| {
            Some((read_kernels(&log).remove(kernel)?, cubin))
        })
    }

    fn and_read<A, B>(&self, accepted: Result<A, String>, read: impl Fn(A) -> Option<B>) -> Verdict<B> {
        accepted.map_or_else(|reason| Ok(Err(reason)), |output| read(output).map(Ok).ok_or_else(|| self.unreadable()))
    }

    /// Every kernel of the module by name, or `only` one.
    pub fn assemble_all(&self, ptx: &str, gpu: Gpu, only: Option<&str>) -> Verdict<BTreeMap<String, Resources>> {
        let flags = only.map_or(vec![], |kernel| vec!["-e", kernel]);
        Ok(self.run(ptx, gpu, &flags)?.map(|(log, _)| read_kernels(&log)))
    }

    /// Its report and its binary.
    fn run(&self, ptx: &str, gpu: Gpu, flags: &[&str]) -> Verdict<(String, Vec<u8>)> {
        let no_scratch =
            |error: std::io::Error| Error::tool(format!("cannot use a temporary folder for ptxas: {error}"));
        let make = || tempfile::Builder::new().prefix("regroom-").tempdir();
        let tracked = track(make, |folder| Leftover::Path(folder.path().into())).map_err(no_scratch)?;
        let folder = &tracked.inner;
        let (source, binary) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
        std::fs::write(&source, ptx).map_err(no_scratch)?;
        let mut command = Command::new(&self.path);
        command.args([&format!("-arch={gpu}"), "-v"]).args(flags).arg(&source).arg("-o").arg(&binary);
        let finished = process::run(&mut command, b"", self.timeout)?;
        let Some(status) = finished.status else {
            let seconds = self.timeout.unwrap_or_default().as_secs_f64();
            return Err(Error::tool(format!("ptxas timed out after {seconds} s; --timeout gives it longer")));
        };
        if let Some(signal @ (libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) = status.signal() {
            return Err(Error::tool(format!("ptxas was stopped from outside, by signal {signal}")));
        }
        if !status.success() {
            let complaint = finished.stderr.lines().find(|line| line.contains("error") || line.contains("fatal"));
            let reason =
                complaint.map(|line| line.split_once(" : ").map_or(line, |(_, reason)| reason).trim().to_owned());
            return Ok(Err(reason.unwrap_or_else(|| format!("ptxas ended with {status}"))));
        }
        Ok(Ok((finished.stderr, std::fs::read(&binary).map_err(|_| self.unreadable())?)))
    }

    fn unreadable(&self) -> Error {
        Error::tool(format!("`{}` did not answer as ptxas does", self.path.display()))
    }
}

/// With full debug information, ptxas compiles every kernel even when it is asked for one.
fn read_kernels(log: &str) -> BTreeMap<String, Resources> {
    let kernel = |report: &str| Some((report.split('\'').next()?.to_owned(), read_report(report)?));
    log.split("Compiling entry function '").skip(1).filter_map(kernel).collect()
}

fn read_report(log: &str) -> Option<Resources> {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(-?\d+) (?:bytes )?(registers|smem|stack frame|cumulative stack|spill stores|spill loads)")
            .expect("valid pattern")
    });
    let figures = |name: &'static str| {
        let lines = log.lines().filter(|line| !line.contains("warning"));
        let found = lines.flat_map(|line| FIGURE.captures_iter(line)).filter(move |found| &found[2] == name);
        // Under the spilling pragma ptxas can report a negative number of bytes.
        found.map(|found| found[1].parse::<u32>().unwrap_or(0))
    };
    Some(Resources {
        registers: figures("registers").next()?,
        static_shared: figures("smem").next().unwrap_or(0).into(),
        stack_frame: figures("stack frame").chain(figures("cumulative stack")).max().unwrap_or(0),
        spill_stores: figures("spill stores").sum(),
        spill_loads: figures("spill loads").sum(),
    })
}
