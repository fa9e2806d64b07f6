//! Runs the two commands that the user has given: the one that builds the program, and the one that runs it.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};

use super::trial::{self, Trial};
use crate::profile::{self, Profile};
use crate::toolchain::interrupt::Leftover;
use crate::{Error, toolchain};

/// Under `--profiler none`, the program writes its profile to the path in this variable.
const PROFILE_VARIABLE: &str = "REGROOM_PROFILE";
/// Sampling would disturb the program. Without `node`, the kernels of a graph would not be listed.
const NSYS_FLAGS: [&str; 6] =
    ["profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node", "--export=sqlite"];
const BUILD_LOG: &str = "build.log";
const TRIAL_LOG: &str = "trial-build.log";
/// A message quotes this many lines from the end of a log.
const QUOTED_LINES: usize = 12;

pub(crate) enum Profiler {
    /// Nsight Systems, which is at this path.
    Nsys(PathBuf),
    /// The run's own command writes the profile.
    None,
}

pub(crate) struct Project {
    /// Both commands are lines for the shell.
    pub build: String,
    pub run: String,
    pub profiler: Profiler,
    /// The logs and the profiles go here. The path is absolute.
    pub folder: PathBuf,
    /// The objects that regroom has built depend on one of these files.
    pub triggers: Vec<PathBuf>,
}

/// Why a build or a run has failed.
#[derive(Debug)]
pub(super) struct Failure {
    pub cause: String,
    log: PathBuf,
}

impl Failure {
    /// Returns the error that ends the tuning. `when` says which build it was.
    pub fn fatal(self, when: &str) -> anyhow::Error {
        let printed = String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned();
        // A progress bar draws each state over the one before.
        let lines: Vec<&str> = printed.lines().filter_map(|line| line.rsplit('\r').next()).collect();
        let mut message = format!("{when}, {}", self.cause);
        if !lines.is_empty() {
            let end = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
            message += &format!("; {} ends with:\n{}", self.log.display(), end.join("\n"));
        }
        Error::tool(message).into()
    }
}

impl Project {
    /// Builds the program, by the user's settings unless it is a `trial`.
    pub(super) fn build(&self, trial: Option<&Trial>) -> Result<Result<(), Failure>> {
        let mut command = shell(&self.build);
        command.envs(trial.into_iter().flat_map(Trial::variables));
        let log = self.folder.join(if trial.is_some() { TRIAL_LOG } else { BUILD_LOG });
        let status = toolchain::run_logged(&mut command, &log, None)?;
        Ok(cause_of_failure("the build", status).map_or(Ok(()), |cause| Err(Failure { cause, log })))
    }

    /// Returns a failure of the latest trial build, which has itself ended well.
    pub(super) fn failure_of_build(&self, cause: String) -> Failure {
        Failure { cause, log: self.folder.join(TRIAL_LOG) }
    }

    /// Returns what has an interrupt build the program by the user's settings.
    pub(super) fn restoration(&self) -> Leftover {
        Leftover::TrialBuild { line: self.build.clone(), log: self.folder.join(BUILD_LOG) }
    }

    /// Runs the program once, and reads its profile. A command such as `make run` builds first, and stays in the `trial`.
    pub(super) fn run(&self, trial: Option<&Trial>, timeout: Option<Duration>) -> Result<Result<Profile, Failure>> {
        // What an earlier run has left must not pass for this one's profile.
        let folder = self.folder.join("profile");
        trial::empty(&folder)?;
        let path = folder.join("run");
        let mut command = shell(&self.run);
        match &self.profiler {
            Profiler::None => _ = command.env(PROFILE_VARIABLE, &path),
            Profiler::Nsys(nsys) => {
                command = Command::new(nsys);
                // nsys takes a `%` in the path for a pattern. It ends with the program's exit status.
                let output = format!("--output={}", path.to_string_lossy().replace('%', "%%"));
                command.args(NSYS_FLAGS).args([&output, "sh", "-c", &self.run]);
            }
        }

        command.envs(trial.into_iter().flat_map(Trial::variables));

        let log = self.folder.join("run.log");
        let status = toolchain::run_logged(&mut command, &log, timeout)?;
        let cause = match (cause_of_failure("the program", status), profiles_in(&folder)?.as_slice()) {
            (Some(cause), _) => cause,
            (None, [path]) => match profile::read(path) {
                Ok(profile) => return Ok(Ok(profile)),
                Err(error) => error.to_string(),
            },
            (None, []) if matches!(self.profiler, Profiler::Nsys(_)) => "nsys wrote no report".into(),
            (None, []) => format!("the program wrote no profile to the path in ${PROFILE_VARIABLE}"),
            (None, several) => format!("the program wrote {} files, and only one may be its profile", several.len()),
        };
        Ok(Err(Failure { cause, log }))
    }

    /// Has the next build compile again all that went through regroom. Only the files' times change.
    pub(super) fn outdate_objects(&self) -> Result<()> {
        for path in &self.triggers {
            toolchain::interrupt::touch(path).with_context(|| format!("cannot set the time of {}", path.display()))?;
        }
        Ok(())
    }
}

/// Returns the files that may be the profile. Most profilers add an extension to the path that they are given.
fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>> {
    for exact in ["run", "run.sqlite"].map(|name| folder.join(name)) {
        if exact.is_file() {
            return Ok(vec![exact]);
        }
    }
    Ok(folder.read_dir()?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?)
}

fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

/// `status` is `None` if the command ran out of time.
fn cause_of_failure(subject: &str, status: Option<ExitStatus>) -> Option<String> {
    match status {
        Some(status) if status.success() => None,
        Some(status) => Some(format!("{subject} ended with {status}")),
        None => Some(format!("{subject} did not end")),
    }
}
