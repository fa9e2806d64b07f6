//! A job folder: all that one launch needs, and what came of it.
//!
//! `regroom-launch` compiles this module too, so it depends on nothing else of the library, and so not on LLVM.

mod recipe;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::recipe::*;

pub const SCHEMA: u32 = 1;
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
    /// Whether it is read back, into its [`output_file`].
    pub output: bool,
    /// Without one, it starts as its [`input_file`].
    pub recipe: Option<Recipe>,
    /// Of its contents before the launch.
    pub sha256: String,
}

/// Enough to compare two runs bit for bit, so the file itself may stay where the job ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub sha256: String,
    /// Whether the launch changed it.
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
    /// It takes occupancy from these figures alone.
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
    /// An offset into `bytes`, and the buffer whose address goes there.
    pub pointers: Vec<(usize, usize)>,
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
    /// By the buffer's index.
    pub outputs: BTreeMap<usize, Output>,
    /// The limit that it ran under. A job that timed out is run again under a longer one.
    pub timeout_seconds: f64,
}

impl JobResult {
    /// What an earlier run left, unless the job must run again under `timeout_seconds`.
    pub fn settled(folder: &Path, timeout_seconds: f64) -> Option<Self> {
        let result: Self = read(&folder.join(RESULT_FILE)).ok()?;
        (result.ending != Ending::TimeOut || result.timeout_seconds >= timeout_seconds).then_some(result)
    }
}

/// Reads any of the experiment's JSON files.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || {
        let document: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        ensure!(document["schema"] == SCHEMA, "its schema is {}, and this version reads {SCHEMA}", document["schema"]);
        Ok(T::deserialize(document)?)
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}

/// The file appears whole or not at all, so a killed run leaves nothing that looks finished.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        let create = |path: &Path| std::fs::File::create_new(path);
        let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create)?;
        std::io::Write::write_all(&mut file, contents)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
