//! This module runs the launcher on a cluster's nodes, as the tasks of Slurm's job arrays.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::job::{self, JOBS_FOLDER};
use crate::toolchain::slurm::{self, ClusterLimits, Ended};

/// Slurm's script and logs go into this folder of the experiment.
const SLURM_FOLDER: &str = "slurm";
/// By default, an NFS client trusts what it knows of a folder for up to a minute.
const LONGEST_DELAY: Duration = Duration::from_secs(90);

/// Each task picks its own job from a list of names. Paths are never part of the script itself, so nothing in them is
/// read as shell code.
const SCRIPT: &str = r#"#!/bin/sh
launcher=$1 option=$2 jobs=$3 list=$4
exec "$launcher" "$option" "$jobs/$(sed -n "$((${SLURM_ARRAY_TASK_ID:-0} + 1))p" "$list")"
"#;

pub(super) struct Cluster<'a> {
    /// The experiment's folder, as an absolute path.
    out: &'a Path,
    launcher: &'a Path,
    limits: ClusterLimits,
    /// The arguments for sbatch that follow ours.
    arguments: Vec<String>,
    jobs_at_once: Option<usize>,
}

impl<'a> Cluster<'a> {
    pub fn new(
        out: &'a Path,
        launcher: &'a Path,
        users_arguments: &[String],
        needs_gpu: bool,
        jobs_at_once: Option<usize>,
    ) -> Result<Self> {
        let limits = ClusterLimits::ask();
        let mut arguments = users_arguments.to_vec();
        if needs_gpu && limits.schedules_gpus && !asks_for_gpu(users_arguments) {
            arguments.insert(0, "--gres=gpu:1".into());
        }

        let cluster = Self { out, launcher, limits, arguments, jobs_at_once };
        let logs = cluster.logs();
        std::fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
        job::write(&logs.join("job.sh"), SCRIPT.as_bytes())?;
        Ok(cluster)
    }

    pub fn logs(&self) -> PathBuf {
        self.out.join(SLURM_FOLDER)
    }

    /// Runs the launcher with `option` on each of the jobs, and returns the highest exit code.
    pub fn run(&self, option: &str, jobs: &[&str], tick: &dyn Fn()) -> Result<i32> {
        let mut highest = 0;
        for array in jobs.chunks(self.limits.longest_array.max(1)) {
            highest = highest.max(self.run_array(option, array, None, tick)?.code);
        }
        Ok(highest)
    }

    /// Runs the launcher with `option` on one job, and returns what it prints if it succeeds.
    pub fn ask(&self, option: &str, job: &str) -> Result<Option<String>> {
        let ended = self.run_array(option, &[job], Some("--output=%A.answer"), &|| {})?;
        let answer = self.logs().join(format!("{}.answer", ended.number));
        let read = || std::fs::read_to_string(&answer).ok().filter(|text| text.ends_with('\n'));
        if ended.code != 0 {
            return Ok(None);
        }
        wait_until_shown(&[self.logs()], &|| read().is_some());
        Ok(read())
    }

    fn run_array(&self, option: &str, jobs: &[&str], last_argument: Option<&str>, tick: &dyn Fn()) -> Result<Ended> {
        // The names would not all fit on a command line. The list is named after them, so no later run overwrites it.
        let names = jobs.join("\n") + "\n";
        let list = self.logs().join(format!("{}.jobs", &job::sha256(names.as_bytes())[..12]));
        job::write(&list, names.as_bytes())?;

        let mut sbatch = Command::new("sbatch");
        sbatch.current_dir(self.logs()).args(["--wait", "--parsable", "--job-name=regroom", "--output=%A_%a.log"]);
        if self.limits.longest_array > 0 {
            let throttle = self.jobs_at_once.map(|jobs| format!("%{jobs}")).unwrap_or_default();
            sbatch.arg(format!("--array=0-{}{throttle}", jobs.len() - 1));
        }
        sbatch.args(&self.arguments).args(last_argument);
        sbatch.arg("job.sh").arg(self.launcher).arg(option).arg(self.out.join(JOBS_FOLDER)).arg(list);

        // The tasks inherit our environment, but neither our folder nor our own place in an array.
        sbatch.env_remove("SLURM_ARRAY_TASK_ID");
        if let Some(root) = super::simulator_config::simulator_root() {
            sbatch.env("GPGPUSIM_ROOT", std::path::absolute(root)?);
        }
        Ok(slurm::submit_and_wait(&mut sbatch, tick)?)
    }
}

/// Waits until files that the nodes have written in `folders` show on this machine, or until they should have.
pub(super) fn wait_until_shown(folders: &[PathBuf], are_shown: &dyn Fn() -> bool) {
    let start = Instant::now();
    while !are_shown() && start.elapsed() < LONGEST_DELAY {
        std::thread::sleep(Duration::from_secs(1));
        // Opening a folder makes an NFS client ask the server about it again.
        for folder in folders {
            let _ = folder.read_dir();
        }
    }
}

/// Tells whether sbatch's arguments or variables ask for resources of that kind already.
fn asks_for_gpu(arguments: &[String]) -> bool {
    let by_option = |argument: &String| {
        argument == "--gres" || ["--gres=", "--gpus", "-G"].iter().any(|option| argument.starts_with(option))
    };
    let by_variable = |name: &str| name == "SBATCH_GRES" || name.starts_with("SBATCH_GPUS");
    arguments.iter().any(by_option) || std::env::vars_os().any(|(name, _)| name.to_str().is_some_and(by_variable))
}
