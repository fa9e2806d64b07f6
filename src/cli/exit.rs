//! How the command ends: with an exit code, or by becoming the tool that it stands in for.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::toolchain::{cannot_run, interrupt};
use crate::{Error, ErrorKind};

/// A request was refused, or the command found what it looks for: an error, a broken budget or a failed run.
pub(super) const FINDING: u8 = 1;
/// The usage or an input is wrong. clap exits with the same code.
const BAD_INPUT: u8 = 2;
/// A tool is missing, or it failed.
pub(super) const TOOL_FAILED: u8 = 3;

/// Returns the exit code for an error. One that is not the library's is about an argument or a file.
pub(super) fn for_error(error: &anyhow::Error) -> ExitCode {
    let code = match error.downcast_ref::<Error>().map(Error::kind) {
        Some(ErrorKind::Refused) => FINDING,
        Some(ErrorKind::Tool) => TOOL_FAILED,
        Some(ErrorKind::Input) | None => BAD_INPUT,
    };
    ExitCode::from(code)
}

/// Replaces this process with `tool`, so that a build cannot tell the difference. It returns only if that fails.
///
/// If regroom has read standard input, the tool gets those bytes as `stdin`.
pub(super) fn exec(tool: &mut Command, stdin: Option<&[u8]>) -> Result<ExitCode> {
    if let Some(bytes) = stdin {
        tool.stdin(unnamed_file(bytes).context("cannot keep a copy of standard input")?);
    }
    let error = tool.exec();
    Err(cannot_run(tool, &error).into())
}

/// Runs `tool` to its end as if this process had become it: it has our streams, and gets the signals that would end us.
pub(super) fn run_in_place(tool: &mut Command) -> Result<ExitStatus> {
    let heeded = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|&signal| interrupt::is_heeded(signal));
    let mut signals = Signals::new(heeded.chain([SIGCHLD]))?;
    let mut child = tool.spawn().map_err(|error| cannot_run(tool, &error))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for signal in signals.wait().filter(|&signal| signal != SIGCHLD).filter_map(Signal::from_named_raw) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }
}

/// Ends as a tool has ended: by its signal, or with its exit code.
pub(super) fn like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    status.code().map_or(ExitCode::from(TOOL_FAILED), |code| ExitCode::from(code as u8))
}

fn unnamed_file(contents: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}
