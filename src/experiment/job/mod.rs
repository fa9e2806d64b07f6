//! A job folder holds all that one launch needs, and later its result. These are the formats of its files.
//!
//! `regroom-launch` compiles this module too. It uses nothing else of the library, so the launcher does not link LLVM.

pub mod recipe;
pub mod result;

use std::fs::File;
use std::io::{self, Write};
use std::ops::Not;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::recipe::Recipe;

/// The version of plans and results, and the oldest version of jobs that still opens.
pub const SCHEMA: u32 = 1;
/// The version that every job is written in. A job of version 1 lacks the keys that have defaults, and needs no other change.
pub const JOB_SCHEMA: u32 = 2;

/// An experiment keeps its job folders in this folder.
pub const JOBS_FOLDER: &str = "jobs";
pub const JOB_FILE: &str = "job.json";
pub const PTX_FILE: &str = "kernel.ptx";
pub const CUBIN_FILE: &str = "kernel.cubin";
/// A job that alternates has the untouched module too.
pub const UNTOUCHED_PTX_FILE: &str = "untouched.ptx";
pub const UNTOUCHED_CUBIN_FILE: &str = "untouched.cubin";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub schema: u32,
    pub runner: Runner,
    /// The launch of the kernel that the job is about.
    #[serde(flatten)]
    pub launch: KernelLaunch,
    pub buffers: Vec<Buffer>,
    // A job is named after its bytes. The keys below are left out unless they say something, so that a new one renames no job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<KernelLaunch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<KernelLaunch>,
    /// The time is that of all the launches together.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub times_all: bool,
    /// A GPU's L2 is overwritten before the first launch. The simulator's is left to its config.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub cold_l2: bool,
}

impl Job {
    /// Returns the launches in the order in which they run.
    pub fn sequence(&self) -> impl Iterator<Item = &KernelLaunch> {
        self.before.iter().chain([&self.launch]).chain(&self.after)
    }

    /// Tells whether the launch at this place in the sequence counts towards the time.
    #[allow(dead_code, reason = "only the launcher asks")]
    pub fn is_timed(&self, place: usize) -> bool {
        self.times_all || place == self.before.len()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelLaunch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub arguments: Vec<Argument>,
    /// The simulator needs this for each kernel but the job's own, whose figures are in its [`Runner`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
}

/// What a block takes of a simulated SM, beside its threads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub registers: u32,
    pub shared_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    /// The buffer is read back after the launch, into its [`output_file`].
    pub output: bool,
    /// A buffer without a recipe starts as its [`input_file`].
    pub recipe: Option<Recipe>,
    /// The digest of the buffer's contents before the launch.
    pub sha256: String,
    /// The buffer is the start of this variable of the module, and not memory of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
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
    /// The same launches are made with the untouched module before and after each run, since a GPU's clocks drift.
    CudaAlternating {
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

/// Reads any of the experiment's JSON files.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_json(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    // The schema is checked first, since a file of another schema would fail with a less helpful error.
    let document: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let schema = &document["schema"];
    ensure!(
        *schema == SCHEMA || *schema == JOB_SCHEMA,
        "its schema is {schema}, and this version reads {SCHEMA} and {JOB_SCHEMA}"
    );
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
