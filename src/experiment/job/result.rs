//! A job's result, and how those of several machines share its folder.
//!
//! A job is prepared before anyone knows where it will run, so the machine cannot be part of its folder's name. Each
//! result names its machine instead, and `result.json` is the one of the machine that was used last.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

pub const RESULT_FILE: &str = "result.json";
/// The launcher prints what identifies its machine after these words.
pub const MACHINE: &str = "regroom-launch runs on: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Finished,
    ParseError,
    Abort,
    Deadlock,
    TimeOut,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobResult {
    pub schema: u32,
    pub ending: Ending,
    pub message: String,
    /// The simulator's version or the GPU's name.
    pub device: String,
    /// The digest of the simulator's library, or the GPU's name.
    pub machine: Option<String>,
    pub metrics: BTreeMap<String, f64>,
    /// The output buffers, by their indices.
    pub outputs: BTreeMap<usize, OutputDigest>,
    /// The time limit that the job ran under.
    pub timeout_seconds: f64,
}

impl JobResult {
    /// Reads the result in a job's folder, whichever release wrote it.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut result: Self = super::read(&folder.join(RESULT_FILE))?;
        result.migrate(folder)?;
        Ok(result)
    }

    /// Fills in what the first release did not store: the machine, and what each output holds.
    fn migrate(&mut self, folder: &Path) -> Result<()> {
        // Only a GPU gives this time, and a GPU's name is all that identifies it.
        if self.machine.is_none() && self.metrics.contains_key("median_us") {
            self.machine = Some(self.device.clone());
        }
        for (&index, output) in &mut self.outputs {
            if output.contents.is_none() {
                output.contents = output.read_file(folder, index)?.map(|bytes| Contents::of(&bytes));
            }
        }
        Ok(())
    }

    /// Returns the result that an earlier run left in `folder`, as it is stored, unless the job has to run again.
    ///
    /// A job that timed out runs again when `timeout_seconds` gives it longer.
    pub fn settled(folder: &Path, timeout_seconds: f64) -> Option<Self> {
        let result: Self = super::read(&folder.join(RESULT_FILE)).ok()?;
        let is_final = result.ending != Ending::TimeOut || result.timeout_seconds >= timeout_seconds;
        if is_final { Some(result) } else { None }
    }
}

/// Sets another machine's result aside, and brings back the one that `machine` has left in `folder`, if there is one.
pub fn switch_to(machine: &str, folder: &Path) -> Result<()> {
    let current = folder.join(RESULT_FILE);
    let kept_for = |machine: &str| folder.join(format!("result-{}.json", &super::sha256(machine.as_bytes())[..12]));
    let cannot_move = || format!("cannot move the results in {}", folder.display());

    if let Ok(result) = JobResult::read(folder)
        && let Some(other) = result.machine
        && other != machine
    {
        std::fs::rename(&current, kept_for(&other)).with_context(cannot_move)?;
    }
    if !current.exists() && kept_for(machine).exists() {
        std::fs::rename(kept_for(machine), &current).with_context(cannot_move)?;
    }
    Ok(())
}

/// An output buffer after the launch. Its digest is enough to compare two runs bit for bit, so the file itself may stay
/// where the job ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputDigest {
    pub sha256: String,
    /// The launch changed the buffer.
    pub written: bool,
    /// This is unknown only for a result of the first release whose output file is gone.
    pub contents: Option<Contents>,
}

impl OutputDigest {
    /// Reads the file of the buffer `index`. It is `None` if that stayed where the job ran, or is from another run.
    pub fn read_file(&self, folder: &Path, index: usize) -> Result<Option<Vec<u8>>> {
        let file = folder.join(super::output_file(index));
        if !file.exists() {
            return Ok(None);
        }
        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok((super::sha256(&bytes) == self.sha256).then_some(bytes))
    }
}

/// What tells whether an output is worth comparing. A job does not know the type of every buffer, so all are covered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Contents {
    /// The first two are unknown in the results of releases that had no such types.
    pub has_finite_f16: Option<bool>,
    pub has_finite_bf16: Option<bool>,
    pub has_finite_f32: bool,
    pub has_finite_f64: bool,
    /// The buffer repeats its first so many bytes, and is longer than that. It is 1, 2, 4 or 8.
    pub period: Option<usize>,
    pub bytes: usize,
}

impl Contents {
    pub fn of(bytes: &[u8]) -> Self {
        let repeats = |&period: &usize| bytes.len() > period && bytes[period..] == bytes[..bytes.len() - period];
        Self {
            has_finite_f16: Some(bytes.as_chunks().0.iter().any(|&bits| f16::from_le_bytes(bits).is_finite())),
            has_finite_bf16: Some(bytes.as_chunks().0.iter().any(|&bits| bf16::from_le_bytes(bits).is_finite())),
            has_finite_f32: bytes.as_chunks().0.iter().any(|&bits| f32::from_le_bytes(bits).is_finite()),
            has_finite_f64: bytes.as_chunks().0.iter().any(|&bits| f64::from_le_bytes(bits).is_finite()),
            period: [1, 2, 4, 8].into_iter().find(repeats),
            bytes: bytes.len(),
        }
    }
}
