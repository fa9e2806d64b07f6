//! The worker is the child process that runs one job.
//!
//! The simulator exits with 0 after a failure too, so the exit code proves nothing. The worker instead prints a last
//! line that starts with one of the three marks below, and its parent looks for that line in the log.

use std::path::Path;

use anyhow::Result;

use crate::cuda::Gpu;
use crate::device::{Measurements, Unavailable};
use crate::job::result::MACHINE;
use crate::job::{self, Footprint, JOB_FILE, Job, Runner};
use crate::{buffers, gpu, simulator};

/// The measurements follow this mark, as JSON.
pub const FINISHED: &str = "regroom-launch finished: ";
/// The reason why the job failed follows this mark.
pub const FAILED: &str = "regroom-launch failed: ";
/// The reason why this machine cannot run the job follows this mark.
pub const UNAVAILABLE: &str = "regroom-launch cannot run here: ";

/// Returns what identifies the GPU or the simulator that a job with this runner would run on.
pub fn identify(runner: Runner) -> Result<String> {
    match runner {
        Runner::Cuda { .. } | Runner::CudaAlternating { .. } => Ok(Gpu::open()?.name),
        Runner::GpgpuSim { .. } => Ok(simulator::identify()?),
    }
}

/// Runs the job in the current folder, and ends the process.
pub fn main() -> ! {
    // The simulator may have left a line unfinished, so the mark starts a new one.
    match run() {
        Ok(measurements) => println!("\n{FINISHED}{measurements}"),
        Err(error) if error.is::<Unavailable>() => println!("\n{UNAVAILABLE}{error:#}"),
        Err(error) => println!("\n{FAILED}{error:#}"),
    }
    // SAFETY: `_exit` takes no pointer. The simulator's thread is still running, so no exit handler may run.
    unsafe { libc::_exit(0) }
}

/// Returns the measurements as JSON.
fn run() -> Result<String> {
    let job: Job = job::read(Path::new(JOB_FILE))?;
    let mut contents = buffers::inputs(&job, Path::new(""))?;
    // This comes first, so that a job that crashes has it too.
    println!("\n{MACHINE}{}", identify(job.runner)?);
    let mut measured = match job.runner {
        Runner::Cuda { warm_up, repeats } | Runner::CudaAlternating { warm_up, repeats } => {
            gpu::launch(Gpu::open()?, &job, &mut contents, warm_up, repeats)?
        }
        Runner::GpgpuSim { functional, registers, shared_bytes } => {
            simulator::launch(&job, &mut contents, functional, Footprint { registers, shared_bytes })?;
            // The parent reads the simulator's figures from the log.
            Measurements::default()
        }
    };
    measured.outputs = buffers::write_outputs(&job, &contents)?;
    Ok(serde_json::to_string(&measured)?)
}
