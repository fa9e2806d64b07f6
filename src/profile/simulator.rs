//! Reads what GPGPU-Sim prints. A launch's time is its cycles at the simulated clock of the cores.

use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::file::read_line;
use super::kernels::{self, Device, Profile, Shape, Tally};
use super::quantity::triple;
use crate::Error;

pub(super) fn has_written(line: &str) -> bool {
    let line = line.trim_start_matches([' ', '\t', '*']);
    ["GPGPU-Sim ", "GPGPU-Sim:", "-gpgpu_", "kernel_launch_uid = "].iter().any(|start| line.starts_with(start))
}

#[derive(Default)]
struct Log {
    tally: Tally,
    /// The simulator starts by listing its options.
    options: FxHashMap<String, String>,
    core_hertz: Option<f64>,
    registers: FxHashMap<String, u32>,
    /// The launches of each kernel that the host has made, and that have not ended yet.
    queued: FxHashMap<String, VecDeque<Shape>>,
    /// The kernels whose statistics are being printed.
    ended: Vec<String>,
    has_cycles: bool,
}

pub(super) fn read(mut text: impl BufRead) -> Result<Profile, Error> {
    let mut log = Log::default();
    let mut line = Vec::new();
    while read_line(&mut text, &mut line)? {
        // A line without its end may have lost digits.
        if matches!(line.last(), Some(b'\n' | b'\r')) {
            log.add(String::from_utf8_lossy(&line).trim())?;
        }
    }
    log.finish()
}

impl Log {
    fn add(&mut self, line: &str) -> Result<(), Error> {
        static PUSHED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"pushing kernel '([^']+)' to stream \d+, gridDim ?= ?(\([^)]*\)) blockDim ?= ?(\([^)]*\))")
                .expect("the pattern is valid")
        });
        static REGISTERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"PTX: Kernel '([^']+)' : regs=(\d+)").expect("the pattern is valid"));

        if let Some(names) = line.strip_prefix("kernel_name =") {
            self.ended = names.split_whitespace().map(str::to_owned).collect();
        } else if let Some(cycles) = line.strip_prefix("gpu_sim_cycle =") {
            self.end_launch(cycles.trim())?;
        } else if let Some(option) = line.strip_prefix("-gpgpu_") {
            let mut words = option.split_whitespace().map(str::to_owned);
            self.options.extend(words.next().zip(words.next()));
        } else if let Some(clocks) = line.strip_prefix("GPGPU-Sim uArch: clock freqs:") {
            self.core_hertz = first_clock(clocks);
        } else if line.contains("break due to reaching the maximum cycles") {
            return Err(Error::input("the simulation was cut short at its limit on cycles or instructions"));
        } else if let Some((_, [name, grid, block])) = PUSHED.captures(line).map(|found| found.extract()) {
            let block = triple(block).and_then(kernels::block);
            let grid_blocks = triple(grid).and_then(kernels::grid_blocks);
            self.queued.entry(name.to_owned()).or_default().push_back(Shape { block, grid_blocks, ..Shape::default() });
        } else if let Some((_, [name, registers])) = REGISTERS.captures(line).map(|found| found.extract()) {
            self.registers.extend(registers.parse().ok().map(|registers| (name.to_owned(), registers)));
        }
        Ok(())
    }

    fn end_launch(&mut self, cycles: &str) -> Result<(), Error> {
        let name = match std::mem::take(&mut self.ended).as_slice() {
            [] => return Ok(()),
            [name] => name.clone(),
            [..] => {
                return Err(Error::input(
                    "kernels ran at the same time, and the log has only their cycles together; launch them in one stream",
                ));
            }
        };
        let cycles: u64 = cycles.parse().map_err(|_| Error::input("`gpu_sim_cycle` is not a number"))?;
        let configured = || Some(first_clock(self.options.get("clock_domains")?)? * 1e6);
        let Some(hertz) = self.core_hertz.or_else(configured) else {
            return Err(Error::input("the log lacks its start, with the clock that turns cycles into time"));
        };

        let shape = self.queued.get_mut(&name).and_then(VecDeque::pop_front).unwrap_or_default();
        let registers = self.registers.get(&name).copied();
        let kernel = self.tally.kernel(&name, Some(&name));
        self.tally.add(kernel, Shape { registers, launches: 1, total_us: cycles as f64 * 1e6 / hertz, ..shape });
        self.has_cycles = true;
        Ok(())
    }

    fn finish(mut self) -> Result<Profile, Error> {
        if !self.ended.is_empty() || self.queued.values().any(|launches| !launches.is_empty()) {
            return Err(Error::input(if self.has_cycles {
                "the log is cut short: a kernel was launched, and has no cycles"
            } else {
                "the log has no cycles: it is cut short, or the simulation was only functional"
            }));
        }
        let option = |name: &str| self.options.get(name)?.parse::<u32>().ok();
        let capability = option("compute_capability_major").zip(option("compute_capability_minor"));
        let cores = option("n_clusters").zip(option("n_cores_per_cluster"));
        self.tally.ran_on(Device {
            name: Some("GPGPU-Sim".into()),
            gpu: capability.and_then(|(major, minor)| kernels::gpu(major, minor)),
            multiprocessors: cores.and_then(|(clusters, each)| clusters.checked_mul(each)),
        });
        self.tally.finish("the program launched none in the simulator")
    }
}

/// The clock of the cores comes first among the four.
fn first_clock(clocks: &str) -> Option<f64> {
    clocks.split(':').next()?.trim().parse().ok().filter(|&clock| clock > 0.0)
}
