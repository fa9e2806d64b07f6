//! This module asks Slurm for a site's limits, and runs sbatch so that an interrupt cancels what it has submitted.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::child::Child;
use super::interrupt::{Leftover, track};
use super::process;
use crate::Error;

/// Slurm's default `MaxArraySize` is 1001.
const USUAL_ARRAY: usize = 1000;
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);
const TICK_INTERVAL: Duration = Duration::from_millis(500);

/// What a cluster allows.
#[derive(Debug, PartialEq)]
pub(crate) struct ClusterLimits {
    /// The most tasks in an array. It is 0 where arrays are turned off.
    pub longest_array: usize,
    /// Where Slurm does not schedule GPUs, asking for one is an error.
    pub schedules_gpus: bool,
}

impl ClusterLimits {
    /// Assumes a usual cluster with GPUs if `scontrol` does not answer.
    pub fn ask() -> Self {
        let finished = process::run(Command::new("scontrol").args(["show", "config"]), b"", Some(CONFIG_TIMEOUT));
        let config = finished.map(|finished| finished.stdout).unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&config))
    }

    fn parse(config: &str) -> Self {
        let setting = |name: &str| {
            let mut settings = config.lines().filter_map(|line| line.split_once('='));
            settings.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        // The highest index is one less than `MaxArraySize`, and a site may allow fewer tasks than indices.
        let indices = setting("MaxArraySize").and_then(|size| size.parse().ok()).unwrap_or(USUAL_ARRAY);
        let mut parameters = setting("SchedulerParameters").unwrap_or_default().split(',');
        let tasks = parameters.find_map(|parameter| parameter.strip_prefix("max_array_tasks=")?.parse().ok());
        Self {
            longest_array: indices.min(tasks.unwrap_or(usize::MAX)),
            schedules_gpus: setting("GresTypes").is_none_or(|types| types.split(',').any(|kind| kind == "gpu")),
        }
    }
}

/// A job of Slurm that has ended.
pub(crate) struct Ended {
    pub number: u64,
    /// The highest exit code of its tasks.
    pub code: i32,
}

/// Runs `sbatch`, which must have been given `--wait` and `--parsable`, and calls `tick` while it waits.
pub(crate) fn submit_and_wait(sbatch: &mut Command, tick: &dyn Fn()) -> Result<Ended, Error> {
    let (ended, errors) =
        wait_for(sbatch, tick).map_err(|error| Error::tool(format!("cannot run `sbatch`: {error}")))?;
    ended.ok_or_else(|| Error::tool(format!("sbatch failed: {}", errors.trim())))
}

/// Returns what sbatch wrote to standard error too.
fn wait_for(sbatch: &mut Command, tick: &dyn Fn()) -> io::Result<(Option<Ended>, String)> {
    let mut errors = tempfile::tempfile()?;
    sbatch.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?).process_group(0);
    let mut tracked = track(|| Child::spawn(sbatch, None), |child| Leftover::ProcessGroup(child.id()))?;
    let child = &mut tracked.inner;

    // sbatch prints `NUMBER[;CLUSTER]` as soon as the job is queued. A site's own wrapper may print lines before it.
    let mut lines = BufReader::new(child.process.stdout.take().expect("stdout is piped")).lines().map_while(Result::ok);
    let submitted = lines.find_map(|line| job_in(&line));
    std::thread::spawn(move || lines.for_each(drop));

    let mut ended = None;
    if let Some((number, to_cancel)) = submitted {
        let _cancelled_on_interrupt = track(|| Ok(()), |()| Leftover::SlurmJob(to_cancel.clone()))?;
        while child.wait_for(TICK_INTERVAL)?.is_none() {
            tick();
        }
        tick();
        ended = child.process.wait()?.code().map(|code| Ended { number, code });
        // Once sbatch has been killed, nothing waits for the job.
        if ended.is_none() {
            Command::new("scancel").args(to_cancel).status()?;
        }
    }

    let status = child.process.wait()?;
    let mut text = Vec::new();
    errors.rewind()?;
    errors.read_to_end(&mut text)?;
    Ok((ended, format!("{} ({status})", String::from_utf8_lossy(&text).trim())))
}

/// Returns the job's number, and the arguments by which scancel finds it.
fn job_in(line: &str) -> Option<(u64, Vec<String>)> {
    let line = line.trim().trim_start_matches("Submitted batch job ");
    let (number, cluster) = line.split_once(';').unwrap_or((line, ""));
    let mut arguments = vec![number.to_owned()];
    if !cluster.is_empty() {
        arguments.insert(0, format!("--clusters={cluster}"));
    }
    Some((number.parse().ok()?, arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_limits_both_indices_and_tasks() {
        let config =
            "GresTypes   = mps,gpu\nMaxArraySize = 5001\nSchedulerParameters = bf_continue,max_array_tasks=300";
        assert_eq!(ClusterLimits::parse(config), ClusterLimits { longest_array: 300, schedules_gpus: true });
        let config = "GresTypes = (null)\nMaxArraySize = 5001\nSchedulerParameters = (null)";
        assert_eq!(ClusterLimits::parse(config), ClusterLimits { longest_array: 5001, schedules_gpus: false });
        assert_eq!(ClusterLimits::parse(""), ClusterLimits { longest_array: 1000, schedules_gpus: true });
    }

    #[test]
    fn a_job_on_another_cluster_is_cancelled_there() {
        assert_eq!(job_in("17;north\n"), Some((17, vec!["--clusters=north".into(), "17".into()])));
        assert_eq!(job_in("Your quota is nearly used up"), None);
    }
}
