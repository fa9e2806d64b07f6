//! This module has `regroom-launch` run the jobs that have no result yet, on this machine or through Slurm.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::cluster::{Cluster, wait_until_shown};
use super::job::result::{JobResult, MACHINE, switch_to};
use super::job_folder;
use super::plan::{Plan, RunnerKind};
use crate::{Error, toolchain};

const LAUNCHER: &str = "regroom-launch";
const IDENTIFY: &str = "--identify";
/// The launcher ends with this code when a job has failed and has that for its result. So does a task that is killed.
const JOB_FAILED: i32 = 1;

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
    // Runs with the same code share a job.
    let all: BTreeSet<&str> = plan.runs.iter().filter_map(|run| run.job.as_deref()).collect();
    if all.is_empty() {
        return Ok((0, 0));
    }
    let out = std::path::absolute(out)?;
    let launcher = std::path::absolute(toolchain::companion_program(LAUNCHER)?)?;
    let cluster = match &how.executor {
        Executor::Local => None,
        Executor::Slurm(arguments) => {
            Some(Cluster::new(&out, &launcher, arguments, plan.runner == RunnerKind::Cuda, how.jobs)?)
        }
    };

    let timeout_seconds = how.timeout.as_secs_f64();
    let mut batch = Batch { out: &out, jobs: Vec::from_iter(all), launcher: &launcher, timeout_seconds, progress };
    // The nodes load the same simulator as this machine, but they have GPUs of their own.
    batch.keep_own_results(cluster.as_ref().filter(|_| plan.runner == RunnerKind::Cuda))?;
    let pending = batch.pending();
    let reused = batch.jobs.len() - pending.len();
    batch.jobs = pending;

    if !batch.jobs.is_empty() {
        batch.report_progress();
        match &cluster {
            Some(cluster) => batch.run_on(cluster)?,
            None => batch.run_locally(plan.runner, how.jobs)?,
        }
    }
    Ok((batch.jobs.len(), reused))
}

struct Batch<'a> {
    out: &'a Path,
    /// The names of the jobs.
    jobs: Vec<&'a str>,
    launcher: &'a Path,
    timeout_seconds: f64,
    progress: &'a (dyn Fn(usize, usize) + Sync),
}

impl<'a> Batch<'a> {
    fn folder(&self, job: &str) -> PathBuf {
        job_folder::path(self.out, job)
    }

    fn has_result(&self, job: &str) -> bool {
        JobResult::settled(&self.folder(job), self.timeout_seconds).is_some()
    }

    fn pending(&self) -> Vec<&'a str> {
        self.jobs.iter().copied().filter(|job| !self.has_result(job)).collect()
    }

    fn report_progress(&self) {
        (self.progress)(self.jobs.len() - self.pending().len(), self.jobs.len());
    }

    /// Sets aside the results of other GPUs or simulators than the one at hand. If there is none, all results stay.
    fn keep_own_results(&self, cluster: Option<&Cluster<'_>>) -> Result<()> {
        let Some(job) = self.jobs.iter().find(|job| self.has_result(job)) else { return Ok(()) };
        let answer = match cluster {
            Some(cluster) => cluster.ask(IDENTIFY, job)?.unwrap_or_default(),
            None => {
                let finished =
                    toolchain::run(Command::new(self.launcher).arg(IDENTIFY).arg(self.folder(job)), b"", None)?;
                String::from_utf8_lossy(&finished.stdout).into_owned()
            }
        };
        if let Some(machine) = answer.lines().find_map(|line| line.strip_prefix(MACHINE)) {
            for job in &self.jobs {
                switch_to(machine, &self.folder(job))?;
            }
        }
        Ok(())
    }

    fn time_limit(&self) -> String {
        format!("--timeout={}", self.timeout_seconds)
    }

    fn run_locally(&self, runner: RunnerKind, jobs_at_once: Option<usize>) -> Result<()> {
        let threads = match jobs_at_once {
            Some(jobs) => jobs,
            // Two kernels on one GPU would disturb each other's times.
            None if runner == RunnerKind::Cuda => 1,
            // To rayon, 0 means a thread for each core.
            None => 0,
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;

        // Jobs differ widely in length, so each thread takes one at a time.
        pool.install(|| self.jobs.par_iter().with_max_len(1).try_for_each(|job| self.launch(job)))
    }

    fn launch(&self, job: &str) -> Result<()> {
        let finished =
            toolchain::run(Command::new(self.launcher).arg(self.time_limit()).arg(self.folder(job)), b"", None)?;
        self.report_progress();

        // A job that fails still has a result. The launcher leaves none only if the fault is the machine's.
        if !self.has_result(job) {
            bail!(Error::tool(format!("{} ({})", finished.stderr.trim(), finished.status.unwrap_or_default())));
        }
        Ok(())
    }

    fn run_on(&self, cluster: &Cluster<'_>) -> Result<()> {
        let code = cluster.run(&self.time_limit(), &self.jobs, &|| self.report_progress())?;
        // After any higher code, some result will never come.
        if code <= JOB_FAILED {
            let late: Vec<PathBuf> = self.pending().iter().map(|job| self.folder(job)).collect();
            wait_until_shown(&late, &|| self.pending().is_empty());
        }
        self.report_progress();

        if let Some(job) = self.pending().first() {
            let (folder, logs) = (self.folder(job), cluster.logs());
            bail!(Error::tool(format!(
                "Slurm left no result in {}; its logs are in {}",
                folder.display(),
                logs.display()
            )));
        }
        Ok(())
    }
}
