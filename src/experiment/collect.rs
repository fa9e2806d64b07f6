//! This module reads the results of an experiment's jobs, and judges each run.
//!
//! A variant's reference is the untouched kernel at the same block size and on the same config. The outputs of the two
//! are compared first, and only a variant whose outputs are right gets a speed-up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::compare::difference;
use super::job::{self, Ending, JobResult, RESULT_FILE};
use super::job_folder;
use super::plan::{Output, Plan, Run, RunnerKind, Variant};
use super::results::{Results, Row, Status, means};

/// Returns the results of the experiment in the folder `out`, as far as its jobs have run.
pub(crate) fn collect(out: &Path) -> Result<Results> {
    let plan = Plan::read(out)?;
    let mut collector = Collector { out, runner: plan.runner, rows: Vec::new(), devices: BTreeSet::new() };
    for run in plan.runs {
        collector.add(run)?;
    }

    let Collector { rows, devices, .. } = collector;
    let mut settings = plan.settings;
    if !devices.is_empty() {
        settings.insert("device".into(), Vec::from_iter(devices).join("; "));
    }
    Ok(Results { runner: plan.runner, settings, manifest: plan.manifest, means: means(&rows), rows })
}

struct Collector<'a> {
    out: &'a Path,
    runner: RunnerKind,
    /// The rows so far. The plan lists a reference before its variants.
    rows: Vec<Row>,
    /// The GPUs or simulators that the jobs ran on.
    devices: BTreeSet<String>,
}

/// The reason why a run that finished gets no speed-up.
struct Objection {
    status: Status,
    note: Option<String>,
}

impl Objection {
    fn new(status: Status, note: impl Into<String>) -> Self {
        Self { status, note: Some(note.into()) }
    }
}

impl Collector<'_> {
    fn add(&mut self, run: Run) -> Result<()> {
        let result = self.read_result(&run)?;
        let mut row =
            Row { run, status: Status::Ok, metrics: BTreeMap::new(), speedup: None, outputs: BTreeMap::new() };

        if let Some(reason) = &row.run.refusal {
            row.status = if row.run.build_failed { Status::BuildFailed } else { Status::Refused };
            row.run.notes.push(reason.clone());
        } else if let Some(result) = result {
            self.record(&mut row, result)?;
        } else if self.runner != RunnerKind::Static {
            row.status = Status::NotRun;
        }

        self.rows.push(row);
        Ok(())
    }

    /// Returns `None` if the run has no job, or if its job has not run.
    fn read_result(&self, run: &Run) -> Result<Option<JobResult>> {
        let Some(job) = &run.job else { return Ok(None) };
        let file = job_folder::path(self.out, job).join(RESULT_FILE);
        if !file.exists() {
            return Ok(None);
        }
        Ok(Some(job::read(&file)?))
    }

    fn record(&mut self, row: &mut Row, result: JobResult) -> Result<()> {
        if !result.device.is_empty() {
            self.devices.insert(result.device);
        }
        if !result.message.is_empty() {
            row.run.notes.push(result.message);
        }
        row.metrics = result.metrics;
        row.outputs = result.outputs;

        if result.ending != Ending::Finished {
            row.status = Status::Failed(result.ending);
        } else if let Some(objection) = self.objection_to(row)? {
            row.status = objection.status;
            row.run.notes.extend(objection.note);
        } else {
            row.speedup = self.speedup(row);
        }
        Ok(())
    }

    fn objection_to(&self, row: &Row) -> Result<Option<Objection>> {
        if row.run.variant == Variant::Untouched {
            return Ok(unwritten_output(row));
        }
        let reference = match self.reference_for(&row.run) {
            Some(reference) if reference.status == Status::Ok => reference,
            _ => return Ok(Some(Objection { status: Status::Unchecked, note: None })),
        };

        for output in &row.run.outputs {
            if let Some(objection) = self.compare_output(row, reference, output)? {
                return Ok(Some(objection));
            }
        }

        let has_simulated_time = self.runner == RunnerKind::GpgpuSim && row.time().is_some();
        let is_other_code = row.run.job != reference.run.job;
        if has_simulated_time && is_other_code && (spills(&row.run) || spills(&reference.run)) {
            let note = "ptxas spills here or in the untouched kernel, and the simulator does not run those spills";
            return Ok(Some(Objection::new(Status::Unfair, note)));
        }
        Ok(None)
    }

    fn speedup(&self, row: &Row) -> Option<f64> {
        let time = row.time()?;
        if row.run.variant == Variant::Untouched {
            return Some(1.0);
        }
        Some(self.reference_for(&row.run)?.time()? / time)
    }

    fn reference_for(&self, run: &Run) -> Option<&Row> {
        self.rows.iter().rfind(|row| row.run.is_reference_for(run))
    }

    /// Equal digests settle the comparison. The files are needed only for a tolerance, and to say where two differ.
    fn compare_output(&self, row: &Row, reference: &Row, output: &Output) -> Result<Option<Objection>> {
        if digest(row, output) == digest(reference, output) {
            return Ok(None);
        }
        let name = &output.name;

        let expected = self.read_output(reference, output)?;
        let found = self.read_output(row, output)?;
        if let (Some(expected), Some(found)) = (expected, found) {
            let reason = difference(output.element, &expected, &found, row.run.tolerance);
            return Ok(reason.map(|reason| Objection::new(Status::Differs, format!("`{name}` {reason}"))));
        }

        let file = job::output_file(output.index);
        let objection = if row.run.tolerance.is_some() {
            let note = format!("`{name}` is not the same bit for bit, and the tolerance needs the jobs' {file} files");
            Objection::new(Status::Unchecked, note)
        } else {
            Objection::new(Status::Differs, format!("`{name}` differs; the jobs' {file} files would show where"))
        };
        Ok(Some(objection))
    }

    /// Returns `None` if the file stayed where the job ran, or if it is not the one that the job's result describes.
    fn read_output(&self, row: &Row, output: &Output) -> Result<Option<Vec<u8>>> {
        let Some(job) = &row.run.job else { return Ok(None) };
        let file = job_folder::path(self.out, job).join(job::output_file(output.index));
        if !file.exists() {
            return Ok(None);
        }

        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        if digest(row, output) != Some(&job::sha256(&bytes)) {
            return Ok(None);
        }
        Ok(Some(bytes))
    }
}

/// Objects to a reference that left an output as it was. Two runs that both write nothing would agree.
fn unwritten_output(row: &Row) -> Option<Objection> {
    for output in &row.run.outputs {
        let is_written = row.outputs.get(&output.index).is_some_and(|found| found.written);
        if !is_written {
            return Some(Objection::new(Status::Unchecked, format!("nothing was written to `{}`", output.name)));
        }
    }
    None
}

fn digest<'a>(row: &'a Row, output: &Output) -> Option<&'a str> {
    Some(&row.outputs.get(&output.index)?.sha256)
}

fn spills(run: &Run) -> bool {
    let spill_bytes = run.figures.and_then(|figures| figures.spill_bytes);
    spill_bytes.is_some_and(|bytes| bytes > 0)
}
