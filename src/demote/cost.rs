//! Whether more resident warps are worth the instructions that buy them.
//!
//! A warp alone takes `latency` cycles, and `n` of them overlap, until the SM's issue slots, its shared memory or its
//! link to L2 is busy all the time. Loops count as eight trips. The constants are rough figures for Ampere, adjusted to
//! the benchmark suite in GPGPU-Sim.

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use crate::Error;
use crate::analysis::Analysis;
use crate::mir::Function;
use crate::target::Target;
use crate::target::nvptx::{self, Work};

/// Below this the gain is within the model's error.
pub(crate) const WORTHWHILE_GAIN: f64 = 1.03;

/// Four schedulers, of which integer arithmetic can keep only every other cycle busy.
const INSTRUCTIONS_PER_CYCLE: f64 = 2.5;
/// Cycles between two instructions of one warp, which mostly depend on each other.
const INSTRUCTION_LATENCY: f64 = 4.0;
/// What is left of a shared load's latency after ptxas has hoisted it.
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
    /// 32-bit words of shared memory.
    words: f64,
    sectors: f64,
    /// Those of gathers, which depend on L1 for their hits.
    gathered_sectors: f64,
    latency: f64,
    /// How often the hottest block runs.
    hottest: f64,
}

impl Profile {
    /// Callees come first and the kernel last.
    pub fn of(functions: &[&Function]) -> Result<Self, Error> {
        let (mut callees, mut last) = (FxHashMap::default(), Self::default());
        for function in functions {
            last = Self::of_one(function, &callees)?;
            callees.insert(function.name(), last);
        }
        Ok(last)
    }

    fn of_one(function: &Function, callees: &FxHashMap<&str, Self>) -> Result<Self, Error> {
        let analysis = Analysis::new(function, Target::Nvptx)?;
        let code = Code::new(function, &analysis, &FxHashMap::default());
        let mut total = Self::default();
        for &block in &analysis.cfg.order {
            let times = code.frequency(block) as f64;
            // ptxas issues independent loads together, so a warp waits once for each batch at each depth of a chain.
            let mut chain: FxHashMap<_, u32> = FxHashMap::default();
            let mut data = FxHashSet::default();
            let mut loads_at: FxHashMap<u32, u32> = FxHashMap::default();
            for instr in function.block(block).instrs().iter().filter(|instr| !instr.is_debug()) {
                let mut depth = instr.uses().filter_map(|input| chain.get(&input).copied()).max().unwrap_or(0);
                let work = nvptx::work(instr);
                let depends_on_data = instr.uses().any(|input| data.contains(&input));
                // A reload only brings back what its register held before.
                if depends_on_data || (instr.origin().is_some() && !matches!(work, Work::Arithmetic { .. })) {
                    data.extend(instr.defs());
                }
                let cost = match work {
                    Work::Arithmetic { slots } => Self::step(slots.into(), 0.0, 0.0),
                    Work::Shared { words, loads } => {
                        Self::step(1.0, words.into(), if loads { SHARED_LATENCY } else { 0.0 })
                    }
                    Work::Memory { words, loads } => {
                        let is_gather = loads && depends_on_data;
                        depth += u32::from(loads);
                        let issued = loads_at.entry(depth).or_default();
                        let wait = if loads && issued.is_multiple_of(LOADS_IN_FLIGHT) { MEMORY_LATENCY } else { 0.0 };
                        *issued += u32::from(loads);
                        let (access, words) = (Self::step(1.0, 0.0, wait), f64::from(words));
                        match is_gather {
                            true => Self { gathered_sectors: words * SECTORS_IN_A_GATHER, ..access },
                            false => Self { sectors: words * SECTORS, ..access },
                        }
                    }
                };
                chain.extend(instr.defs().map(|result| (result, depth)));
                total.add(cost, times);
                if let Some(&callee) = nvptx::callee(instr).and_then(|callee| callees.get(&*callee.name()?)) {
                    total.add(callee, times);
                }
            }
        }
        Ok(total)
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

    /// With ptxas's own spills, in bytes. Where those are is not known, so they count as being in the hottest block.
    pub fn with_spills(mut self, local: u32, shared: u32) -> Self {
        let hottest = self.hottest;
        for (bytes, latency) in [(local, LOCAL_LATENCY), (shared, SHARED_LATENCY)] {
            self.add(Self::step(1.0, 1.0, latency / 2.0), hottest * f64::from(bytes / 4));
        }
        self
    }

    /// The SM's time per finished warp, with `warps` resident whose blocks take `shared_share` of its shared memory.
    ///
    /// That share comes out of L1. The bounds blend, since queues form before any is met.
    pub fn cycles_per_warp(self, warps: u32, shared_share: f64) -> f64 {
        let link = self.sectors + self.gathered_sectors * (1.0 + shared_share / 2.0);
        let busy = (self.issue_slots / INSTRUCTIONS_PER_CYCLE).max(self.words).max(link);
        busy.hypot(self.latency / f64::from(warps))
    }
}
