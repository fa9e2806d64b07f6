//! This module runs a tool to its end, feeding it its input and capturing what it prints.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::child::Child;
use super::interrupt::{Leftover, track};
use super::watch::{self, Watch};
use crate::Error;

pub(crate) struct Finished {
    /// The status is `None`, and the output is empty, if the tool ran out of time or hung, and was killed.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    const TIMED_OUT: Self = Self { status: None, stdout: Vec::new(), stderr: String::new() };

    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// Runs `command` on `stdin`. It is an error if the tool cannot be run, but not if it fails or runs out of time.
pub(crate) fn run(command: &mut Command, stdin: &[u8], timeout: Option<Duration>) -> Result<Finished, Error> {
    capture(command, stdin, timeout, None).map_err(|error| cannot_run(command, &error))
}

/// Runs `command` for as long as it takes, unless `watch` sees it hang.
pub(super) fn run_watched(command: &mut Command, watch: &mut Watch) -> Result<Finished, Error> {
    capture(command, b"", None, Some(watch)).map_err(|error| cannot_run(command, &error))
}

/// Runs a command of the user's, with all that it prints in the file `log`. Returns `None` if it runs out of time.
pub(crate) fn run_logged(
    command: &mut Command,
    log: &Path,
    timeout: Option<Duration>,
) -> Result<Option<ExitStatus>, Error> {
    let mut run = || {
        let log = File::create(log)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let mut tracked = track(|| Child::spawn(command, timeout), |child| Leftover::Task(child.id()))?;
        let child = &mut tracked.inner;
        let status = child.wait_for(child.time_left())?;
        if status.is_none() {
            watch::end_family(child.id());
            child.kill()?;
        }
        Ok(status)
    };
    run().map_err(|error| cannot_run(command, &error))
}

pub(crate) fn cannot_run(command: &Command, error: &io::Error) -> Error {
    Error::tool(format!("cannot run `{}`: {error}", command.get_program().display()))
}

fn capture(
    command: &mut Command,
    stdin: &[u8],
    timeout: Option<Duration>,
    mut watch: Option<&mut Watch>,
) -> io::Result<Finished> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

    // In a group of its own, the tool can be killed with all that it starts. That takes it out of reach of the
    // terminal's Ctrl-C, so an interrupt has to kill the group.
    command.process_group(0);
    let mut tracked = track(|| Child::spawn(command, timeout), |child| Leftover::ProcessGroup(child.id()))?;
    let child = &mut tracked.inner;

    // The pipes' threads are never joined: a process that has left the group can hold a pipe open after the kill.
    let process = &mut child.process;
    write_in_background(process.stdin.take().expect("stdin is piped"), stdin);
    let pipes = [
        read_in_background(process.stdout.take().expect("stdout is piped")),
        read_in_background(process.stderr.take().expect("stderr is piped")),
    ];

    let mut printed = Vec::new();
    loop {
        let pause = child.time_left().min(watch::INTERVAL);
        if let Some(pipe) = pipes.get(printed.len()) {
            if let Ok(bytes) = pipe.recv_timeout(pause) {
                printed.push(bytes);
                continue;
            }
        } else if let Some(status) = child.wait_for(pause)? {
            let stderr = String::from_utf8_lossy(&printed.remove(1)?).into_owned();
            return Ok(Finished { status: Some(status), stdout: printed.remove(0)?, stderr });
        }

        let tool = child.process.id();
        if child.time_left().is_zero() || watch.as_mut().is_some_and(|watch| watch.sees_hang(tool)) {
            watch::kill_family(tool);
            child.kill()?;
            return Ok(Finished::TIMED_OUT);
        }
    }
}

/// Writes `bytes` to the pipe, and then closes it.
fn write_in_background(mut pipe: impl Write + Send + 'static, bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    let bytes = bytes.to_vec();
    // A failed write is ignored. A tool that stops reading has failed, and its exit status tells why.
    std::thread::spawn(move || pipe.write_all(&bytes));
}

/// Returns a channel that receives all of the pipe's contents once the pipe is closed.
fn read_in_background(mut pipe: impl Read + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let outcome = pipe.read_to_end(&mut bytes);
        sender.send(outcome.and(Ok(bytes)))
    });
    receiver
}

/// Returns the command as the user would type it into a shell.
pub(crate) fn shell_line(command: &Command) -> String {
    let mut line = quoted(&command.get_program().to_string_lossy()).into_owned();
    for argument in command.get_args() {
        line.push(' ');
        line.push_str(&quoted(&argument.to_string_lossy()));
    }
    line
}

fn quoted(word: &str) -> Cow<'_, str> {
    // shlex would also quote a flag such as `-mcpu=sm_80`, which is easier to read as it is.
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+,./:".contains(c));
    if is_plain { Cow::Borrowed(word) } else { shlex::try_quote(word).unwrap_or_default() }
}
