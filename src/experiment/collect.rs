//! This module reads the results of an experiment's jobs, and judges each run.
//!
//! A variant's reference is the untouched kernel at the same block size and on the same config. The outputs of the two
//! are compared first, and only a variant whose outputs are right gets a speed-up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::compare::difference;
use super::job::recipe::Element;
use super::job::result::{Contents, Ending, JobResult, RESULT_FILE};
use super::plan::{OutputBuffer, Plan, Run, RunnerKind, Variant};
use super::results::{Results, Row, Status, means};
use super::{job, job_folder};

/// A simulated time counts only if at most this share of the spills' traffic has no sure place in the PTX.
const MOST_UNSURE_SPILLS: f64 = 0.05;

/// Returns the results of the experiment in the folder `out`, as far as its jobs have run.
pub(crate) fn collect(out: &Path) -> Result<Results> {
    let plan = Plan::read(out)?;
    let mut collector = Collector {
        out,
        runner: plan.runner,
        rows: Vec::new(),
        devices: BTreeSet::new(),
        simulator_builds: BTreeSet::new(),
    };
    for run in plan.runs {
        collector.add(run)?;
    }

    let Collector { rows, devices, simulator_builds, .. } = collector;
    let l2_states = rows.iter().filter_map(|row| Some(row.run.l2?.name().to_owned())).collect();
    let mut settings = plan.settings;
    for (key, values) in [("device", devices), ("simulator build", simulator_builds), ("L2", l2_states)] {
        if !values.is_empty() {
            settings.insert(key.into(), Vec::from_iter(values).join("; "));
        }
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
    simulator_builds: BTreeSet<String>,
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
        let mut row = Row {
            run,
            status: Status::Ok,
            metrics: BTreeMap::new(),
            speedup: None,
            outputs: BTreeMap::new(),
            machine: None,
        };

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
        let folder = job_folder::path(self.out, job);
        if !folder.join(RESULT_FILE).exists() {
            return Ok(None);
        }
        Ok(Some(JobResult::read(&folder)?))
    }

    fn record(&mut self, row: &mut Row, result: JobResult) -> Result<()> {
        row.machine = result.machine;
        if !result.device.is_empty() {
            if let Some(build) = row.machine.clone().filter(|machine| *machine != result.device) {
                self.simulator_builds.insert(build);
            }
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
            if row.run.variant == Variant::Untouched {
                let notes = notes_on_uniform_outputs(row);
                row.run.notes.extend(notes);
            }
        }
        Ok(())
    }

    fn objection_to(&self, row: &Row) -> Result<Option<Objection>> {
        if let Some(doubt) = &row.run.doubt {
            return Ok(Some(Objection::new(Status::Unchecked, doubt)));
        }
        if row.run.variant == Variant::Untouched {
            return Ok(empty_output(row));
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

        if let (Some(own), Some(other)) = (&row.machine, &reference.machine)
            && own != other
            && row.time().is_some()
        {
            let note = format!("it ran on {own}, and the untouched kernel on {other}");
            return Ok(Some(Objection::new(Status::Unfair, note)));
        }
        let has_simulated_time = self.runner == RunnerKind::GpgpuSim && row.time().is_some();
        let is_other_code = row.run.job != reference.run.job;
        if has_simulated_time && is_other_code && (misses_spills(&row.run) || misses_spills(&reference.run)) {
            let note = "ptxas spills here or in the untouched kernel, and the simulator may not run all those spills";
            return Ok(Some(Objection::new(Status::Unfair, note)));
        }
        Ok(None)
    }

    fn speedup(&self, row: &Row) -> Option<f64> {
        let time = row.time()?;
        if row.run.variant == Variant::Untouched {
            return Some(1.0);
        }
        // A job that has timed the untouched kernel between its own launches knows best.
        if let Some(&speedup) = row.metrics.get("speedup") {
            return Some(speedup);
        }
        Some(self.reference_for(&row.run)?.time()? / time)
    }

    fn reference_for(&self, run: &Run) -> Option<&Row> {
        self.rows.iter().rfind(|row| row.run.is_reference_for(run))
    }

    /// Equal digests settle the comparison. The files are needed only for a tolerance, and to say where two differ.
    fn compare_output(&self, row: &Row, reference: &Row, output: &OutputBuffer) -> Result<Option<Objection>> {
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
    fn read_output(&self, row: &Row, output: &OutputBuffer) -> Result<Option<Vec<u8>>> {
        let (Some(job), Some(found)) = (&row.run.job, row.outputs.get(&output.index)) else { return Ok(None) };
        found.read_file(&job_folder::path(self.out, job), output.index)
    }
}

/// Objects to a reference with an output that says nothing. Two runs that write nothing, or only NaNs, would agree.
fn empty_output(row: &Row) -> Option<Objection> {
    for output in &row.run.outputs {
        let name = &output.name;
        if !row.outputs.get(&output.index).is_some_and(|found| found.written) {
            return Some(Objection::new(Status::Unchecked, format!("nothing was written to `{name}`")));
        }
        let has_numbers = match (output.element, contents(row, output)) {
            (Element::F16, Some(contents)) => contents.has_finite_f16 != Some(false),
            (Element::Bf16, Some(contents)) => contents.has_finite_bf16 != Some(false),
            (Element::F32, Some(contents)) => contents.has_finite_f32,
            (Element::F64, Some(contents)) => contents.has_finite_f64,
            _ => true,
        };
        if !has_numbers {
            return Some(Objection::new(Status::Unchecked, format!("all of `{name}` is NaN or infinite")));
        }
    }
    None
}

fn notes_on_uniform_outputs(row: &Row) -> Vec<String> {
    let mut notes = Vec::new();
    for output in &row.run.outputs {
        let size = output.element.bytes();
        if let Some(Contents { period: Some(period), bytes, .. }) = contents(row, output)
            && period <= size
            && bytes > size
        {
            notes.push(format!("all of `{}` holds one value, so it checks little", output.name));
        }
    }
    notes
}

fn contents(row: &Row, output: &OutputBuffer) -> Option<Contents> {
    row.outputs.get(&output.index)?.contents
}

fn digest<'a>(row: &'a Row, output: &OutputBuffer) -> Option<&'a str> {
    Some(&row.outputs.get(&output.index)?.sha256)
}

fn misses_spills(run: &Run) -> bool {
    match run.unsure_spills {
        Some(share) => share > MOST_UNSURE_SPILLS,
        None => run.figures.and_then(|figures| figures.spill_bytes).is_some_and(|bytes| bytes > 0),
    }
}
