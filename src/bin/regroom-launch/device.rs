//! What a GPU and the simulator have in common: a C library, and arguments.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_uint, c_void};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::job::{Job, Output};

/// The machine lacks what the job needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    pub device: String,
    pub metrics: BTreeMap<String, f64>,
    pub outputs: BTreeMap<usize, Output>,
}

/// Never unloaded: the process ends with the job.
pub fn open(name: &OsStr) -> Result<&'static libloading::Library> {
    // SAFETY: loading runs the library's initialisers; it is the user's own driver or simulator.
    let library = unsafe { libloading::Library::new(name) };
    let cause = |error: libloading::Error| {
        Unavailable(format!("cannot load {}: {:#}", name.display(), anyhow::Error::from(error)))
    };
    Ok(Box::leak(Box::new(library.map_err(cause)?)))
}

/// Calls a function of the library that returns 0 for success. The caller vouches for the signature.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $kind:ty)* $(,)?) => {{
        let function = $library.get::<unsafe extern "C" fn($($kind),*) -> std::ffi::c_int>($name)?;
        match function($($argument),*) {
            0 => anyhow::Ok(()),
            code => Err(anyhow::anyhow!("{} failed with CUDA error {code}", $name)),
        }
    }};
}
pub(crate) use call;

/// # Safety
/// `function` must be a kernel of `library` whose parameters are the job's arguments.
pub unsafe fn launch(
    library: &libloading::Library,
    function: *const c_void,
    job: &Job,
    addresses: &[u64],
) -> Result<()> {
    let mut arguments: Vec<Vec<u8>> = job.arguments.iter().map(|argument| argument.bytes.clone()).collect();
    for (bytes, argument) in arguments.iter_mut().zip(&job.arguments) {
        for &(offset, buffer) in &argument.pointers {
            ensure!(
                offset.saturating_add(8) <= bytes.len() && buffer < addresses.len(),
                "an argument's pointer is out of range"
            );
            bytes[offset..offset + 8].copy_from_slice(&addresses[buffer].to_le_bytes());
        }
    }
    let pointers: Vec<*const u8> = arguments.iter().map(|bytes| bytes.as_ptr()).collect();
    let ([gx, gy, gz], [bx, by, bz], null) = (job.grid, job.block, std::ptr::null());
    // SAFETY: this is `cuLaunchKernel`'s signature, and it has copied the arguments when it returns.
    unsafe {
        call!(library, "cuLaunchKernel", function => *const c_void,
            gx => c_uint, gy => c_uint, gz => c_uint, bx => c_uint, by => c_uint, bz => c_uint, job.dynamic_shared => c_uint,
            null => *const c_void, pointers.as_ptr() => *const *const u8, null => *const c_void)
    }
}
