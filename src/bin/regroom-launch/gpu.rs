//! This module runs a job on a GPU and times it.
//!
//! The job's sequence of kernels runs several times, with each timed launch between two events. A kernel may work in
//! place, so the GPU holds each buffer twice, and every run starts from a fresh copy of the same data.
//!
//! A job that alternates also runs the untouched module, on the same memory, before and after each of its own runs.

use anyhow::{Result, ensure};

use crate::cuda::{Allocation, CudaFunction, CudaModule, Event, Gpu};
use crate::device::{KernelParams, Measurements, Unavailable};
use crate::job::{CUBIN_FILE, Job, KernelLaunch, PTX_FILE, Runner, UNTOUCHED_CUBIN_FILE, UNTOUCHED_PTX_FILE};

/// Runs the job in the current folder, and leaves the outputs of its last launch in `buffers`.
pub fn launch(gpu: Gpu, job: &Job, buffers: &mut [Vec<u8>], warm_up: u32, repeats: u32) -> Result<Measurements> {
    ensure!(repeats > 0, "a job needs at least one timed launch");

    let module = load(&gpu, CUBIN_FILE, PTX_FILE)?;
    let memory = Memory::new(&gpu, job, buffers)?;
    let sequence = Sequence::new(&gpu, &module, job, &memory)?;
    let mut untouched = None;
    if matches!(job.runner, Runner::CudaAlternating { .. }) {
        let module = load(&gpu, UNTOUCHED_CUBIN_FILE, UNTOUCHED_PTX_FILE)?;
        untouched = Some(Sequence::new(&gpu, &module, job, &memory)?);
    }
    let run_untouched = || untouched.as_ref().map(Sequence::run).transpose();

    let kernel = &sequence.steps[job.before.len()].kernel;
    let registers = kernel.registers()?;
    let blocks_per_sm = kernel.blocks_per_sm(&job.launch)?;

    for _ in 0..warm_up {
        run_untouched()?;
        sequence.run()?;
    }
    let (mut times, mut untouched_times) = (Vec::new(), Vec::new());
    for _ in 0..repeats {
        untouched_times.extend(run_untouched()?);
        times.push(sequence.run()?);
    }
    sequence.read_outputs(buffers)?;
    untouched_times.extend(run_untouched()?);

    let mut metrics = vec![
        ("median_us", quantile(&times, 0.5)),
        ("interquartile_us", interquartile_range(&times)),
        ("min_us", quantile(&times, 0.0)),
        ("max_us", quantile(&times, 1.0)),
        ("registers", registers.into()),
        ("blocks_per_sm", blocks_per_sm.into()),
    ];
    if untouched.is_some() && times.iter().chain(&untouched_times).all(|&time| time > 0.0) {
        metrics.extend(compare(&times, &untouched_times));
    }
    let metrics = metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Ok(Measurements { device: gpu.name, metrics, ..Measurements::default() })
}

/// The binary is what ptxas's figures describe. The driver's own compiler may allocate registers otherwise.
fn load(gpu: &Gpu, cubin: &str, ptx: &str) -> Result<CudaModule> {
    gpu.load(std::fs::read(cubin).or_else(|_| std::fs::read(ptx))?)
}

/// Compares each of the `times` with the mean of the two `untouched` ones around it, which cancels a steady drift.
///
/// The noise is the spread of those speed-ups, plus the usual change from one untouched time to the next.
fn compare(times: &[f64], untouched: &[f64]) -> [(&'static str, f64); 3] {
    let (mut speedups, mut changes) = (Vec::new(), Vec::new());
    for (time, &[before, after]) in times.iter().zip(untouched.array_windows()) {
        let around = before.midpoint(after);
        speedups.push(around / time);
        changes.push((after - before).abs() / around);
    }
    let speedup = quantile(&speedups, 0.5);
    let noise = interquartile_range(&speedups) / speedup + quantile(&changes, 0.5);
    [("untouched_us", quantile(untouched, 0.5)), ("speedup", speedup), ("noise", noise)]
}

/// The memory of a job, apart from the variables of its modules.
struct Memory {
    /// Each buffer's contents from before the first launch.
    originals: Vec<Allocation>,
    /// The copy that the kernels are given, for each buffer that is no variable.
    working: Vec<Option<Allocation>>,
    /// Clearing this memory drives the buffers out of L2.
    evictor: Option<Allocation>,
}

impl Memory {
    fn new(gpu: &Gpu, job: &Job, contents: &[Vec<u8>]) -> Result<Self> {
        let no_room = |error: anyhow::Error| Unavailable(format!("the GPU must hold each buffer twice: {error}"));
        let (mut originals, mut working) = (Vec::new(), Vec::new());
        for (buffer, bytes) in job.buffers.iter().zip(contents) {
            let allocate = || gpu.allocate(bytes.len()).map_err(no_room);
            working.push(if buffer.symbol.is_none() { Some(allocate()?) } else { None });
            let original = allocate()?;
            original.copy_from_host(bytes)?;
            originals.push(original);
        }
        let evictor = if job.cold_l2 { Some(gpu.allocate_to_evict_l2()?) } else { None };
        Ok(Self { originals, working, evictor })
    }
}

/// A sequence has its data on the GPU, and can be run any number of times.
struct Sequence<'a> {
    job: &'a Job,
    steps: Vec<LoadedLaunch<'a>>,
    memory: &'a Memory,
    /// What the kernels are given for each buffer.
    buffers: Vec<Allocation>,
}

struct LoadedLaunch<'a> {
    launch: &'a KernelLaunch,
    kernel: CudaFunction,
    arguments: KernelParams,
    /// The events before and after a launch that is timed.
    events: Option<(Event, Event)>,
}

impl<'a> Sequence<'a> {
    fn new(gpu: &Gpu, module: &CudaModule, job: &'a Job, memory: &'a Memory) -> Result<Self> {
        let mut buffers = Vec::new();
        for (index, buffer) in job.buffers.iter().enumerate() {
            match &buffer.symbol {
                Some(symbol) => buffers.push(module.variable(symbol, memory.originals[index].bytes())?),
                None => buffers.extend(memory.working[index]),
            }
        }
        let addresses: Vec<u64> = buffers.iter().map(|buffer| buffer.address).collect();

        let mut steps = Vec::new();
        for (place, launch) in job.sequence().enumerate() {
            let kernel = module.kernel(&launch.kernel)?;
            // The limit belongs to the kernel, so it must do for all its launches.
            let of_kernel = job.sequence().filter(|other| other.kernel == launch.kernel);
            kernel.allow_dynamic_shared(of_kernel.map(|other| other.dynamic_shared).max().unwrap_or(0))?;

            let events = if job.is_timed(place) { Some((gpu.create_event()?, gpu.create_event()?)) } else { None };
            steps.push(LoadedLaunch { launch, kernel, arguments: KernelParams::new(launch, &addresses)?, events });
        }

        Ok(Self { job, steps, memory, buffers })
    }

    /// Runs the kernels once, and returns the microseconds that the timed ones took.
    fn run(&self) -> Result<f64> {
        // The copies also keep the GPU busy while the launch is queued, so that the host's delay stays out of the time.
        for (buffer, original) in self.buffers.iter().zip(&self.memory.originals) {
            buffer.copy_from_device(original)?;
        }
        if let Some(evictor) = &self.memory.evictor {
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
                self.buffers[index].copy_to_host(bytes)?;
            }
        }
        Ok(())
    }
}

/// Returns the value that `share` of the values lie below, interpolating between the two nearest.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    below * (1.0 - rank.fract()) + above * rank.fract()
}

fn interquartile_range(values: &[f64]) -> f64 {
    quantile(values, 0.75) - quantile(values, 0.25)
}
