//! This module runs a job on a GPU and times it.
//!
//! The job's sequence of kernels runs several times, with each timed launch between two events. A kernel may work in
//! place, so the GPU holds each buffer twice, and every run starts from a fresh copy of the same data.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::cuda::{Allocation, CudaFunction, CudaModule, Event, Gpu};
use crate::device::{KernelParams, Measurements, Unavailable};
use crate::job::{CUBIN_FILE, Job, KernelLaunch, PTX_FILE};

/// Runs the job in the current folder, and leaves the outputs of its last launch in `buffers`.
pub fn launch(gpu: Gpu, job: &Job, buffers: &mut [Vec<u8>], warm_up: u32, repeats: u32) -> Result<Measurements> {
    ensure!(repeats > 0, "a job needs at least one timed launch");

    // The binary is what ptxas's figures describe. The driver's own compiler may allocate registers otherwise.
    let module = gpu.load(std::fs::read(CUBIN_FILE).or_else(|_| std::fs::read(PTX_FILE))?)?;
    let sequence = Sequence::new(&gpu, &module, job, buffers)?;
    let kernel = &sequence.steps[job.before.len()].kernel;
    let registers = kernel.registers()?;
    let blocks_per_sm = kernel.blocks_per_sm(&job.launch)?;

    for _ in 0..warm_up {
        sequence.run()?;
    }
    let mut times = Vec::new();
    for _ in 0..repeats {
        times.push(sequence.run()?);
    }
    sequence.read_outputs(buffers)?;

    times.sort_by(f64::total_cmp);
    let metrics = BTreeMap::from([
        ("median_us".to_owned(), quantile(&times, 0.5)),
        ("interquartile_us".to_owned(), quantile(&times, 0.75) - quantile(&times, 0.25)),
        ("min_us".to_owned(), quantile(&times, 0.0)),
        ("max_us".to_owned(), quantile(&times, 1.0)),
        ("registers".to_owned(), registers.into()),
        ("blocks_per_sm".to_owned(), blocks_per_sm.into()),
    ]);
    Ok(Measurements { device: gpu.name, metrics, ..Measurements::default() })
}

/// A sequence has its data on the GPU, and can be run any number of times.
struct Sequence<'a> {
    job: &'a Job,
    steps: Vec<LoadedLaunch<'a>>,
    buffers: Vec<DeviceBuffer>,
    /// Clearing this memory drives the buffers out of L2.
    evictor: Option<Allocation>,
}

struct LoadedLaunch<'a> {
    launch: &'a KernelLaunch,
    kernel: CudaFunction,
    arguments: KernelParams,
    /// The events before and after a launch that is timed.
    events: Option<(Event, Event)>,
}

impl<'a> Sequence<'a> {
    fn new(gpu: &Gpu, module: &CudaModule, job: &'a Job, contents: &[Vec<u8>]) -> Result<Self> {
        let mut buffers = Vec::new();
        for (buffer, bytes) in job.buffers.iter().zip(contents) {
            buffers.push(DeviceBuffer::upload(gpu, module, buffer.symbol.as_deref(), bytes)?);
        }
        let addresses: Vec<u64> = buffers.iter().map(|buffer| buffer.working.address).collect();

        let mut steps = Vec::new();
        for (place, launch) in job.sequence().enumerate() {
            let kernel = module.kernel(&launch.kernel)?;
            // The limit belongs to the kernel, so it must do for all its launches.
            let of_kernel = job.sequence().filter(|other| other.kernel == launch.kernel);
            kernel.allow_dynamic_shared(of_kernel.map(|other| other.dynamic_shared).max().unwrap_or(0))?;

            let events = if job.is_timed(place) { Some((gpu.create_event()?, gpu.create_event()?)) } else { None };
            steps.push(LoadedLaunch { launch, kernel, arguments: KernelParams::new(launch, &addresses)?, events });
        }

        let evictor = if job.cold_l2 { Some(gpu.allocate_to_evict_l2()?) } else { None };
        Ok(Self { job, steps, buffers, evictor })
    }

    /// Runs the kernels once, and returns the microseconds that the timed ones took.
    fn run(&self) -> Result<f64> {
        // The copies also keep the GPU busy while the launch is queued, so that the host's delay stays out of the time.
        for buffer in &self.buffers {
            buffer.working.copy_from_device(&buffer.original)?;
        }
        if let Some(evictor) = &self.evictor {
            evictor.clear()?;
        }

        for LoadedLaunch { launch, kernel, arguments, events } in &self.steps {
            if let Some((start, _)) = events {
                start.record()?;
            }
            kernel.launch(launch, arguments)?;
            if let Some((_, stop)) = events {
                stop.record()?;
            }
        }

        let mut milliseconds = 0.0;
        for (start, stop) in self.steps.iter().filter_map(|step| step.events.as_ref()) {
            milliseconds += f64::from(stop.milliseconds_since(start)?);
        }
        Ok(milliseconds * 1000.0)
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
    fn upload(gpu: &Gpu, module: &CudaModule, symbol: Option<&str>, bytes: &[u8]) -> Result<Self> {
        let no_room = |error: anyhow::Error| Unavailable(format!("the GPU must hold each buffer twice: {error}"));
        let working = match symbol {
            Some(symbol) => module.variable(symbol, bytes.len())?,
            None => gpu.allocate(bytes.len()).map_err(no_room)?,
        };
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
