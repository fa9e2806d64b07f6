//! This module names job folders and writes them.
//!
//! A job's name is a digest of its files. Runs with the same code therefore share a job, and a job that has not changed
//! since the last time finds its old result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::job::{self, CUBIN_FILE, JOB_FILE, JOBS_FOLDER, UNTOUCHED_CUBIN_FILE};
use crate::toolchain::interrupt;

/// A job's name has this many bytes of the digest.
const NAME_BYTES: usize = 12;

/// The contents of files, by their names.
pub(super) type Files = BTreeMap<String, Vec<u8>>;

/// Returns the folder of the job called `name`, in the experiment's folder `out`.
pub(super) fn path(out: &Path, name: &str) -> PathBuf {
    out.join(JOBS_FOLDER).join(name)
}

/// Writes a job that consists of these names and contents, unless it is there already, and returns its name.
///
/// `assembled_by` describes the ptxas that made the job's binary, if it has one.
pub(super) fn write<'a>(
    out: &Path,
    files: impl Iterator<Item = (&'a String, &'a Vec<u8>)>,
    assembled_by: Option<&str>,
) -> Result<String> {
    let mut files: Vec<_> = files.collect();
    // The job file marks the folder as complete, so it is written last.
    files.sort_by_key(|&(file, _)| (file == JOB_FILE, file));

    let name = job_name(&files, assembled_by);
    let folder = path(out, &name);
    if folder.join(JOB_FILE).exists() {
        return Ok(name);
    }

    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let _uninterrupted = interrupt::hold();
    for (file, contents) in files {
        job::write(&folder.join(file), contents)?;
    }
    Ok(name)
}

fn job_name(files: &[(&String, &Vec<u8>)], assembled_by: Option<&str>) -> String {
    let mut digest = Sha256::new();
    for &(name, contents) in files {
        // A binary holds the temporary path that ptxas was given. The PTX and `assembled_by` stand for it instead.
        if name == CUBIN_FILE || name == UNTOUCHED_CUBIN_FILE {
            continue;
        }
        digest.update(format!("{name} {}\n", contents.len()));
        digest.update(contents);
    }
    if let Some(ptxas) = assembled_by {
        digest.update(ptxas);
    }
    hex::encode(&digest.finalize()[..NAME_BYTES])
}
