//! Compares each variant's outputs with the untouched kernel's, and only then its time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::compare::difference;
use super::job::{self, Ending, JobResult, RESULT_FILE};
use super::plan::{Output, PLAN_FILE, Plan, Run};
use super::{RunnerKind, Variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Ok,
    /// It could not be built, or the runner is known to get it wrong.
    Refused,
    /// llc or ptxas failed on it.
    BuildFailed,
    /// Its outputs are right, but ptxas spills in it, and the simulator would not charge for that.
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

pub(crate) struct Row {
    pub run: Run,
    pub status: Status,
    pub metrics: BTreeMap<String, f64>,
    pub speedup: Option<f64>,
    outputs: BTreeMap<usize, job::Output>,
}

impl Row {
    /// Cycles in the simulator, microseconds on a GPU.
    pub fn time(&self) -> Option<f64> {
        self.metrics.get("cycles").or(self.metrics.get("median_us")).copied().filter(|&time| time > 0.0)
    }

    /// A variant may be out of reach, but an untouched kernel that cannot run leaves nothing to report.
    pub fn is_failure(&self) -> bool {
        !matches!(self.status, Status::Ok | Status::Unfair)
            && (self.status != Status::Refused || self.run.variant == Variant::Untouched)
    }
}

/// Over the kernels that have a speed-up in one variant, goal and config.
pub(crate) struct Mean {
    pub variant: Variant,
    pub goal: String,
    pub config: String,
    pub geometric_mean: f64,
    pub worst: f64,
    pub counted: usize,
    pub of: usize,
}

pub(crate) struct Results {
    pub runner: RunnerKind,
    pub settings: BTreeMap<String, String>,
    pub manifest: String,
    pub rows: Vec<Row>,
    pub means: Vec<Mean>,
}

pub(crate) fn collect(out: &Path) -> Result<Results> {
    let Plan { runner, mut settings, manifest, runs, .. } = job::read(&out.join(PLAN_FILE))?;
    let (mut rows, mut devices) = (Vec::<Row>::new(), BTreeSet::new());
    for run in runs {
        let file = run.job.as_ref().map(|job| out.join("jobs").join(job).join(RESULT_FILE));
        let result: Option<JobResult> = file.filter(|file| file.exists()).map(|file| job::read(&file)).transpose()?;
        let mut row =
            Row { status: Status::Ok, metrics: BTreeMap::new(), speedup: None, outputs: BTreeMap::new(), run };
        if let Some(reason) = row.run.refusal.clone() {
            row.status = if row.run.build_failed { Status::BuildFailed } else { Status::Refused };
            row.run.notes.push(reason);
        } else if let Some(result) = result {
            devices.extend(Some(result.device).filter(|device| !device.is_empty()));
            row.run.notes.extend(Some(result.message).filter(|message| !message.is_empty()));
            (row.metrics, row.outputs) = (result.metrics, result.outputs);
            let is_reference = |other: &&Row| {
                other.run.variant == Variant::Untouched
                    && (&other.run.kernel, &other.run.block, &other.run.config)
                        == (&row.run.kernel, &row.run.block, &row.run.config)
            };
            let reference = rows.iter().rfind(is_reference);
            row.status = if result.ending == Ending::Finished {
                judge(&mut row, reference, runner, out)?
            } else {
                Status::Failed(result.ending)
            };
        } else if runner != RunnerKind::Static {
            row.status = Status::NotRun;
        }
        rows.push(row);
    }
    settings.extend((!devices.is_empty()).then(|| ("device".into(), Vec::from_iter(devices).join("; "))));
    Ok(Results { runner, settings, manifest, means: means(&rows), rows })
}

fn judge(row: &mut Row, reference: Option<&Row>, runner: RunnerKind, out: &Path) -> Result<Status> {
    if row.run.variant == Variant::Untouched {
        // Two runs that both write nothing would agree.
        let is_written = |output: &&Output| row.outputs.get(&output.index).is_some_and(|found| found.written);
        if let Some(output) = row.run.outputs.iter().find(|output| !is_written(output)) {
            row.run.notes.push(format!("nothing was written to `{}`", output.name));
            return Ok(Status::Unchecked);
        }
        row.speedup = row.time().map(|_| 1.0);
        return Ok(Status::Ok);
    }
    let Some(reference) = reference.filter(|reference| reference.status == Status::Ok) else {
        return Ok(Status::Unchecked);
    };
    for output in &row.run.outputs.clone() {
        if let Some((status, reason)) = mismatch(row, reference, output, out)? {
            row.run.notes.push(format!("`{}` {reason}", output.name));
            return Ok(status);
        }
    }
    let spills = |row: &Row| row.run.figures.and_then(|figures| figures.spill_bytes).unwrap_or(0);
    if runner == RunnerKind::GpgpuSim
        && row.time().is_some()
        && row.run.job != reference.run.job
        && spills(row) + spills(reference) > 0
    {
        row.run
            .notes
            .push("ptxas spills here or in the untouched kernel, and the simulator does not run those spills".into());
        return Ok(Status::Unfair);
    }
    row.speedup = reference.time().zip(row.time()).map(|(before, after)| before / after);
    Ok(Status::Ok)
}

/// The digests settle it where they are equal. The files are needed only for a tolerance, and to say where two differ.
fn mismatch(row: &Row, reference: &Row, output: &Output, out: &Path) -> Result<Option<(Status, String)>> {
    let digest = |row: &Row| row.outputs.get(&output.index).map(|found| found.sha256.clone());
    if digest(row) == digest(reference) {
        return Ok(None);
    }
    let file = job::output_file(output.index);
    let read = |row: &Row| {
        let path = out.join("jobs").join(row.run.job.as_deref().unwrap_or("")).join(&file);
        let bytes = path.exists().then(|| std::fs::read(&path)).transpose();
        let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(bytes.filter(|bytes| Some(job::sha256(bytes)) == digest(row)))
    };
    Ok(match (read(reference)?.zip(read(row)?), row.run.tolerance) {
        (Some((expected, found)), tolerance) => {
            difference(output.element, &expected, &found, tolerance).map(|reason| (Status::Differs, reason))
        }
        (None, None) => Some((Status::Differs, format!("differs; the jobs' {file} files would show where"))),
        (None, Some(_)) => Some((
            Status::Unchecked,
            format!("is not the same bit for bit, and the tolerance needs the jobs' {file} files"),
        )),
    })
}

fn means(rows: &[Row]) -> Vec<Mean> {
    let mut groups: BTreeMap<_, Vec<Option<f64>>> = BTreeMap::new();
    for Row { run, speedup, .. } in rows.iter().filter(|row| row.run.variant != Variant::Untouched) {
        groups.entry((run.config.clone(), run.goal.clone(), run.variant)).or_default().push(*speedup);
    }
    let mean = |((config, goal, variant), all): (_, Vec<Option<f64>>)| {
        let speedups = || all.iter().flatten().copied();
        let (worst, counted) = (speedups().reduce(f64::min)?, speedups().count());
        let geometric_mean = (speedups().map(f64::ln).sum::<f64>() / counted as f64).exp();
        Some(Mean { variant, goal, config, geometric_mean, worst, counted, of: all.len() })
    };
    groups.into_iter().filter_map(mean).collect()
}
