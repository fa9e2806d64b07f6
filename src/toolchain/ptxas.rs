//! This module finds ptxas and runs it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;

use super::assembled::Assembled;
use super::cache::{self, Cache};
use super::interrupt::{Leftover, Tracked, track};
use super::process::{self, Finished};
use super::ptxas_log::Objection;
use super::watch::Watch;
use super::wheels::{self, INSTALL_TOOLS, Wheel};
use super::{find, ptxas_log};
use crate::diagnostic::Flag;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, ptx};

/// This variable names ptxas when the command line does not.
const VARIABLE: &str = "REGROOM_PTXAS";

/// These flags would take the input, the output or the GPU out of regroom's hands.
const RESERVED_FLAGS: [&str; 8] =
    ["-o", "--output-file", "-e", "--entry", "-arch", "--gpu-name", "-ias", "--input-as-string"];

#[derive(Clone, Debug)]
pub(crate) struct Ptxas {
    pub path: PathBuf,
    /// The user's flags, which are given to every run.
    pub flags: Vec<String>,
    /// Without one, a run may take any time as long as it does not hang.
    timeout: Option<Duration>,
}

/// Why ptxas made no binary of a module.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The text is ptxas's complaint about the module.
    #[error("{0}")]
    Rejected(String),
    /// The text says how ptxas itself went wrong.
    #[error("{0}")]
    Crashed(String),
}

impl Failure {
    /// Returns `None` for a run that succeeded.
    fn of(status: ExitStatus, log: &str) -> Option<Self> {
        // A shell that runs ptxas reports a signal as 128 plus its number. ptxas's own code for an error is 255.
        let is_signal = status.code().is_none_or(|code| (129..=192).contains(&code));
        match ptxas_log::rejection(log) {
            _ if status.success() => None,
            Some(reason) if ptxas_log::is_crash(&reason) => Some(Self::Crashed(reason)),
            Some(reason) if !is_signal => Some(Self::Rejected(reason)),
            _ => Some(Self::Crashed(format!("ptxas ended with {status}"))),
        }
    }

    /// Returns the cause of a rejection that lies with one kernel.
    pub fn objection(&self) -> Option<Objection> {
        if let Self::Rejected(reason) = self { ptxas_log::objection(reason) } else { None }
    }

    /// Returns the function of another module for want of which ptxas has rejected this one.
    pub fn outside_function(&self) -> Option<&str> {
        let Self::Rejected(reason) = self else { return None };
        let (complaint, rest) = reason.split_once(" '")?;
        let (name, _) = rest.split_once('\'')?;
        matches!(complaint, "Unresolved extern function" | "Cannot take address of function").then_some(name)
    }
}

impl Ptxas {
    /// Returns `None` if there is no ptxas, or if the user names it as `none`.
    ///
    /// `gpu` serves only to choose among the releases that Python's packages have.
    pub fn find(
        given: Option<&Path>,
        flags: &[String],
        gpu: Option<Gpu>,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>, Error> {
        reject_reserved_flags(flags)?;
        if is_turned_off(given) {
            return Ok(None);
        }
        let path = find::named("ptxas", given, VARIABLE)?.or_else(|| find::first_of(usual_places()));
        let path = path.or_else(|| in_wheels(&[Wheel::Nvidia, Wheel::Triton], gpu));
        Ok(path.map(|path| Self { path, flags: flags.to_vec(), timeout }))
    }

    /// Finds the ptxas that regroom stands in for. It cannot do without one, so it passes over `none` in the variable.
    pub fn require(given: Option<&Path>, timeout: Option<Duration>) -> Result<Self, Error> {
        let named = if given.is_none() && is_turned_off(None) { None } else { find::named("ptxas", given, VARIABLE)? };
        // What this ptxas makes is shipped, so it must be one that the user chose. Triton's comes along unasked.
        let found = named.or_else(|| find::first_of(usual_places())).or_else(|| in_wheels(&[Wheel::Nvidia], None));
        let Some(path) = found else {
            return Err(Error::tool(format!(
                "cannot find the real ptxas; put it on PATH, set {VARIABLE}, or run {INSTALL_TOOLS}"
            )));
        };
        Ok(Self { path, flags: Vec::new(), timeout })
    }

    /// Returns the same ptxas, told to write a line table. That changes no code.
    pub fn with_line_table(&self) -> Self {
        Self { flags: [&self.flags[..], &["-lineinfo".into()]].concat(), ..self.clone() }
    }

    /// Returns a command for ptxas, with no arguments yet.
    pub fn bare_command(&self) -> Command {
        find::guarded_command(&self.path)
    }

    /// Runs a command for ptxas on so many bytes of PTX. It is an error if ptxas hangs or runs out of time.
    pub fn run(&self, command: &mut Command, bytes: usize) -> Result<(ExitStatus, Finished), Error> {
        let mut watch = Watch::for_input(bytes);
        let finished = match self.timeout {
            Some(_) => process::run(command, b"", self.timeout)?,
            None => process::run_watched(command, &mut watch)?,
        };
        if let Some(status) = finished.status {
            return Ok((status, finished));
        }
        let fault = match watch.symptom() {
            Some(symptom) => format!("hangs: {symptom}"),
            None => format!("timed out after {} s", self.timeout.unwrap_or_default().as_secs_f64()),
        };
        Err(Error::tool(format!("ptxas {fault}; {} gives it longer, or REGROOM_TIMEOUT in a build", Flag("timeout"))))
    }

    /// Returns the GPU that this release assembles for if none is named.
    pub fn default_gpu(&self) -> Result<Gpu, Error> {
        let (_, finished) = self.run(self.bare_command().arg("--help"), 0)?;
        let help = String::from_utf8_lossy(&finished.stdout);
        if let Some((_, option)) = help.split_once("\n--gpu-name")
            && let Some((_, default)) = option.split_once("Default value:")
            && let Some(name) = default.split('\'').nth(1)
        {
            return name.parse();
        }
        Err(self.unreadable())
    }

    /// Returns whether the flags let a kernel call functions that only the linker will see.
    pub fn allows_outside_calls(&self) -> bool {
        self.flags.iter().any(|flag| matches!(&**flag, "-c" | "--compile-only" | "-ewp" | "--extensible-whole-program"))
    }

    /// Returns whether the flags ask for `-O1`, at which ptxas is known to crash on its pragma for spilling to shared memory.
    pub fn may_crash_on_pragma(&self) -> bool {
        let mut level = None;
        for (index, flag) in self.flags.iter().enumerate() {
            if flag == "--opt-level" {
                level = self.flags.get(index + 1).map(String::as_str);
            } else if let Some(rest) = flag.strip_prefix("--opt-level=").or_else(|| flag.strip_prefix("-O"))
                && !rest.starts_with("fc")
            {
                level = Some(rest.trim_start_matches('='));
            }
        }
        level == Some("1")
    }

    /// Returns the release, such as `13.0.88`.
    pub fn version(&self) -> Result<String, Error> {
        let (_, finished) = self.run(self.bare_command().arg("--version"), 0)?;
        let banner = String::from_utf8_lossy(&finished.stdout);
        if let Some((_, rest)) = banner.split_once(", V")
            && let Some(version) = rest.lines().next()
        {
            return Ok(version.to_owned());
        }
        Err(Error::tool(format!("`{}` is not ptxas: its --version names no release", self.path.display())))
    }

    /// Returns the part of `cache` for what this ptxas does under these flags, or `None` if it cannot be told from others.
    pub fn part_of(&self, cache: &Cache, gpu: Gpu) -> Option<Cache> {
        // A script that runs ptxas stays the same when ptxas changes, so the release is asked for too.
        let release = self.version().ok()?;
        let file = self.path.canonicalize().ok()?;
        let mut facts = vec![release, format!("{file:?}"), cache::stamp(&file)?, gpu.to_string()];
        facts.extend_from_slice(&self.flags);
        Some(cache.within(&facts.iter().map(String::as_str).collect::<Vec<_>>()))
    }

    /// Assembles every kernel of the module, or `only` those in a list with commas.
    ///
    /// The outer error means that ptxas gave no answer.
    pub fn assemble(&self, ptx: &str, gpu: Gpu, only: Option<&str>) -> Result<Result<Assembled, Failure>, Error> {
        let folder = temporary_folder()?;
        let ptx_file = folder.inner.path().join("kernel.ptx");
        let cubin_file = folder.inner.path().join("kernel.cubin");
        std::fs::write(&ptx_file, ptx).map_err(no_temporary_folder)?;

        let mut command = self.bare_command();
        command.arg(format!("-arch={gpu}")).arg("-v").args(&self.flags);
        if let Some(kernel) = only {
            command.args(["-e", kernel]);
        }
        command.arg(&ptx_file).arg("-o").arg(&cubin_file);
        let (status, finished) = self.run(&mut command, ptx.len())?;

        // A run that was cut short says nothing about its input.
        if let Some(signal @ (libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) = status.signal() {
            return Err(Error::tool(format!("ptxas was stopped from outside, by signal {signal}")));
        }
        if let Some(failure) = Failure::of(status, &finished.stderr) {
            return Ok(Err(failure));
        }

        let has_debug_flag = self.flags.iter().any(|flag| flag == "-g" || flag == "--device-debug");
        let is_debug = ptx::is_debug_build(ptx) || has_debug_flag;
        let binary = std::fs::read(&cubin_file).map_err(|_| self.unreadable())?;
        let assembled = Assembled::new(&finished.stderr, binary, is_debug).ok_or_else(|| self.unreadable())?;
        Ok(Ok(assembled))
    }

    /// Returns the error for a run that succeeded but left a log or a binary that makes no sense.
    pub fn unreadable(&self) -> Error {
        Error::tool(format!("`{}` did not answer as ptxas does", self.path.display()))
    }
}

fn reject_reserved_flags(flags: &[String]) -> Result<(), Error> {
    for flag in flags {
        let name = flag.split('=').next().unwrap_or(flag);
        if RESERVED_FLAGS.contains(&name) {
            return Err(Error::input(format!(
                "ptxas cannot be given {name}: regroom chooses its files and kernels, and --mcpu its GPU"
            )));
        }
    }
    Ok(())
}

fn is_turned_off(given: Option<&Path>) -> bool {
    let name = given.map(OsString::from).or_else(|| std::env::var_os(VARIABLE));
    name.is_some_and(|name| name == "none")
}

/// Lists where to look for a ptxas that the user has not named: on `PATH`, and then in a CUDA toolkit.
pub(super) fn usual_places() -> Vec<PathBuf> {
    let mut places = vec![PathBuf::from("ptxas")];
    for variable in ["CUDA_HOME", "CUDA_PATH"] {
        if let Some(toolkit) = std::env::var_os(variable) {
            places.push(Path::new(&toolkit).join("bin/ptxas"));
        }
    }
    places.push(PathBuf::from("/usr/local/cuda/bin/ptxas"));
    places
}

/// A release of ptxas, such as `[13, 0, 88]`, and its program.
type Installed = (Vec<u32>, PathBuf);

/// The programs in Python's environments, the nearest environment first, and there the newest. Asking them takes a while.
static IN_WHEELS: LazyLock<Vec<Installed>> = LazyLock::new(|| {
    let with_release = |path| {
        let ptxas = Ptxas { path, flags: Vec::new(), timeout: None };
        let release: Vec<u32> = ptxas.version().ok()?.split('.').map_while(|part| part.parse().ok()).collect();
        Some((release, ptxas.path))
    };
    let mut all = Vec::new();
    for programs in wheels::programs(&["ptxas", "ptxas-blackwell"]) {
        let mut found: Vec<_> = programs.into_iter().filter_map(with_release).collect();
        found.sort_by(|(one, _), (other, _)| other.cmp(one));
        all.extend(found);
    }
    all
});

/// Returns Triton's own ptxas for a module that Triton has written, unless the user has named another.
///
/// Triton has two, and gives its PTX the newest version that the one for the kernel's GPU knows.
pub(crate) fn tritons_ptxas(ptx_version: (u32, u32)) -> Option<PathBuf> {
    if std::env::var_os(VARIABLE).is_some_and(|name| !name.is_empty()) {
        return None;
    }
    let newest_ptx = |release: &[u32]| match *release {
        // CUDA 12.6 brought no new version of PTX.
        [12, minor, ..] if minor >= 6 => Some((8, minor - 1)),
        [major, minor, ..] if major >= 11 => Some((major - 4, minor)),
        _ => None,
    };
    let mut tritons = IN_WHEELS.iter().filter(|(_, path)| Wheel::of(path) == Some(Wheel::Triton));
    tritons.find(|(release, _)| newest_ptx(release) == Some(ptx_version)).map(|(_, path)| path.clone())
}

/// Returns the newest ptxas of the nearest Python environment that has one, since an older one refuses newer PTX.
fn in_wheels(allowed: &[Wheel], gpu: Option<Gpu>) -> Option<PathBuf> {
    let is_allowed = |path: &Path| Wheel::of(path).is_some_and(|wheel| allowed.contains(&wheel));
    let programs = IN_WHEELS.iter().filter(|(_, path)| is_allowed(path));
    // CUDA 13 has dropped the GPUs before sm_75.
    let is_dropped = |release: &[u32]| release >= &[13][..] && gpu.is_some_and(|gpu| gpu.capability() < 75);
    programs.min_by_key(|(release, _)| is_dropped(release)).map(|(_, path)| path.clone())
}

/// Finds another of NVIDIA's programs in the usual places.
pub(crate) fn toolkit_program(name: &str) -> Option<PathBuf> {
    find::first_of(usual_places().iter().map(|ptxas| ptxas.with_file_name(name)))
}

/// Makes a folder for ptxas's files, which is removed when it is dropped or on an interrupt.
pub(crate) fn temporary_folder() -> Result<Tracked<TempDir>, Error> {
    track(|| TempDir::with_prefix("regroom-"), |folder| Leftover::Path(folder.path().into()))
        .map_err(no_temporary_folder)
}

fn no_temporary_folder(error: io::Error) -> Error {
    Error::tool(format!("cannot use a temporary folder for ptxas: {error}"))
}
