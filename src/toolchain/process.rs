//! One run of a child process, with a time limit.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::interrupt::{Leftover, kill_group, track};
use crate::Error;

pub(crate) struct Finished {
    /// `None` if it ran out of time and was killed.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

pub(crate) fn run(command: &mut Command, stdin: &[u8], timeout: Option<Duration>) -> Result<Finished, Error> {
    let program = command.get_program().display().to_string();
    let failed = |error: std::io::Error| Error::tool(format!("cannot run `{program}`: {error}"));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    // In a group of its own, it can be killed with all that it starts. That takes it out of reach of the terminal's
    // Ctrl-C, so it is also tied to this thread, which stays here for as long as it runs.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: `prctl` is safe to call between fork and exec.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut tracked = track(|| command.spawn(), |child| Leftover::ProcessGroup(child.id())).map_err(failed)?;
    let child = &mut tracked.inner;

    // These threads are never joined: a process that has left the group can hold the pipes open after the kill.
    if let Some(mut pipe) = child.stdin.take().filter(|_| !stdin.is_empty()) {
        let bytes = stdin.to_vec();
        // A tool that stops reading has failed, and its exit status tells why.
        std::thread::spawn(move || pipe.write_all(&bytes));
    }
    let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));
    let remaining = || deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
    let mut output = stdout.recv_timeout(remaining()).and_then(|out| Ok((out, stderr.recv_timeout(remaining())?))).ok();
    while output.is_some() && child.try_wait().map_err(failed)?.is_none() {
        std::thread::sleep(Duration::from_micros(200));
        output = output.filter(|_| !remaining().is_zero());
    }
    let Some((stdout, stderr)) = output else {
        kill_group(child.id());
        child.wait().map_err(failed)?;
        return Ok(Finished { status: None, stdout: Vec::new(), stderr: String::new() });
    };
    let stderr = String::from_utf8_lossy(&stderr.map_err(failed)?).into_owned();
    Ok(Finished { status: Some(child.wait().map_err(failed)?), stdout: stdout.map_err(failed)?, stderr })
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<std::io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes)).map(|_| bytes))
    });
    receiver
}

/// The command as a shell would take it.
pub(crate) fn shell_line(command: &Command) -> String {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+,./:".contains(c));
    let quoted =
        words.iter().map(|word| if plain(word) { word.clone() } else { shlex::try_quote(word).unwrap_or_default() });
    quoted.collect::<Vec<_>>().join(" ")
}
