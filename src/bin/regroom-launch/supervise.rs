//! One job in a child process, and what its end means.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::device::{Measured, Unavailable};
use crate::job::{self, Ending, JOB_FILE, Job, JobResult, RESULT_FILE, Runner, SCHEMA};
use crate::{buffers, cuda, simulator, simulator_log};

const LOG_FILE: &str = "log.txt";
/// The child's last line, with its measurements. The simulator also exits 0 after a failure, so the code proves nothing.
const FINISHED: &str = "regroom-launch finished: ";
const FAILED: &str = "regroom-launch failed: ";
const UNAVAILABLE: &str = "regroom-launch cannot run here: ";

fn launch() -> Result<Measured> {
    let job: Job = job::read(Path::new(JOB_FILE))?;
    let mut contents = buffers::inputs(&job, Path::new(""))?;
    let measured = match job.runner {
        Runner::GpgpuSim { functional, registers, shared_bytes } => {
            simulator::launch(&job, &mut contents, functional, registers, shared_bytes)?
        }
        Runner::Cuda { warm_up, repeats } => cuda::launch(&job, &mut contents, warm_up, repeats)?,
    };
    Ok(Measured { outputs: buffers::write_outputs(&job, &contents)?, ..measured })
}

/// Runs the job in the current folder.
pub fn be_child() -> ! {
    match launch().and_then(|measured| Ok(serde_json::to_string(&measured)?)) {
        Ok(measured) => println!("\n{FINISHED}{measured}"),
        Err(error) => println!("\n{}{error:#}", if error.is::<Unavailable>() { UNAVAILABLE } else { FAILED }),
    }
    // SAFETY: it takes no pointer. The simulator's thread is still running, so no exit handler may.
    unsafe { libc::_exit(0) }
}

/// Fails, and records nothing, if the fault is the machine's and not the job's.
pub fn run(folder: &Path, timeout_seconds: f64) -> Result<JobResult> {
    let job: Job = job::read(&folder.join(JOB_FILE))?;
    // A second run in the same folder waits here, and then finds the result.
    let lock = File::options().append(true).open(folder.join(JOB_FILE))?;
    lock.lock().or_else(|error| if error.kind() == std::io::ErrorKind::Unsupported { Ok(()) } else { Err(error) })?;
    if let Some(result) = JobResult::settled(folder, timeout_seconds) {
        return Ok(result);
    }
    let status = run_child(folder, timeout_seconds)?;
    let log = String::from_utf8_lossy(&std::fs::read(folder.join(LOG_FILE))?).into_owned();
    let after = |mark: &str| log.lines().find_map(|line| line.strip_prefix(mark));
    if let Some(reason) = after(UNAVAILABLE) {
        bail!("{}: {reason}", folder.display());
    }
    if let Some(signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGKILL | libc::SIGHUP)) =
        status.and_then(|status| status.signal())
    {
        bail!("{} was stopped from outside, by signal {signal}", folder.display());
    }

    let mut measured: Option<Measured> = after(FINISHED).and_then(|json| serde_json::from_str(json).ok());
    let mut failure = None;
    if let Runner::GpgpuSim { functional, .. } = job.runner {
        failure = simulator_log::failure(&log, functional, measured.is_some());
        measured = measured.map(|Measured { outputs, .. }| Measured { outputs, ..simulator_log::measured(&log) });
    }
    let (ending, message) = match (failure, status, &measured) {
        (Some(failure), ..) => failure,
        (None, None, _) => (Ending::TimeOut, format!("still running after {timeout_seconds} s")),
        (None, Some(_), Some(_)) => (Ending::Finished, simulator_log::warning(&log).unwrap_or_default()),
        (None, Some(status), None) => {
            let last_words = after(FAILED).or_else(|| log.lines().rfind(|line| !line.trim().is_empty())).unwrap_or("");
            (Ending::Abort, format!("{last_words} ({status})"))
        }
    };
    let Measured { device, metrics, outputs } = measured.filter(|_| ending == Ending::Finished).unwrap_or_default();
    let result = JobResult { schema: SCHEMA, ending, message, device, metrics, outputs, timeout_seconds };
    job::write(&folder.join(RESULT_FILE), &serde_json::to_vec_pretty(&result)?)?;
    Ok(result)
}

/// `None` if it ran out of time.
fn run_child(folder: &Path, timeout_seconds: f64) -> Result<Option<ExitStatus>> {
    let log = File::create(folder.join(LOG_FILE)).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--child", "."]).current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    if let Some(root) = std::env::var_os("GPGPUSIM_ROOT").filter(|root| !root.is_empty()) {
        command.env("GPGPUSIM_ROOT", std::path::absolute(root)?);
    }
    // SAFETY: `prctl` is safe to call between fork and exec. It ends the child when this process is killed.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let (mut child, start) = (command.spawn()?, Instant::now());
    while start.elapsed().as_secs_f64() < timeout_seconds {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}
