//! This module runs a job on a GPU and times it.
//!
//! The kernel is launched several times, each time between two events. It may work in place, so the GPU holds each
//! buffer twice, and every launch starts from a fresh copy of the same data.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::cuda::{Allocation, Event, Gpu, Kernel};
use crate::device::{Arguments, Measured, Unavailable};
use crate::job::{CUBIN_FILE, Job, PTX_FILE};

/// Runs the job in the current folder, and leaves the outputs of its last launch in `buffers`.
pub fn launch(job: &Job, buffers: &mut [Vec<u8>], warm_up: u32, repeats: u32) -> Result<Measured> {
    ensure!(repeats > 0, "a job needs at least one timed launch");
    let gpu = Gpu::open()?;

    // The binary is what ptxas's figures describe. The driver's own compiler may allocate registers otherwise.
    let image = std::fs::read(CUBIN_FILE).or_else(|_| std::fs::read(PTX_FILE))?;
    let kernel = gpu.load_kernel(image, &job.kernel)?;
    kernel.allow_dynamic_shared(job.dynamic_shared)?;
    let registers = kernel.registers()?;
    let blocks_per_sm = kernel.blocks_per_sm(job)?;

    let launch = Launch::new(&gpu, job, kernel, buffers)?;
    for _ in 0..warm_up {
        launch.run()?;
    }
    let mut times = Vec::new();
    for _ in 0..repeats {
        times.push(launch.run()?);
    }
    launch.read_outputs(buffers)?;

    times.sort_by(f64::total_cmp);
    let metrics = BTreeMap::from([
        ("median_us".to_owned(), quantile(&times, 0.5)),
        ("interquartile_us".to_owned(), quantile(&times, 0.75) - quantile(&times, 0.25)),
        ("min_us".to_owned(), quantile(&times, 0.0)),
        ("max_us".to_owned(), quantile(&times, 1.0)),
        ("registers".to_owned(), registers.into()),
        ("blocks_per_sm".to_owned(), blocks_per_sm.into()),
    ]);
    Ok(Measured { device: gpu.name, metrics, ..Measured::default() })
}

/// A launch has its data on the GPU, and can be run any number of times.
struct Launch<'a> {
    job: &'a Job,
    kernel: Kernel,
    buffers: Vec<DeviceBuffer>,
    arguments: Arguments,
    start: Event,
    stop: Event,
}

impl<'a> Launch<'a> {
    fn new(gpu: &Gpu, job: &'a Job, kernel: Kernel, contents: &[Vec<u8>]) -> Result<Self> {
        let start = gpu.create_event()?;
        let stop = gpu.create_event()?;

        let mut buffers = Vec::new();
        for bytes in contents {
            buffers.push(DeviceBuffer::upload(gpu, bytes)?);
        }
        let addresses: Vec<u64> = buffers.iter().map(|buffer| buffer.working.address).collect();
        let arguments = Arguments::new(job, &addresses)?;

        Ok(Self { job, kernel, buffers, arguments, start, stop })
    }

    /// Runs the kernel once, and returns the microseconds that it took.
    fn run(&self) -> Result<f64> {
        // The copies also keep the GPU busy while the launch is queued, so that the host's delay stays out of the time.
        for buffer in &self.buffers {
            buffer.working.copy_from_device(&buffer.original)?;
        }

        self.start.record()?;
        self.kernel.launch(self.job, &self.arguments)?;
        self.stop.record()?;

        let milliseconds = self.stop.milliseconds_since(&self.start)?;
        Ok(f64::from(milliseconds) * 1000.0)
    }

    fn read_outputs(&self, contents: &mut [Vec<u8>]) -> Result<()> {
        for (index, bytes) in contents.iter_mut().enumerate() {
            if self.job.buffers[index].output {
                self.buffers[index].working.copy_to_host(bytes)?;
            }
        }
        Ok(())
    }
}

struct DeviceBuffer {
    /// The kernel is given this copy.
    working: Allocation,
    /// This copy keeps the contents from before the first launch.
    original: Allocation,
}

impl DeviceBuffer {
    fn upload(gpu: &Gpu, bytes: &[u8]) -> Result<Self> {
        let no_room = |error: anyhow::Error| Unavailable(format!("the GPU must hold each buffer twice: {error}"));
        let working = gpu.allocate(bytes.len()).map_err(no_room)?;
        let original = gpu.allocate(bytes.len()).map_err(no_room)?;
        original.copy_from_host(bytes)?;
        Ok(Self { working, original })
    }
}

/// Returns the value that `share` of the sorted values lie below, interpolating between the two nearest.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    below * (1.0 - rank.fract()) + above * rank.fract()
}
