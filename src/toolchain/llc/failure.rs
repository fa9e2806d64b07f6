//! This file turns a failed run of llc into an error: what went wrong, whose fault it is, and how to reproduce it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::input::LlcInput;
use crate::complaint::Complaint;
use crate::diagnostic::Flag;
use crate::toolchain::process::{self, Finished};
use crate::{Error, ErrorKind};

const MACHINE_VERIFIER_MARK: &str = "Bad machine code";
const MOST_LINES: usize = 6;
const MOST_COLUMNS: usize = 300;

/// A run of llc that did not succeed.
pub(super) struct FailedRun<'a> {
    pub finished: &'a Finished,
    pub llc: &'a Path,
    pub timeout: Option<Duration>,
}

impl FailedRun<'_> {
    /// `command_for` returns the command that failed, as it would be for a given input file.
    pub fn into_error(self, source: LlcInput<'_>, command_for: impl Fn(&Path) -> Command) -> Error {
        let message = self.summary(source.user_name);
        let is_from_verifier = self.is_from_machine_verifier(source);
        let mut complaint =
            Complaint { is_llcs: self.finished.status.is_some(), is_from_verifier, ..Complaint::of(&message) };
        let error = self.blame(source, message);
        if error.kind() == ErrorKind::Tool && !is_from_verifier {
            let file = match source.path {
                Some(path) => Some(path.to_owned()),
                None if self.is_fatal_error() => save_input(source),
                // An llc that was killed or ran out of time says nothing about its input, which is then not worth a file.
                None => None,
            };
            complaint.reproduction = file.map(|file| process::shell_line(&command_for(&file)));
        }
        error.caused_by(complaint)
    }

    fn blame(&self, source: LlcInput<'_>, message: String) -> Error {
        if let Some(name) = source.user_name
            && self.is_diagnosed()
        {
            if message.contains(name) {
                return Error::input(message);
            }
            return Error::input(message.replacen(": ", &format!(": {name}: "), 1));
        }
        if self.is_from_machine_verifier(source) {
            return Error::tool(message);
        }
        // llc checks little of the MIR that it reads, and crashes on the rest.
        if let Some(name) = source.user_name
            && source.is_mir
            && self.is_fatal_error()
        {
            return Error::input(format!("{name} is not MIR that llc can resume: {message}"));
        }
        Error::tool(message)
    }

    /// Returns whether llc ended in the way that it does after reporting an error.
    pub fn is_diagnosed(&self) -> bool {
        self.finished.status.is_some_and(|status| status.code() == Some(1))
    }

    /// Returns whether llc aborted or crashed by itself, and was not killed from outside.
    pub fn is_fatal_error(&self) -> bool {
        ["LLVM ERROR", "Stack dump"].iter().any(|mark| self.finished.stderr.contains(mark))
    }

    fn is_from_machine_verifier(&self, source: LlcInput<'_>) -> bool {
        source.is_mir && self.finished.stderr.contains(MACHINE_VERIFIER_MARK)
    }

    /// Says what went wrong in a few lines, without the stack dump.
    pub fn summary(&self, input_name: Option<&str>) -> String {
        let Some(status) = self.finished.status else {
            let seconds = self.timeout.unwrap_or_default().as_secs_f64();
            return format!("llc timed out after {seconds} s; {} gives it longer", Flag("timeout"));
        };

        let lines: Vec<String> = self.telling_lines().into_iter().map(|line| self.tidy(line, input_name)).collect();
        let text = lines.join("\n");
        if self.is_diagnosed() {
            format!("llc: {text}")
        } else if text.is_empty() {
            format!("llc crashed ({status})")
        } else {
            format!("llc crashed ({status}): {text}")
        }
    }

    /// Returns the lines that llc printed before its stack dump, except the blank ones.
    pub fn message_lines(&self) -> impl Iterator<Item = &str> {
        let starts_dump = |line: &str| line.starts_with("PLEASE submit") || line == "Stack dump:";
        self.finished.stderr.lines().take_while(move |line| !starts_dump(line)).filter(|line| !line.trim().is_empty())
    }

    /// Picks the lines that state the error, and the one that names the pass that was running.
    fn telling_lines(&self) -> Vec<&str> {
        // Warnings, or the whole function that the machine verifier rejects, come before the error.
        let all: Vec<&str> = self.message_lines().collect();
        let is_error = |line: &&str| [MACHINE_VERIFIER_MARK, "error", "ERROR"].iter().any(|mark| line.contains(mark));
        let (earlier, error) = all.split_at(all.iter().position(is_error).unwrap_or(0));
        let mut lines = error.to_vec();

        // The IR's verifier gives its reasons first, and only then does llc say that it has failed.
        if lines.first().is_some_and(|line| line.contains("cannot be verified") || line.contains("Broken ")) {
            let reasons = earlier.iter().copied().filter(|line| !line.contains("warning:"));
            lines.splice(1..1, reasons);
        }
        lines.truncate(MOST_LINES);

        let running = self.finished.stderr.lines().rev().find_map(|line| Some(&line[line.find("Running pass")?..]));
        if let Some(pass) = running {
            lines.push(pass);
        }
        lines
    }

    /// Takes llc's own name and prefixes off a line, and puts the input's name in.
    fn tidy(&self, line: &str, input_name: Option<&str>) -> String {
        let line = line.replace(&format!("{}: ", self.llc.display()), "");
        let line = line.replace("<stdin>", input_name.unwrap_or("<stdin>"));
        line.trim_start_matches("error: ").trim_start_matches("LLVM ERROR: ").chars().take(MOST_COLUMNS).collect()
    }
}

/// Saves what llc failed on, so that the failure can be reproduced.
fn save_input(source: LlcInput<'_>) -> Option<PathBuf> {
    let suffix = if source.is_mir { ".mir" } else { ".ll" };
    let mut file = tempfile::Builder::new().prefix("regroom-llc-input-").suffix(suffix).tempfile().ok()?;
    file.write_all(source.bytes).ok()?;
    let (_, path) = file.keep().ok()?;
    Some(path)
}
