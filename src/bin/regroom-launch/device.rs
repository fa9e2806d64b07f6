//! A GPU and the simulator are both reached through a C library, take arguments in the same form, and yield
//! measurements. This module has what the two share.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_void};

use anyhow::{Result, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::job::KernelLaunch;
use crate::job::result::OutputDigest;

/// The machine lacks what the job needs. Such an error is not recorded as the job's result.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// The parts of a job's result that only a finished launch has.
#[derive(Default, Serialize, Deserialize)]
pub struct Measurements {
    pub device: String,
    pub metrics: BTreeMap<String, f64>,
    pub outputs: BTreeMap<usize, OutputDigest>,
}

/// Loads a library. It is never unloaded, since the process ends with the job.
pub fn open(name: &OsStr) -> Result<&'static Library, Unavailable> {
    // SAFETY: loading runs the library's initialisers, and the library is the user's own driver or simulator.
    match unsafe { Library::new(name) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(Unavailable(format!("cannot load {}: {:#}", name.display(), anyhow::Error::from(error)))),
    }
}

/// These are a kernel's arguments, with the device addresses of their buffers filled in.
pub struct KernelParams(Vec<Vec<u8>>);

impl KernelParams {
    /// `addresses` has the device address of each of the job's buffers.
    pub fn new(launch: &KernelLaunch, addresses: &[u64]) -> Result<Self> {
        let mut arguments = Vec::new();
        for argument in &launch.arguments {
            let mut bytes = argument.bytes.clone();
            for pointer in &argument.pointers {
                let end = pointer.offset.saturating_add(size_of::<u64>());
                ensure!(
                    end <= bytes.len() && pointer.buffer < addresses.len(),
                    "an argument's pointer is out of range"
                );
                bytes[pointer.offset..end].copy_from_slice(&addresses[pointer.buffer].to_le_bytes());
            }
            arguments.push(bytes);
        }
        Ok(Self(arguments))
    }

    /// Returns a pointer to each argument, as `cuLaunchKernel` takes them. It only reads through them.
    pub fn pointers(&self) -> Vec<*mut c_void> {
        self.0.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect()
    }
}
