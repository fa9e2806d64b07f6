//! A job's buffers, from before the launch to after it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::device::Unavailable;
use crate::job::{self, Buffer, Job, Output};

/// A fault here is the folder's or the launcher's, so it is not recorded as the kernel's.
pub fn inputs(job: &Job, folder: &Path) -> Result<Vec<Vec<u8>>> {
    let contents = |index: usize, buffer: &Buffer| {
        let file = folder.join(job::input_file(index));
        let bytes = match &buffer.recipe {
            Some(recipe) => recipe.generate().map_err(|reason| anyhow!(reason))?,
            None => std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?,
        };
        ensure!(job::sha256(&bytes) == buffer.sha256, "its contents are not those that the job was prepared with");
        Ok(bytes)
    };
    let all = job.buffers.iter().enumerate().map(|(index, buffer)| {
        contents(index, buffer).map_err(|error| Unavailable(format!("buffer {index}: {error:#}")).into())
    });
    all.collect()
}

pub fn write_inputs(job: &Job, folder: &Path) -> Result<()> {
    let mut all = inputs(job, folder)?.into_iter().enumerate();
    all.try_for_each(|(index, bytes)| job::write(&folder.join(job::input_file(index)), &bytes))
}

/// Into the current folder.
pub fn write_outputs(job: &Job, contents: &[Vec<u8>]) -> Result<BTreeMap<usize, Output>> {
    let write = |(index, bytes): (usize, &Vec<u8>)| {
        std::fs::write(job::output_file(index), bytes)
            .map_err(|error| Unavailable(format!("cannot write a buffer: {error}")))?;
        let sha256 = job::sha256(bytes);
        Ok((index, Output { written: sha256 != job.buffers[index].sha256, sha256 }))
    };
    contents.iter().enumerate().filter(|(index, _)| job.buffers[*index].output).map(write).collect()
}
