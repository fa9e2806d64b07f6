//! A job folder holds all that one launch needs, and later its result. These are the formats of its files.
//!
//! `regroom-launch` compiles this module too. It uses nothing else of the library, so the launcher does not link LLVM.

pub mod recipe;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::recipe::Recipe;

/// The version of the experiment's JSON files.
pub const SCHEMA: u32 = 1;

/// An experiment keeps its job folders in this folder.
pub const JOBS_FOLDER: &str = "jobs";
pub const JOB_FILE: &str = "job.json";
pub const RESULT_FILE: &str = "result.json";
pub const PTX_FILE: &str = "kernel.ptx";
pub const CUBIN_FILE: &str = "kernel.cubin";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub schema: u32,
    pub runner: Runner,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    /// The buffer is read back after the launch, into its [`output_file`].
    pub output: bool,
    /// A buffer without a recipe starts as its [`input_file`].
    pub recipe: Option<Recipe>,
    /// The digest of the buffer's contents before the launch.
    pub sha256: String,
}

/// An output buffer after the launch. Its digest is enough to compare two runs bit for bit, so the file itself may stay
/// where the job ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub sha256: String,
    /// The launch changed the buffer.
    pub written: bool,
}

pub fn input_file(buffer: usize) -> String {
    format!("{buffer}.in")
}

pub fn output_file(buffer: usize) -> String {
    format!("{buffer}.out")
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Runner {
    /// The simulator works out occupancy from these registers and shared bytes alone.
    GpgpuSim {
        functional: bool,
        registers: u32,
        shared_bytes: u64,
    },
    Cuda {
        warm_up: u32,
        repeats: u32,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Argument {
    pub bytes: Vec<u8>,
    pub pointers: Vec<Pointer>,
}

/// A place in an argument's bytes where the launcher puts the address of a buffer. It is stored as `[offset, buffer]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(usize, usize)", into = "(usize, usize)")]
pub struct Pointer {
    pub offset: usize,
    /// The buffer's index.
    pub buffer: usize,
}

impl From<(usize, usize)> for Pointer {
    fn from((offset, buffer): (usize, usize)) -> Self {
        Self { offset, buffer }
    }
}

impl From<Pointer> for (usize, usize) {
    fn from(pointer: Pointer) -> Self {
        (pointer.offset, pointer.buffer)
    }
}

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
    pub metrics: BTreeMap<String, f64>,
    /// The output buffers, by their indices.
    pub outputs: BTreeMap<usize, Output>,
    /// The time limit that the job ran under.
    pub timeout_seconds: f64,
}

impl JobResult {
    /// Returns the result that an earlier run left in `folder`, unless the job has to run again.
    ///
    /// A job that timed out runs again when `timeout_seconds` gives it longer.
    pub fn settled(folder: &Path, timeout_seconds: f64) -> Option<Self> {
        let result: Self = read(&folder.join(RESULT_FILE)).ok()?;
        let is_final = result.ending != Ending::TimeOut || result.timeout_seconds >= timeout_seconds;
        if is_final { Some(result) } else { None }
    }
}

/// Reads any of the experiment's JSON files.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_json(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    // The schema is checked first, since a file of another schema would fail with a less helpful error.
    let document: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    ensure!(document["schema"] == SCHEMA, "its schema is {}, and this version reads {SCHEMA}", document["schema"]);
    Ok(T::deserialize(document)?)
}

/// Writes a file that appears whole or not at all, so that a killed run leaves nothing that looks finished.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_and_rename(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn write_and_rename(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A file that tempfile created itself would be readable by its owner alone.
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().make_in(folder, |temporary| File::create_new(temporary))?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
