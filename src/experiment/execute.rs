//! Runs the jobs that have no result yet, here or through Slurm.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::RunnerKind;
use super::job::JobResult;
use super::plan::Plan;
use crate::{Error, toolchain};

const LAUNCHER: &str = "regroom-launch";
/// Slurm's default `MaxArraySize` is 1001.
const LONGEST_ARRAY: usize = 1000;

pub(crate) enum Executor {
    Local,
    /// With more arguments for sbatch.
    Slurm(Vec<String>),
}

pub(crate) struct Execution {
    pub executor: Executor,
    pub jobs: Option<usize>,
    pub timeout: Duration,
}

/// Returns how many jobs ran, and how many had run before. `progress` is told how many of the former have ended.
pub(crate) fn execute(
    plan: &Plan,
    out: &Path,
    how: &Execution,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<(usize, usize)> {
    let timeout = how.timeout.as_secs_f64();
    let out = std::path::absolute(out)?;
    let all: BTreeSet<PathBuf> =
        plan.runs.iter().filter_map(|run| Some(out.join("jobs").join(run.job.as_ref()?))).collect();
    let is_pending = |folder: &&PathBuf| JobResult::settled(folder, timeout).is_none();
    let pending: Vec<&PathBuf> = all.iter().filter(is_pending).collect();
    let report = || progress(pending.iter().copied().filter(|folder| !is_pending(folder)).count(), pending.len());
    if pending.is_empty() {
        return Ok((0, all.len()));
    }
    let beside = std::env::current_exe()?.with_file_name(LAUNCHER);
    let launcher = which::which(&beside).or_else(|_| which::which(LAUNCHER));
    let launcher = launcher.map_err(|_| Error::tool(format!("{LAUNCHER} is neither beside regroom nor on PATH")))?;
    report();

    match &how.executor {
        Executor::Local => {
            // Two kernels on one GPU would disturb each other's times. To rayon, 0 means a thread per core.
            let jobs = how.jobs.unwrap_or(usize::from(plan.runner == RunnerKind::Cuda));
            let run = |folder: &&PathBuf| {
                let output =
                    toolchain::run(Command::new(&launcher).arg(format!("--timeout={timeout}")).arg(folder), b"", None)?;
                report();
                match is_pending(folder) {
                    true => {
                        Err(Error::tool(format!("{} ({})", output.stderr.trim(), output.status.unwrap_or_default()))
                            .into())
                    }
                    false => anyhow::Ok(()),
                }
            };
            rayon::ThreadPoolBuilder::new()
                .num_threads(jobs)
                .build()?
                .install(|| pending.par_iter().with_max_len(1).try_for_each(run))?;
        }
        Executor::Slurm(arguments) => {
            pending
                .chunks(LONGEST_ARRAY)
                .try_for_each(|array| submit(array, &launcher, &out, how, arguments, &report))?;
            if let Some(folder) = pending.iter().copied().find(is_pending) {
                let logs = out.join("slurm");
                return Err(Error::tool(format!(
                    "Slurm left no result in {}; its logs are in {}",
                    folder.display(),
                    logs.display()
                ))
                .into());
            }
        }
    }
    Ok((pending.len(), all.len() - pending.len()))
}

fn submit(
    folders: &[&PathBuf],
    launcher: &Path,
    out: &Path,
    how: &Execution,
    arguments: &[String],
    report: &dyn Fn(),
) -> Result<()> {
    // Paths are the script's arguments, so nothing in them is ever read as shell code.
    const SCRIPT: &str = "#!/bin/sh\nlauncher=$1 limit=$2\nshift $((2 + SLURM_ARRAY_TASK_ID))\nexec \"$launcher\" --timeout=\"$limit\" \"$1\"\n";
    let logs = out.join("slurm");
    std::fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    super::job::write(&logs.join("job.sh"), SCRIPT.as_bytes())?;
    let throttle = how.jobs.map(|jobs| format!("%{jobs}")).unwrap_or_default();
    let mut sbatch = Command::new("sbatch");
    sbatch.args([
        "--wait",
        "--job-name=regroom",
        "--output=%A_%a.log",
        &format!("--array=0-{}{throttle}", folders.len() - 1),
    ]);
    sbatch
        .args(arguments)
        .arg("job.sh")
        .arg(launcher)
        .arg(how.timeout.as_secs_f64().to_string())
        .args(folders)
        .current_dir(&logs);
    let waiting = std::thread::spawn(move || toolchain::run(&mut sbatch, b"", None));
    while !waiting.is_finished() {
        std::thread::sleep(Duration::from_millis(500));
        report();
    }
    // It also fails when a job does, which is that job's result and no failure of ours.
    match waiting.join() {
        Ok(Ok(output)) if output.stdout.is_empty() && !output.succeeded() => {
            Err(Error::tool(output.stderr.trim()).into())
        }
        Ok(Err(error)) => Err(error.into()),
        _ => Ok(()),
    }
}
