//! This module makes a job's buffers before the launch, and saves its outputs afterwards.
//!
//! A fault here is the folder's or the launcher's. It is reported as [`Unavailable`], so that it is not recorded as the
//! kernel's.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::device::Unavailable;
use crate::job::result::{Contents, OutputDigest};
use crate::job::{self, Buffer, Job};

/// Returns what each of the job's buffers holds before the launch.
pub fn inputs(job: &Job, folder: &Path) -> Result<Vec<Vec<u8>>> {
    let mut inputs = Vec::new();
    for (index, buffer) in job.buffers.iter().enumerate() {
        let file = folder.join(job::input_file(index));
        let bytes = input(buffer, &file).map_err(|error| Unavailable(format!("buffer {index}: {error:#}")))?;
        inputs.push(bytes);
    }
    Ok(inputs)
}

fn input(buffer: &Buffer, file: &Path) -> Result<Vec<u8>> {
    let bytes = match &buffer.recipe {
        Some(recipe) => recipe.generate()?,
        None => std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?,
    };
    ensure!(job::sha256(&bytes) == buffer.sha256, "its contents are not those that the job was prepared with");
    Ok(bytes)
}

pub fn write_inputs(job: &Job, folder: &Path) -> Result<()> {
    for (index, bytes) in inputs(job, folder)?.iter().enumerate() {
        job::write(&folder.join(job::input_file(index)), bytes)?;
    }
    Ok(())
}

/// Writes the output buffers into the current folder, and returns their digests by the buffer's index.
pub fn write_outputs(job: &Job, contents: &[Vec<u8>]) -> Result<BTreeMap<usize, OutputDigest>> {
    let mut outputs = BTreeMap::new();
    for (index, (buffer, bytes)) in job.buffers.iter().zip(contents).enumerate() {
        if !buffer.output {
            continue;
        }
        std::fs::write(job::output_file(index), bytes)
            .map_err(|error| Unavailable(format!("cannot write a buffer: {error}")))?;

        let sha256 = job::sha256(bytes);
        outputs.insert(
            index,
            OutputDigest { written: sha256 != buffer.sha256, sha256, contents: Some(Contents::of(bytes)) },
        );
    }
    Ok(outputs)
}
