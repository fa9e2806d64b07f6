//! This module has `regroom-launch` run the jobs that have no result yet, on this machine or through Slurm.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::job::{self, JobResult};
use super::job_folder;
use super::plan::{Plan, RunnerKind};
use crate::{Error, toolchain};

const LAUNCHER: &str = "regroom-launch";

/// Slurm's script and logs go into this folder of the experiment.
const SLURM_FOLDER: &str = "slurm";
/// Slurm's default `MaxArraySize` is 1001.
const LONGEST_ARRAY: usize = 1000;
const SLURM_PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Each task of an array picks its own job folder from the script's arguments. Paths are never part of the script
/// itself, so nothing in them is read as shell code.
const SLURM_SCRIPT: &str = r#"#!/bin/sh
launcher=$1 limit=$2
shift $((2 + SLURM_ARRAY_TASK_ID))
exec "$launcher" --timeout="$limit" "$1"
"#;

pub(crate) enum Executor {
    Local,
    /// The strings are more arguments for sbatch.
    Slurm(Vec<String>),
}

pub(crate) struct Execution {
    pub executor: Executor,
    /// The number of jobs that may run at once.
    pub jobs: Option<usize>,
    /// The time limit for each job.
    pub timeout: Duration,
}

/// Returns how many jobs ran, and how many had a result already.
///
/// `progress` is told how many jobs have ended, and how many there are to run.
pub(crate) fn execute(
    plan: &Plan,
    out: &Path,
    how: &Execution,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<(usize, usize)> {
    let out = std::path::absolute(out)?;
    let timeout_seconds = how.timeout.as_secs_f64();

    // Runs with the same code share a job.
    let names: BTreeSet<&str> = plan.runs.iter().filter_map(|run| run.job.as_deref()).collect();
    let all_folders = names.iter().map(|name| job_folder::path(&out, name));
    let folders: Vec<PathBuf> = all_folders.filter(|folder| !has_result(folder, timeout_seconds)).collect();
    let reused = names.len() - folders.len();
    if folders.is_empty() {
        return Ok((0, reused));
    }

    let launcher = toolchain::companion_program(LAUNCHER)?;
    let batch = Batch { folders: &folders, launcher, timeout_seconds, jobs_at_once: how.jobs, progress };
    batch.report_progress();
    match &how.executor {
        Executor::Local => batch.run_locally(plan.runner)?,
        Executor::Slurm(arguments) => batch.run_through_slurm(&out.join(SLURM_FOLDER), arguments)?,
    }
    Ok((folders.len(), reused))
}

fn has_result(folder: &Path, timeout_seconds: f64) -> bool {
    JobResult::settled(folder, timeout_seconds).is_some()
}

/// The jobs that have to run.
struct Batch<'a> {
    folders: &'a [PathBuf],
    launcher: PathBuf,
    timeout_seconds: f64,
    jobs_at_once: Option<usize>,
    progress: &'a (dyn Fn(usize, usize) + Sync),
}

impl Batch<'_> {
    fn report_progress(&self) {
        let ended = self.folders.iter().filter(|folder| has_result(folder, self.timeout_seconds)).count();
        (self.progress)(ended, self.folders.len());
    }

    fn run_locally(&self, runner: RunnerKind) -> Result<()> {
        let threads = match self.jobs_at_once {
            Some(jobs) => jobs,
            // Two kernels on one GPU would disturb each other's times.
            None if runner == RunnerKind::Cuda => 1,
            // To rayon, 0 means a thread for each core.
            None => 0,
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;

        // Jobs differ widely in length, so each thread takes one at a time.
        pool.install(|| self.folders.par_iter().with_max_len(1).try_for_each(|folder| self.launch(folder)))
    }

    fn launch(&self, folder: &Path) -> Result<()> {
        let mut command = Command::new(&self.launcher);
        command.arg(format!("--timeout={}", self.timeout_seconds)).arg(folder);
        let finished = toolchain::run(&mut command, b"", None)?;
        self.report_progress();

        // A job that fails still has a result. The launcher leaves none only if the fault is the machine's.
        if !has_result(folder, self.timeout_seconds) {
            bail!(Error::tool(format!("{} ({})", finished.stderr.trim(), finished.status.unwrap_or_default())));
        }
        Ok(())
    }

    fn run_through_slurm(&self, logs: &Path, sbatch_arguments: &[String]) -> Result<()> {
        std::fs::create_dir_all(logs).with_context(|| format!("cannot create {}", logs.display()))?;
        job::write(&logs.join("job.sh"), SLURM_SCRIPT.as_bytes())?;

        for array in self.folders.chunks(LONGEST_ARRAY) {
            self.submit_and_wait(self.sbatch_command(array, logs, sbatch_arguments))?;
        }

        for folder in self.folders {
            if !has_result(folder, self.timeout_seconds) {
                let message =
                    format!("Slurm left no result in {}; its logs are in {}", folder.display(), logs.display());
                bail!(Error::tool(message));
            }
        }
        Ok(())
    }

    /// Returns the command that runs the jobs in `array` as one job array of Slurm.
    fn sbatch_command(&self, array: &[PathBuf], logs: &Path, arguments: &[String]) -> Command {
        let throttle = self.jobs_at_once.map(|jobs| format!("%{jobs}")).unwrap_or_default();

        let mut sbatch = Command::new("sbatch");
        sbatch.current_dir(logs);
        sbatch.args(["--wait", "--job-name=regroom", "--output=%A_%a.log"]);
        sbatch.arg(format!("--array=0-{}{throttle}", array.len() - 1));
        sbatch.args(arguments);
        sbatch.arg("job.sh").arg(&self.launcher).arg(self.timeout_seconds.to_string()).args(array);
        sbatch
    }

    fn submit_and_wait(&self, mut sbatch: Command) -> Result<()> {
        let waiting = std::thread::spawn(move || toolchain::run(&mut sbatch, b"", None));
        while !waiting.is_finished() {
            std::thread::sleep(SLURM_PROGRESS_INTERVAL);
            self.report_progress();
        }
        let finished = waiting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

        // sbatch also fails when a job does, which is that job's result. It has printed the array's number by then.
        let was_submitted = finished.succeeded() || !finished.stdout.is_empty();
        if !was_submitted {
            bail!(Error::tool(finished.stderr.trim()));
        }
        Ok(())
    }
}
