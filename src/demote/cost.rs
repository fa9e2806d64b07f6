//! Predicts whether more resident warps are worth the instructions that buy them.
//!
//! A warp alone takes `latency` cycles, and `n` of them overlap, until the SM's issue slots, its shared memory or its
//! link to L2 is busy all the time. Loops count as eight trips. The constants are rough figures for Ampere, adjusted to
//! the benchmark suite in GPGPU-Sim.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::steps::frequency;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{Code, Instr, VReg, Work};

/// Below this the gain is within the model's error.
pub(crate) const WORTHWHILE_GAIN: f64 = 1.03;

/// An SM has four schedulers, of which integer arithmetic can keep only every other cycle busy.
const INSTRUCTIONS_PER_CYCLE: f64 = 2.5;
/// This many cycles pass between two instructions of one warp, which mostly depend on each other.
const INSTRUCTION_LATENCY: f64 = 4.0;
/// This is what is left of a shared load's latency after ptxas has hoisted it.
const SHARED_LATENCY: f64 = 8.0;
const LOCAL_LATENCY: f64 = 60.0;
const MEMORY_LATENCY: f64 = 400.0;
/// Each load in flight needs a register, which these kernels are short of.
const LOADS_IN_FLIGHT: u32 = 4;
/// The link moves a 32-byte sector a cycle. A warp's word is four sectors, of which L1 is taken to hold half; in a
/// gather it is up to one for each thread.
const SECTORS: f64 = 2.0;
const SECTORS_IN_A_GATHER: f64 = 24.0;

/// What one thread does, weighted by loop depth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Profile {
    issue_slots: f64,
    /// The 32-bit words of shared memory that it moves.
    words: f64,
    sectors: f64,
    /// The sectors of gathers, which depend on L1 for their hits.
    gathered_sectors: f64,
    latency: f64,
    /// How often the hottest block runs.
    hottest: f64,
}

impl Profile {
    /// Callees come first and the kernel last.
    pub fn of(functions: &[Arc<Code>]) -> Result<Self, Error> {
        let mut callees = FxHashMap::default();
        let mut profile = Self::default();
        for code in functions {
            profile = Self::of_one(&Analysis::of(Arc::clone(code))?, &callees);
            callees.insert(code.name.as_str(), profile);
        }
        Ok(profile)
    }

    fn of_one(analysis: &Analysis, callees: &FxHashMap<&str, Self>) -> Self {
        let mut total = Self::default();
        for &block in &analysis.code.cfg.order {
            let times = frequency(analysis, block) as f64;
            let mut dependences = Dependences::default();
            for instr in analysis.code.blocks[block].instrs.iter().filter(|instr| !instr.is_debug()) {
                total.add(dependences.cost_of_next(instr), times);
                if let Some(&callee) = instr.callee().and_then(|callee| callees.get(callee)) {
                    total.add(callee, times);
                }
            }
        }
        total
    }

    fn step(issue_slots: f64, words: f64, wait: f64) -> Self {
        Self { issue_slots, words, latency: issue_slots * INSTRUCTION_LATENCY + wait, hottest: 1.0, ..Self::default() }
    }

    fn add(&mut self, other: Self, times: f64) {
        self.issue_slots += other.issue_slots * times;
        self.words += other.words * times;
        self.sectors += other.sectors * times;
        self.gathered_sectors += other.gathered_sectors * times;
        self.latency += other.latency * times;
        self.hottest = self.hottest.max(other.hottest * times);
    }

    /// Adds ptxas's own spills, in bytes. Where those are is not known, so they count as being in the hottest block.
    pub fn with_spills(mut self, local: u32, shared: u32) -> Self {
        let hottest = self.hottest;
        for (bytes, latency) in [(local, LOCAL_LATENCY), (shared, SHARED_LATENCY)] {
            self.add(Self::step(1.0, 1.0, latency / 2.0), hottest * f64::from(bytes / 4));
        }
        self
    }

    /// Returns the SM's time per warp, with `warps` resident whose blocks take `shared_share` of its shared memory.
    ///
    /// That share comes out of L1. The bounds blend, since queues form before any is met.
    pub fn cycles_per_warp(self, warps: u32, shared_share: f64) -> f64 {
        let link = self.sectors + self.gathered_sectors * (1.0 + shared_share / 2.0);
        let busy = (self.issue_slots / INSTRUCTIONS_PER_CYCLE).max(self.words).max(link);
        busy.hypot(self.latency / f64::from(warps))
    }
}

/// What the instructions of one block have loaded so far, and what depends on that.
#[derive(Default)]
struct Dependences {
    /// The length of the longest chain of loads that each register waits for.
    depth: FxHashMap<VReg, u32>,
    /// The registers whose values come from memory. An address among them makes a gather.
    loaded: FxHashSet<VReg>,
    /// How many loads have been issued at each depth.
    loads_at: FxHashMap<u32, u32>,
}

impl Dependences {
    fn cost_of_next(&mut self, instr: &Instr) -> Profile {
        let mut depth = instr.uses.iter().filter_map(|input| self.depth.get(input).copied()).max().unwrap_or(0);
        let reads_loaded = instr.uses.iter().any(|input| self.loaded.contains(input));
        // A reload only brings back what its register held before.
        let is_own_access = !instr.is_inserted && !matches!(instr.work, Work::Arithmetic { .. });
        if reads_loaded || is_own_access {
            self.loaded.extend(&instr.defs);
        }

        let cost = match instr.work {
            Work::Arithmetic { slots } => Profile::step(slots.into(), 0.0, 0.0),
            Work::Shared { words, loads: false } => Profile::step(1.0, words.into(), 0.0),
            Work::Shared { words, loads: true } => Profile::step(1.0, words.into(), SHARED_LATENCY),
            Work::Memory { words, loads: false } => {
                Profile { sectors: f64::from(words) * SECTORS, ..Profile::step(1.0, 0.0, 0.0) }
            }
            Work::Memory { words, loads: true } => {
                depth += 1;
                let access = Profile::step(1.0, 0.0, self.wait_for_load(depth));
                if reads_loaded {
                    Profile { gathered_sectors: f64::from(words) * SECTORS_IN_A_GATHER, ..access }
                } else {
                    Profile { sectors: f64::from(words) * SECTORS, ..access }
                }
            }
        };
        self.depth.extend(instr.defs.iter().map(|&result| (result, depth)));
        cost
    }

    /// ptxas issues independent loads together, so a warp waits once for each batch at each depth of a chain.
    fn wait_for_load(&mut self, depth: u32) -> f64 {
        let issued = self.loads_at.entry(depth).or_default();
        let starts_batch = issued.is_multiple_of(LOADS_IN_FLIGHT);
        *issued += 1;
        if starts_batch { MEMORY_LATENCY } else { 0.0 }
    }
}
