//! The results of an experiment are a row for each run, and the mean speed-ups over its kernels.

use std::collections::BTreeMap;

use serde::Serialize;

use super::job::result::{Ending, OutputDigest};
use super::plan::{Run, RunnerKind, Variant};

pub(crate) struct Results {
    pub runner: RunnerKind,
    pub settings: BTreeMap<String, String>,
    pub manifest: String,
    pub rows: Vec<Row>,
    pub means: Vec<Mean>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Ok,
    /// The variant could not be built, or the runner is known to get it wrong.
    Refused,
    /// A compiler, ptxas or the user's command failed on the variant.
    BuildFailed,
    /// The outputs are right, but the simulator may not run all of ptxas's spills, or the machines differ.
    Unfair,
    NotRun,
    /// The untouched kernel has no outputs to compare with, or a tolerance needs files that are not here.
    Unchecked,
    Differs,
    Failed(Ending),
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok | Self::Failed(Ending::Finished) => "ok",
            Self::Refused => "refused",
            Self::BuildFailed => "build-failed",
            Self::Unfair => "unfair",
            Self::NotRun => "not-run",
            Self::Unchecked => "unchecked",
            Self::Differs => "differs",
            Self::Failed(Ending::ParseError) => "parse-error",
            Self::Failed(Ending::Abort) => "abort",
            Self::Failed(Ending::Deadlock) => "deadlock",
            Self::Failed(Ending::TimeOut) => "time-out",
        }
    }
}

/// A run of the plan, and what came of it.
pub(crate) struct Row {
    pub run: Run,
    pub status: Status,
    pub metrics: BTreeMap<String, f64>,
    pub speedup: Option<f64>,
    /// The digests of the output buffers, by the buffer's index.
    pub(super) outputs: BTreeMap<usize, OutputDigest>,
    pub(super) machine: Option<String>,
}

impl Row {
    /// Returns cycles in the simulator, and microseconds on a GPU.
    pub fn time(&self) -> Option<f64> {
        let time = *self.metrics.get("cycles").or(self.metrics.get("median_us"))?;
        if time > 0.0 { Some(time) } else { None }
    }

    /// Tells whether the row makes the experiment fail.
    pub fn is_failure(&self) -> bool {
        match self.status {
            Status::Ok | Status::Unfair => false,
            // A variant may be out of reach, but an untouched kernel that cannot run leaves nothing to report.
            Status::Refused => self.run.variant == Variant::Untouched,
            _ => true,
        }
    }
}

/// The speed-up of one variant, at one goal and on one config, over all kernels. `results.json` has it as it is.
#[derive(Serialize)]
pub(crate) struct Mean {
    pub variant: String,
    pub goal: String,
    pub config: String,
    pub geometric_mean: f64,
    pub worst: f64,
    /// The number of runs that have a speed-up. Only they count towards the mean.
    pub counted: usize,
    /// The number of runs, with a speed-up or without.
    pub of: usize,
}

/// The runs that share a mean. The order of the fields is the order in which the means are reported.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group<'a> {
    config: &'a str,
    goal: &'a str,
    variant: Variant,
    name: &'a str,
}

/// Returns a mean for each group of runs in which at least one has a speed-up.
pub(super) fn means(rows: &[Row]) -> Vec<Mean> {
    let mut groups: BTreeMap<Group<'_>, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        let run = &row.run;
        if run.variant != Variant::Untouched {
            let group = Group { config: &run.config, goal: &run.goal, variant: run.variant, name: run.variant_name() };
            groups.entry(group).or_default().push(row);
        }
    }

    let mut means = Vec::new();
    for (group, rows) in groups {
        let speedups: Vec<f64> = rows.iter().filter_map(|row| row.speedup).collect();
        let Some(worst) = speedups.iter().copied().reduce(f64::min) else { continue };
        let sum_of_logarithms: f64 = speedups.iter().map(|speedup| speedup.ln()).sum();
        means.push(Mean {
            variant: group.name.to_owned(),
            goal: group.goal.to_owned(),
            config: group.config.to_owned(),
            geometric_mean: (sum_of_logarithms / speedups.len() as f64).exp(),
            worst,
            counted: speedups.len(),
            of: rows.len(),
        });
    }
    means
}
