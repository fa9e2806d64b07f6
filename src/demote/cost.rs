//! Whether more resident warps are worth the instructions that buy them.
//!
//! A warp alone takes `latency` cycles, and `n` of them overlap, until the SM's issue slots or its load-store unit are
//! busy all the time. Loops count as eight trips, and every load from global memory as a miss.

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use crate::Error;
use crate::analysis::Analysis;
use crate::mir::Function;
use crate::target::Target;
use crate::target::nvptx::{self, Work};

/// Below this the gain is within the model's error.
pub(crate) const WORTHWHILE_GAIN: f64 = 1.05;

const SCHEDULERS: f64 = 4.0;
/// Cycles between two instructions of one warp, which mostly depend on each other.
const INSTRUCTION_LATENCY: f64 = 4.0;
/// What is left of a shared load's latency after ptxas has hoisted it.
const SHARED_LATENCY: f64 = 8.0;
const LOCAL_LATENCY: f64 = 60.0;
const MEMORY_LATENCY: f64 = 400.0;

/// What one thread does, weighted by loop depth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Profile {
    issue_slots: f64,
    /// 32-bit words through the load-store unit.
    words: f64,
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
            // ptxas issues a block's independent loads together, so a warp waits once per link of the longest chain.
            let mut chain: FxHashMap<_, u32> = FxHashMap::default();
            let mut waits = FxHashSet::default();
            for instr in function.block(block).instrs().iter().filter(|instr| !instr.is_debug()) {
                let mut depth = instr.uses().filter_map(|input| chain.get(&input).copied()).max().unwrap_or(0);
                let cost = match nvptx::work(instr) {
                    Work::Arithmetic { slots } => Self::step(slots.into(), 0.0, 0.0),
                    Work::Shared { words, loads } => {
                        Self::step(1.0, words.into(), if loads { SHARED_LATENCY } else { 0.0 })
                    }
                    Work::Memory { words, loads } => {
                        depth += u32::from(loads);
                        Self::step(1.0, words.into(), if loads && waits.insert(depth) { MEMORY_LATENCY } else { 0.0 })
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
        Self { issue_slots, words, latency: issue_slots * INSTRUCTION_LATENCY + wait, hottest: 1.0 }
    }

    fn add(&mut self, other: Self, times: f64) {
        self.issue_slots += other.issue_slots * times;
        self.words += other.words * times;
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

    /// The SM's time per finished warp, with `warps` resident. The bounds blend, since queues form before either is met.
    pub fn cycles_per_warp(self, warps: u32) -> f64 {
        let busy = (self.issue_slots / SCHEDULERS).max(self.words);
        busy.hypot(self.latency / f64::from(warps))
    }
}
