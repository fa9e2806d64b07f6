//! The driver finds llc, checks its version, and runs it between two passes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use regex::Regex;

use super::failure::FailedRun;
use super::input::LlcInput;
use crate::Error;
use crate::complaint::Complaint;
use crate::diagnostic::Flag;
use crate::toolchain::find;
use crate::toolchain::process::{self, Finished};

/// A versioned name comes before the bare one, which is often too old.
const NAMES: [&str; 6] = ["llc-22", "/usr/lib/llvm-22/bin/llc", "llc-21", "llc-20", "llc-19", "llc"];
const OLDEST: u32 = 19;

/// llc only warns with these words, and then compiles for its default processor.
const UNKNOWN_PROCESSOR: &str = "is not a recognized processor";

/// The first machine pass that llc can stop after, on every target.
pub(crate) const SELECTION_PASS: &str = "finalize-isel";

/// What a successful run printed.
pub(crate) struct Output {
    pub text: String,
    pub warnings: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Llc {
    pub path: PathBuf,
    pub version: String,
    pub major: u32,
    /// These flags are given to every run.
    flags: Vec<String>,
    pub(super) timeout: Option<Duration>,
}

impl Llc {
    /// Returns a command for llc, with no arguments yet.
    pub fn bare_command(given: Option<&Path>) -> Result<Command, Error> {
        Ok(find::guarded_command(&locate(given)?))
    }

    /// Finds llc. Its version is not known until it has been [checked](Self::checked).
    pub fn unchecked(given: Option<&Path>, flags: &[String], timeout: Option<Duration>) -> Result<Self, Error> {
        Ok(Self { path: locate(given)?, version: String::new(), major: 0, flags: flags.to_vec(), timeout })
    }

    /// Fills in the version, and refuses a program that is no llc or is too old. Each program is asked only once.
    pub fn checked(self) -> Result<Self, Error> {
        static KNOWN: Mutex<BTreeMap<PathBuf, (String, u32)>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(&self.path) {
            known.insert(self.path.clone(), self.ask_version()?);
        }

        let (version, major) = known[&self.path].clone();
        Ok(Self { version, major, ..self })
    }

    /// Returns the whole version and its major number.
    fn ask_version(&self) -> Result<(String, u32), Error> {
        let path = self.path.display();
        let finished = process::run(find::guarded_command(&self.path).arg("--version"), b"", self.timeout)?;
        if finished.status.is_none() {
            return Err(Error::tool(format!("`{path} --version` timed out")));
        }
        // What was named may be a script that runs regroom, which then says why it found no llc.
        if let Some(reason) = finished.stderr.strip_prefix("regroom: ") {
            return Err(Error::tool(reason.trim_end()));
        }

        let Some((version, major)) = version_in(&String::from_utf8_lossy(&finished.stdout)) else {
            return Err(Error::tool(format!("`{path}` is not llc: its --version names no LLVM version")));
        };
        if major < OLDEST {
            let advice = format!("install LLVM 22, or name another with {} or REGROOM_LLC", Flag("llc"));
            return Err(Error::tool(format!(
                "`{path}` is LLVM {version}, and {OLDEST} is the oldest that works; {advice}"
            )));
        }
        Ok((version, major))
    }

    /// Runs the passes after `start`, up to and including `stop`. Without `stop` the result is assembly.
    pub fn run(&self, source: LlcInput<'_>, start: Option<&str>, stop: Option<&str>) -> Result<Output, Error> {
        let mut flags = Vec::new();
        if let Some(pass) = start {
            flags.push(format!("-start-after={pass}"));
        }
        if let Some(pass) = stop {
            flags.push(format!("-stop-after={pass}"));
        }

        let finished = self.run_with(source, &flags)?;
        let text = match String::from_utf8(finished.stdout) {
            Ok(text) => text,
            Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
        };
        Ok(Output { text, warnings: finished.stderr })
    }

    /// Compiles `source` to assembly with all of llc's comments. Also returns its remarks on each function's frame.
    pub fn assembly_and_frames(&self, source: LlcInput<'_>) -> Result<(String, String), Error> {
        let flags = ["-asm-verbose", "-pass-remarks-analysis=stack-frame-layout"].map(str::to_owned);
        let finished = self.run_with(source, &flags)?;
        Ok((String::from_utf8_lossy(&finished.stdout).into_owned(), finished.stderr))
    }

    /// Returns the assembly that llc prints although kernels have too much LDS, if it complains of nothing else.
    pub fn run_despite_lds(&self, source: LlcInput<'_>) -> Option<String> {
        let mut command = self.command_for(Path::new("-"), source.is_mir, &[]);
        let finished = process::run(&mut command, source.bytes, self.timeout).ok()?;
        let mut errors = finished.stderr.lines().filter(|line| line.contains("error:"));
        let is_for_lds = errors.all(|line| Complaint::of(line).excess_of_lds.is_some());
        let is_whole = is_for_lds && self.failure(&finished).is_diagnosed();
        is_whole.then(|| String::from_utf8_lossy(&finished.stdout).into_owned())
    }

    /// Compiles `source` to an object file.
    pub fn object(&self, source: LlcInput<'_>) -> Result<Vec<u8>, Error> {
        Ok(self.run_with(source, &["-filetype=obj".into()])?.stdout)
    }

    /// Returns what llc dumps of `functions` after each of `passes`, which are all the machine passes.
    pub fn dump_after(&self, source: LlcInput<'_>, passes: &[String], functions: &[&str]) -> Result<String, Error> {
        /// This is well under the system's limit on one argument.
        const LONGEST_LIST: usize = 100_000;

        let mut flags = vec![format!("-print-after={}", passes.join(",")), "-filetype=null".into()];
        if let Some(last) = passes.last() {
            flags.push(format!("-stop-after={last}"));
        }
        let list = functions.join(",");
        if list.len() < LONGEST_LIST && !functions.iter().any(|name| name.contains([',', '\0'])) {
            flags.push(format!("-filter-print-funcs={list}"));
        }
        Ok(self.run_with(source, &flags)?.stderr)
    }

    /// Returns whether llc compiles `source` when `flags` follow its own, and so override them.
    pub fn compiles_with(&self, source: LlcInput<'_>, flags: &[String]) -> bool {
        let finished = process::run(self.command().args(flags).args(["-o", "/dev/null"]), source.bytes, self.timeout);
        finished.is_ok_and(|finished| finished.succeeded() && !finished.stderr.contains(UNKNOWN_PROCESSOR))
    }

    /// Returns the machine passes that run under these flags, in order. Some occur more than once.
    pub fn machine_passes(&self, triple: &str) -> Result<Vec<String>, Error> {
        static DUMP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^# \*\*\* IR Dump After .*\((\S+)\) \*\*\*").expect("valid pattern"));

        // `-debug-pass=Arguments` also lists analyses, and llc silently never stops after one of those.
        let module = format!("target triple = \"{triple}\"\ndefine void @f() {{ ret void }}");
        let finished =
            process::run(self.command().args(["-print-after-all", "-o", "-"]), module.as_bytes(), self.timeout)?;
        if !finished.succeeded() {
            return Err(Error::tool(self.failure(&finished).summary(None)));
        }

        let dumped = DUMP.captures_iter(&finished.stderr).map(|found| found[1].to_owned());
        let stops = dumped.filter(|pass| self.can_stop_after(pass, triple));
        Ok(stops.skip_while(|pass| pass != SELECTION_PASS).collect())
    }

    fn can_stop_after(&self, pass: &str, triple: &str) -> bool {
        match pass {
            // Other passes pull these in, so they are dumped where llc cannot stop.
            "slotindexes" | "liveintervals" | "livestacks" => false,
            "unreachable-mbb-elimination" => !triple.starts_with("nvptx"),
            // Before release 21, llc does not know this pass by its name.
            "nvptx-peephole" => self.major >= 21,
            _ => !pass.ends_with("asm-printer"),
        }
    }

    /// Runs llc on `source` with further `flags`. Any end but success is an error.
    fn run_with(&self, source: LlcInput<'_>, flags: &[String]) -> Result<Finished, Error> {
        let command_for = |file: &Path| self.command_for(file, source.is_mir, flags);
        let finished = match source.path {
            Some(path) => process::run(&mut command_for(path), b"", self.timeout)?,
            None => process::run(&mut command_for(Path::new("-")), source.bytes, self.timeout)?,
        };
        if !finished.succeeded() {
            return Err(self.failure(&finished).into_error(source, command_for));
        }

        if let Some(line) = finished.stderr.lines().find(|line| line.contains(UNKNOWN_PROCESSOR)) {
            let complaint = line.split(" (").next().unwrap_or(line);
            return Err(Error::input(format!("llc: {complaint}")));
        }
        Ok(finished)
    }

    pub(super) fn failure<'a>(&'a self, finished: &'a Finished) -> FailedRun<'a> {
        FailedRun { finished, llc: &self.path, timeout: self.timeout }
    }

    /// Returns the command that compiles `file` to standard output.
    fn command_for(&self, file: &Path, is_mir: bool, flags: &[String]) -> Command {
        let mut command = self.command();
        if is_mir {
            command.arg("-x=mir");
        }
        command.args(flags).args(["-o", "-"]);

        // A name that starts with a dash would be taken for an option.
        let name = file.as_os_str().as_encoded_bytes();
        if name.starts_with(b"-") && name != b"-" {
            command.arg(Path::new(".").join(file));
        } else {
            command.arg(file);
        }
        command
    }

    pub(super) fn command(&self) -> Command {
        let mut command = find::guarded_command(&self.path);
        // Symbolising a stack dump that nobody will see takes seconds.
        command.args(&self.flags).env("LLVM_DISABLE_SYMBOLIZATION", "1");
        command
    }
}

fn locate(given: Option<&Path>) -> Result<PathBuf, Error> {
    let found = find::named("llc", given, "REGROOM_LLC")?.or_else(|| find::first_of(NAMES));
    found.ok_or_else(|| {
        Error::tool(format!("no llc was found; install LLVM 22, or name one with {} or REGROOM_LLC", Flag("llc")))
    })
}

/// Returns the whole version and its major number, from what `llc --version` prints.
fn version_in(banner: &str) -> Option<(String, u32)> {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"LLVM version (([0-9]+)[!-~]*)").expect("valid pattern"));
    let found = VERSION.captures(banner)?;
    Some((found[1].to_owned(), found[2].parse().ok()?))
}
