//! The llc driver.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use regex::Regex;

use super::find;
use super::process::{self, Finished};
use crate::Error;
use crate::error::Cause;

/// A versioned name comes before the bare one, which is often too old.
const NAMES: [&str; 6] = ["llc-22", "/usr/lib/llvm-22/bin/llc", "llc-21", "llc-20", "llc-19", "llc"];
const OLDEST: u32 = 19;

/// The first machine pass that llc can stop after, on every target.
pub(crate) const SELECTION_PASS: &str = "finalize-isel";

/// What llc is to read.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub bytes: &'a [u8],
    pub is_mir: bool,
    /// A file that holds exactly `bytes`, if there is one.
    pub path: Option<&'a Path>,
    /// The name for messages, if the bytes are the user's own: then it is their fault if llc rejects them.
    pub user_name: Option<&'a str>,
}

pub(crate) struct Output {
    pub text: String,
    pub warnings: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Llc {
    pub path: PathBuf,
    pub version: String,
    pub major: u32,
    /// Given to every run.
    flags: Vec<String>,
    timeout: Option<Duration>,
}

impl Llc {
    /// A command for llc, with no arguments yet.
    pub fn bare_command(given: Option<&Path>) -> Result<Command, Error> {
        Ok(find::guarded_command(&Self::locate(given)?))
    }

    fn locate(given: Option<&Path>) -> Result<PathBuf, Error> {
        let found = find::named("llc", given, "REGROOM_LLC")?.or_else(|| find::first_of(NAMES));
        found.ok_or_else(|| Error::tool("no llc was found; install LLVM 22, or name one with --llc or REGROOM_LLC"))
    }

    /// Its version is not known until it has been [checked](Self::checked).
    pub fn unchecked(given: Option<&Path>, flags: &[String], timeout: Option<Duration>) -> Result<Self, Error> {
        Ok(Self { path: Self::locate(given)?, version: String::new(), major: 0, flags: flags.to_vec(), timeout })
    }

    pub fn checked(self) -> Result<Self, Error> {
        static KNOWN: Mutex<BTreeMap<PathBuf, (String, u32)>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let (version, major) = known.get(&self.path).cloned().map_or_else(|| self.ask_version(), Ok)?;
        known.insert(self.path.clone(), (version.clone(), major));
        Ok(Self { version, major, ..self })
    }

    fn ask_version(&self) -> Result<(String, u32), Error> {
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"LLVM version (([0-9]+)[!-~]*)").expect("valid pattern"));
        let path = &self.path;
        let banner = process::run(find::guarded_command(path).arg("--version"), b"", self.timeout)?;
        let shown = path.display();
        if banner.status.is_none() {
            return Err(Error::tool(format!("`{shown} --version` timed out")));
        }
        // What was named may be a script that runs regroom, which then says why it found no llc.
        if let Some(reason) = banner.stderr.strip_prefix("regroom: ") {
            return Err(Error::tool(reason.trim_end()));
        }
        let banner = String::from_utf8_lossy(&banner.stdout);
        let (version, major) = VERSION
            .captures(&banner)
            .and_then(|found| Some((found[1].to_owned(), found[2].parse().ok()?)))
            .ok_or_else(|| Error::tool(format!("`{shown}` is not llc: its --version names no LLVM version")))?;
        if major < OLDEST {
            let advice = "install LLVM 22, or name another with --llc or REGROOM_LLC";
            return Err(Error::tool(format!(
                "`{shown}` is LLVM {version}, and {OLDEST} is the oldest that works; {advice}"
            )));
        }
        Ok((version, major))
    }

    /// Runs the passes after `start`, up to and including `stop`. Without `stop` the result is assembly.
    pub fn run(&self, source: Source<'_>, start: Option<&str>, stop: Option<&str>) -> Result<Output, Error> {
        let (start, stop) =
            (start.map(|pass| format!("-start-after={pass}")), stop.map(|pass| format!("-stop-after={pass}")));
        self.run_with(source, &start.into_iter().chain(stop).collect::<Vec<_>>())
    }

    /// What llc dumps of `functions` after each of `passes`, which are all the machine passes.
    pub fn dump_after(&self, source: Source<'_>, passes: &[String], functions: &[&str]) -> Result<String, Error> {
        /// Well under the system's limit on one argument.
        const LONGEST_LIST: usize = 100_000;
        let mut flags = vec![format!("-print-after={}", passes.join(",")), "-filetype=null".into()];
        flags.extend(passes.last().map(|last| format!("-stop-after={last}")));
        let list = functions.join(",");
        if list.len() < LONGEST_LIST && !functions.iter().any(|name| name.contains([',', '\0'])) {
            flags.push(format!("-filter-print-funcs={list}"));
        }
        Ok(self.run_with(source, &flags)?.warnings)
    }

    /// Whether it compiles `source` when `flags` follow its own, and so override them.
    pub fn compiles_with(&self, source: Source<'_>, flags: &[String]) -> bool {
        let finished = process::run(self.command().args(flags).args(["-o", "/dev/null"]), source.bytes, self.timeout);
        finished.is_ok_and(|finished| finished.succeeded() && !finished.stderr.contains(UNKNOWN_PROCESSOR))
    }

    pub fn object(&self, source: Source<'_>) -> Result<Vec<u8>, Error> {
        Ok(self.finish(source, &["-filetype=obj".into()])?.stdout)
    }

    fn run_with(&self, source: Source<'_>, flags: &[String]) -> Result<Output, Error> {
        let finished = self.finish(source, flags)?;
        let text = String::from_utf8(finished.stdout).unwrap_or_else(|e| String::from_utf8_lossy(e.as_bytes()).into());
        Ok(Output { text, warnings: finished.stderr })
    }

    fn finish(&self, source: Source<'_>, flags: &[String]) -> Result<Finished, Error> {
        let command = |input: &Path| {
            let mut command = self.command();
            command.args(source.is_mir.then_some("-x=mir")).args(flags).args(["-o", "-"]);
            // A name that starts with a dash would be taken for an option.
            let dashed = input.as_os_str().len() > 1 && input.as_os_str().as_encoded_bytes().starts_with(b"-");
            command.arg(if dashed { Path::new(".").join(input) } else { input.to_owned() });
            command
        };
        let stdin = if source.path.is_some() { &[] } else { source.bytes };
        let finished = process::run(&mut command(source.path.unwrap_or(Path::new("-"))), stdin, self.timeout)?;
        if finished.succeeded() {
            if let Some(line) = finished.stderr.lines().find(|line| line.contains(UNKNOWN_PROCESSOR)) {
                return Err(Error::input(format!("llc: {}", line.split(" (").next().unwrap_or(line))));
            }
            return Ok(finished);
        }
        let is_verifiers = source.is_mir && finished.stderr.contains(VERIFIER_COMPLAINT);
        let cause = finished.status.map(|_| if is_verifiers { Cause::Verifier } else { Cause::Llc });
        Err(self.failure(&finished, source, command).caused_by(cause))
    }

    /// Whose fault it is, and how to reproduce it.
    fn failure(&self, finished: &Finished, source: Source<'_>, command: impl Fn(&Path) -> Command) -> Error {
        let message = self.complaint(finished, source.user_name);
        if let Some(name) = source.user_name.filter(|_| finished.status.is_some_and(|status| status.code() == Some(1)))
        {
            let is_named = message.contains(name);
            return Error::input(if is_named { message } else { message.replacen(": ", &format!(": {name}: "), 1) });
        }
        if finished.stderr.contains(VERIFIER_COMPLAINT) && source.is_mir {
            return Error::tool(message);
        }
        let is_own_fault = ["LLVM ERROR", "Stack dump"].iter().any(|mark| finished.stderr.contains(mark));
        // llc checks little of the MIR that it reads, and crashes on the rest.
        if let Some(name) = source.user_name.filter(|_| is_own_fault && source.is_mir) {
            return Error::input(format!("{name} is not MIR that llc can resume: {message}"));
        }
        // An llc that was killed or ran out of time says nothing about its input, which is then not worth a file.
        let file = source.path.map(Path::to_owned).or_else(|| is_own_fault.then(|| keep(source))?);
        let reproduce = file.map(|file| format!("\nto reproduce: {}", process::shell_line(&command(&file))));
        Error::tool(message + &reproduce.unwrap_or_default())
    }

    /// The machine passes that run under these flags, in order. Some occur more than once.
    pub fn machine_passes(&self, triple: &str) -> Result<Vec<String>, Error> {
        static DUMP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^# \*\*\* IR Dump After .*\((\S+)\) \*\*\*").expect("valid pattern"));
        // `-debug-pass=Arguments` also lists analyses, and llc silently never stops after one of those.
        let empty = format!("target triple = \"{triple}\"\ndefine void @f() {{ ret void }}");
        let finished =
            process::run(self.command().args(["-print-after-all", "-o", "-"]), empty.as_bytes(), self.timeout)?;
        if !finished.succeeded() {
            return Err(Error::tool(self.complaint(&finished, None)));
        }
        let passes = DUMP.captures_iter(&finished.stderr).map(|found| found[1].to_owned());
        // Other passes pull the first four in, so they are dumped where llc cannot stop; the fifth has a name from llc 21.
        let passes = passes.filter(|pass| match pass.as_str() {
            "slotindexes" | "liveintervals" | "livestacks" => false,
            "unreachable-mbb-elimination" => !triple.starts_with("nvptx"),
            "nvptx-peephole" => self.major >= 21,
            other => !other.ends_with("asm-printer"),
        });
        Ok(passes.skip_while(|pass| pass != SELECTION_PASS).collect())
    }

    fn command(&self) -> Command {
        let mut command = find::guarded_command(&self.path);
        // Symbolising a stack dump that nobody will see takes seconds.
        command.args(&self.flags).env("LLVM_DISABLE_SYMBOLIZATION", "1");
        command
    }

    /// What went wrong, without the stack dump.
    fn complaint(&self, finished: &Finished, input_name: Option<&str>) -> String {
        const MOST_LINES: usize = 6;
        const MOST_COLUMNS: usize = 300;
        let Some(status) = finished.status else {
            let seconds = self.timeout.unwrap_or_default().as_secs_f64();
            return format!("llc timed out after {seconds} s; --timeout gives it longer");
        };
        let own_name = format!("{}: ", self.path.display());
        let message =
            finished.stderr.lines().take_while(|line| !line.starts_with("PLEASE submit") && *line != "Stack dump:");
        let mut lines: Vec<&str> = message.filter(|line| !line.trim().is_empty()).collect();
        // Warnings, or the whole function that the machine verifier rejects, come first.
        let first =
            lines.iter().position(|line| [VERIFIER_COMPLAINT, "error", "ERROR"].iter().any(|mark| line.contains(mark)));
        let earlier: Vec<&str> = lines.drain(..first.unwrap_or(0)).collect();
        // The IR's verifier gives its reasons first, and only then does llc say that it has failed.
        if lines.first().is_some_and(|line| line.contains("cannot be verified") || line.contains("Broken ")) {
            lines.splice(1..1, earlier.into_iter().filter(|line| !line.contains("warning:")));
        }
        lines.truncate(MOST_LINES);
        lines.extend(finished.stderr.lines().filter_map(|line| Some(&line[line.find("Running pass")?..])).next_back());
        let tidy = |line: &&str| {
            let line = line.replace(&own_name, "").replace("<stdin>", input_name.unwrap_or("<stdin>"));
            line.trim_start_matches("error: ").trim_start_matches("LLVM ERROR: ").chars().take(MOST_COLUMNS).collect()
        };
        let text = lines.iter().map(tidy).collect::<Vec<String>>().join("\n");
        match status.code() {
            Some(1) => format!("llc: {text}"),
            _ if text.is_empty() => format!("llc crashed ({status})"),
            _ => format!("llc crashed ({status}): {text}"),
        }
    }
}

const UNKNOWN_PROCESSOR: &str = "is not a recognized processor";
const VERIFIER_COMPLAINT: &str = "Bad machine code";

/// Saves what llc failed on, so that the failure can be reproduced.
fn keep(source: Source<'_>) -> Option<PathBuf> {
    let suffix = if source.is_mir { ".mir" } else { ".ll" };
    let mut file = tempfile::Builder::new().prefix("regroom-llc-input-").suffix(suffix).tempfile().ok()?;
    file.write_all(source.bytes).ok()?;
    Some(file.keep().ok()?.1)
}
