//! This module runs one job in a worker, and works out the job's result from the worker's log and exit status.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::child::Child;
use crate::device::Measurements;
use crate::job::result::{Ending, JobResult, MACHINE, RESULT_FILE, switch_to};
use crate::job::{self, JOB_FILE, Job, Runner, SCHEMA};
use crate::simulator_log::{self, JobFailure};
use crate::worker::{self, FAILED, FINISHED, UNAVAILABLE};

const LOG_FILE: &str = "log.txt";

/// Runs the job unless it has a result already. If the fault is the machine's and not the job's, this fails and records
/// nothing.
pub fn run(folder: &Path, timeout_seconds: f64) -> Result<JobResult> {
    let job: Job = job::read(&folder.join(JOB_FILE))?;
    // A second run in the same folder waits here, and then finds the result.
    let _lock = lock(folder)?;
    // Where there is no device, the stored result is still the best that can be had.
    if folder.join(RESULT_FILE).exists()
        && let Ok(machine) = worker::identify(job.runner)
    {
        switch_to(&machine, folder)?;
    }
    if let Some(result) = JobResult::settled(folder, timeout_seconds) {
        return Ok(result);
    }

    let status = run_worker(folder, timeout_seconds)?;
    let log = String::from_utf8_lossy(&std::fs::read(folder.join(LOG_FILE))?).into_owned();
    if let Some(reason) = marked(&log, UNAVAILABLE) {
        bail!("{}: {reason}", folder.display());
    }
    if let Some(status) = status
        && let Some(signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGKILL | libc::SIGHUP)) = status.signal()
    {
        bail!("{} was stopped from outside, by signal {signal}", folder.display());
    }

    let (ending, message, Measurements { device, metrics, outputs }) =
        match outcome(&job, &log, status, timeout_seconds) {
            Ok(measured) => (Ending::Finished, simulator_log::warning(&log).unwrap_or_default(), measured),
            Err(JobFailure { ending, message }) => (ending, message, Measurements::default()),
        };
    let machine = marked(&log, MACHINE).map(String::from);
    let result = JobResult { schema: SCHEMA, ending, message, device, machine, metrics, outputs, timeout_seconds };
    job::write(&folder.join(RESULT_FILE), &serde_json::to_vec_pretty(&result)?)?;
    Ok(result)
}

/// Locks the job for as long as the returned file is open.
fn lock(folder: &Path) -> Result<File> {
    let file = File::options().append(true).open(folder.join(JOB_FILE))?;
    // Lustre and NFS may have no locks, and say so with various errors. The lock only saves running a job twice.
    let _ = file.lock();
    Ok(file)
}

/// Returns the worker's exit status, or `None` if it ran out of time.
fn run_worker(folder: &Path, timeout_seconds: f64) -> Result<Option<ExitStatus>> {
    let log = File::create(folder.join(LOG_FILE)).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--child", "."]).current_dir(folder);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

    // A relative path would mean something else in the job's folder.
    if let Some(root) = std::env::var_os("GPGPUSIM_ROOT")
        && !root.is_empty()
    {
        command.env("GPGPUSIM_ROOT", std::path::absolute(root)?);
    }

    // A limit that is too long for a `Duration` is no limit.
    let timeout = Duration::try_from_secs_f64(timeout_seconds.max(0.0)).ok();

    // The worker stays in the launcher's process group, so whatever stops or kills that group reaches it too.
    let mut child = Child::spawn(&mut command, timeout)?;
    let status = child.wait_for(child.time_left())?;
    if status.is_none() {
        child.kill()?;
    }
    Ok(status)
}

fn outcome(job: &Job, log: &str, status: Option<ExitStatus>, timeout_seconds: f64) -> Result<Measurements, JobFailure> {
    let reported: Option<Measurements> = marked(log, FINISHED).and_then(|json| serde_json::from_str(json).ok());

    // The simulator's own account of a failure says more than the way in which the worker ended.
    if let Runner::GpgpuSim { functional, .. } = job.runner
        && let Some(failure) = simulator_log::failure(log, functional, reported.is_some())
    {
        return Err(failure);
    }
    let Some(status) = status else {
        return Err(JobFailure {
            ending: Ending::TimeOut,
            message: format!("still running after {timeout_seconds} s"),
        });
    };
    let Some(reported) = reported else {
        let last_words = marked(log, FAILED).unwrap_or_else(|| last_line(log));
        return Err(JobFailure { ending: Ending::Abort, message: format!("{last_words} ({status})") });
    };

    match job.runner {
        Runner::Cuda { .. } | Runner::CudaAlternating { .. } => Ok(reported),
        Runner::GpgpuSim { .. } => Ok(Measurements { outputs: reported.outputs, ..simulator_log::measured(log, job) }),
    }
}

/// Returns the rest of the first line that starts with `mark`.
fn marked<'a>(log: &'a str, mark: &str) -> Option<&'a str> {
    log.lines().find_map(|line| line.strip_prefix(mark))
}

fn last_line(log: &str) -> &str {
    log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("")
}
