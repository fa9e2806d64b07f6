//! This module reads figures, failures and warnings from what GPGPU-Sim prints.

use std::collections::BTreeMap;

use crate::device::Measurements;
use crate::job::Job;
use crate::job::result::Ending;

/// The worker prints this line before each launch.
pub const NEXT_LAUNCH: &str = "regroom-launch starts a kernel";

/// The simulator prints a figure as `label = value`. A result calls it `metric`.
struct Statistic {
    label: &'static str,
    metric: &'static str,
    kind: Accumulation,
}

/// How a figure of several launches follows from what is printed after each.
#[derive(Clone, Copy)]
enum Accumulation {
    /// It counts the events of one launch.
    Count,
    /// It counts the events since the first launch.
    RunningTotal,
    /// The same, but it is not printed while it is 0.
    RunningTotalOnceSeen,
    /// It is an average over the launch's cycles.
    Rate,
    /// It describes a kernel, and is printed only where the kernel changes.
    OfKernel,
}

const CYCLES: &str = "gpu_sim_cycle";
const FIGURES: [Statistic; 11] = [
    Statistic { label: CYCLES, metric: "cycles", kind: Accumulation::Count },
    Statistic { label: "gpu_sim_insn", metric: "instructions", kind: Accumulation::Count },
    Statistic { label: "gpu_ipc", metric: "ipc", kind: Accumulation::Rate },
    Statistic { label: "gpu_occupancy", metric: "achieved_occupancy_percent", kind: Accumulation::Rate },
    Statistic { label: "GPGPU-Sim uArch: CTA/core", metric: "blocks_per_sm", kind: Accumulation::OfKernel },
    Statistic { label: "L1D_total_cache_accesses", metric: "l1_accesses", kind: Accumulation::RunningTotal },
    Statistic { label: "L1D_total_cache_misses", metric: "l1_misses", kind: Accumulation::RunningTotal },
    Statistic { label: "gpgpu_n_shmem_insn", metric: "shared_instructions", kind: Accumulation::RunningTotal },
    Statistic {
        label: "gpgpu_stall_shd_mem[s_mem][bk_conf]",
        metric: "bank_conflict_stalls",
        kind: Accumulation::RunningTotal,
    },
    Statistic {
        label: "Total_core_cache_stats_breakdown[LOCAL_ACC_R][TOTAL_ACCESS]",
        metric: "local_reads",
        kind: Accumulation::RunningTotalOnceSeen,
    },
    Statistic {
        label: "Total_core_cache_stats_breakdown[LOCAL_ACC_W][TOTAL_ACCESS]",
        metric: "local_writes",
        kind: Accumulation::RunningTotalOnceSeen,
    },
];

/// A line that contains `words` shows that the job came to `ending`. The simulator's message takes up `lines` lines.
struct Symptom {
    words: &'static str,
    ending: Ending,
    lines: usize,
}

/// The first of these that the log shows decides the ending.
const SYMPTOMS: [Symptom; 5] = [
    Symptom { words: "Syntax error", ending: Ending::ParseError, lines: 2 },
    Symptom { words: "Parse error", ending: Ending::ParseError, lines: 1 },
    Symptom { words: "deadlock detected", ending: Ending::Deadlock, lines: 1 },
    Symptom { words: "break due to reaching the maximum cycles", ending: Ending::TimeOut, lines: 1 },
    Symptom { words: "Assertion", ending: Ending::Abort, lines: 1 },
];

pub struct JobFailure {
    pub ending: Ending,
    pub message: String,
}

/// Returns the simulator's version, and the figures of the job's timed launches. The log does not have the outputs.
pub fn measured(log: &str, job: &Job) -> Measurements {
    let launches = launches(log);
    let mut metrics = BTreeMap::new();
    for figure in FIGURES {
        if let Some(value) = figure.of_timed(&launches, job) {
            metrics.insert(figure.metric.to_owned(), value);
        }
    }

    let banner = log.lines().find(|line| line.contains("GPGPU-Sim Simulator Version")).unwrap_or("");
    let device = banner.trim_matches([' ', '*', '\t']).to_owned();
    Measurements { device, metrics, outputs: BTreeMap::new() }
}

/// Returns the part of the log that belongs to each launch.
fn launches(log: &str) -> Vec<&str> {
    log.split(NEXT_LAUNCH).skip(1).collect()
}

impl Statistic {
    fn of_timed(&self, launches: &[&str], job: &Job) -> Option<f64> {
        let value = |place: usize| last_value(launches.get(place)?, self.label);
        let cycles = |place: usize| last_value(launches[place], CYCLES);
        let timed = || (0..launches.len()).filter(|&place| job.is_timed(place));
        let all_cycles = timed().map(cycles).sum::<Option<f64>>()?;

        let share_of = |place: usize| match self.kind {
            Accumulation::RunningTotal if place > 0 => Some(value(place)? - value(place - 1)?),
            Accumulation::RunningTotalOnceSeen => {
                Some(value(place).unwrap_or(0.0) - place.checked_sub(1).and_then(value).unwrap_or(0.0))
            }
            Accumulation::Rate => Some(value(place)? * (cycles(place)? / all_cycles)),
            _ => value(place),
        };
        match self.kind {
            Accumulation::OfKernel => (0..=job.before.len()).rev().find_map(value),
            _ => timed().map(share_of).sum(),
        }
    }
}

/// Reads the last line of the form `label = value`. A percent sign, or a comma and a remark, may follow the value.
fn last_value(log: &str, label: &str) -> Option<f64> {
    let text = log.lines().rev().find_map(|line| line.trim().strip_prefix(label)?.trim_start().strip_prefix('='))?;
    let number = text.split([',', '%']).next()?;
    let value: f64 = number.trim().parse().ok()?;
    if value.is_finite() { Some(value) } else { None }
}

/// Returns a failure that the log shows, whatever the exit code was. `returned` tells whether the launch came back.
pub fn failure(log: &str, functional: bool, returned: bool) -> Option<JobFailure> {
    for Symptom { words, ending, lines } in SYMPTOMS {
        let from_symptom = log.lines().skip_while(|line| !line.contains(words));
        let message: Vec<&str> = from_symptom.map(str::trim).filter(|line| !line.is_empty()).take(lines).collect();
        if !message.is_empty() {
            return Some(JobFailure { ending, message: message.join(" ") });
        }
    }

    // Functional mode counts no cycles, but a timed run always does.
    if returned && !functional && launches(log).iter().any(|launch| last_value(launch, CYCLES).is_none()) {
        let message = "the simulator returned without running the kernel".into();
        return Some(JobFailure { ending: Ending::Abort, message });
    }
    None
}

/// Returns a warning that casts doubt on the outputs of a run that finished.
pub fn warning(log: &str) -> Option<String> {
    let line = log
        .lines()
        .find(|line| ["reading undefined register", "shfl input value"].iter().any(|words| line.contains(words)))?;
    Some(line.trim().to_owned())
}
