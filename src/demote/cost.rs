//! Predicts whether more resident warps are worth the instructions that buy them.
//!
//! A warp alone takes `latency` cycles, and `n` of them overlap, until the SM's issue slots, its shared memory or its
//! link to L2 is busy all the time. Loops count as eight trips. The constants start from rough figures for Ampere, and
//! are fitted to half of the benchmark kernels in GPGPU-Sim, as `docs/benchmarks.md` describes.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::steps::frequency;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{Code, Instr, VReg, Work};

/// Below this the gain is within the model's error.
pub(crate) const WORTHWHILE_GAIN: f64 = 1.03;

/// An SM has four schedulers, but most kinds of instruction can issue only every other cycle or less.
const INSTRUCTIONS_PER_CYCLE: f64 = 1.6;
/// This many cycles pass between two instructions of one warp, which mostly depend on each other.
const INSTRUCTION_LATENCY: f64 = 3.7;
/// This is what is left of a shared load's latency after ptxas has hoisted it.
const SHARED_LATENCY: f64 = 11.0;
const LOCAL_LATENCY: f64 = 60.0;
const MEMORY_LATENCY: f64 = 250.0;
/// Each load in flight needs a register, which these kernels are short of.
const LOADS_IN_FLIGHT: u32 = 4;
/// The link moves a 32-byte sector a cycle. A warp's word is four sectors, of which L1 is taken to hold one; in a
/// gather it is up to one for each thread.
const SECTORS: f64 = 3.0;
const SECTORS_IN_A_GATHER: f64 = 32.0;

/// What one thread does, weighted by loop depth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Profile {
    /// The instructions that become machine code, and the issue slots that they take.
    instructions: f64,
    issue_slots: f64,
    /// The 32-bit words that it moves.
    shared_words: f64,
    local_words: f64,
    streamed_words: f64,
    /// The words of gathers, which depend on L1 for their hits.
    gathered_words: f64,
    /// How often it waits for a load from shared memory, and for a batch of loads from further away.
    shared_waits: f64,
    memory_waits: f64,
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

    fn instruction(issue_slots: f64) -> Self {
        Self { instructions: issue_slots.min(1.0), issue_slots, ..Self::default() }
    }

    fn add(&mut self, other: Self, times: f64) {
        self.instructions += other.instructions * times;
        self.issue_slots += other.issue_slots * times;
        self.shared_words += other.shared_words * times;
        self.local_words += other.local_words * times;
        self.streamed_words += other.streamed_words * times;
        self.gathered_words += other.gathered_words * times;
        self.shared_waits += other.shared_waits * times;
        self.memory_waits += other.memory_waits * times;
    }

    /// Turns the untouched kernel's profile into a build's, from how their machine code differs.
    ///
    /// The differences are multiples of the untouched kernel's instructions. The last two count words.
    pub fn with_changes(mut self, instructions: f64, shared: f64, local: f64) -> Self {
        // About half of the accesses are loads.
        let words = Self { shared_words: shared, shared_waits: shared / 2.0, local_words: local, ..Self::default() };
        let size = self.instructions;
        self.add(Self::instruction(1.0), size * instructions);
        self.add(words, size);
        self
    }

    /// Returns the SM's time per warp, with `warps` resident whose blocks take `shared_share` of its shared memory.
    ///
    /// That share comes out of L1. The bounds blend, since queues form before any is met.
    pub fn cycles_per_warp(self, warps: u32, shared_share: f64) -> f64 {
        log::debug!("{warps} warps take {shared_share:.3} of the shared memory, and each has {self:?}");
        let gathered = self.gathered_words * SECTORS_IN_A_GATHER * (1.0 + shared_share / 2.0);
        let link = self.streamed_words * SECTORS + gathered;
        let busy = (self.issue_slots / INSTRUCTIONS_PER_CYCLE).max(self.shared_words + self.local_words).max(link);
        let latency = self.issue_slots * INSTRUCTION_LATENCY
            + self.shared_waits * SHARED_LATENCY
            + self.local_words * LOCAL_LATENCY / 2.0
            + self.memory_waits * MEMORY_LATENCY;
        busy.hypot(latency / f64::from(warps))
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

        let mut cost = Profile::instruction(1.0);
        match instr.work {
            Work::Arithmetic { slots } => cost = Profile::instruction(slots.into()),
            Work::Shared { words, loads } => (cost.shared_words, cost.shared_waits) = (words.into(), loads.into()),
            Work::Memory { words, loads: true } if reads_loaded => cost.gathered_words = words.into(),
            Work::Memory { words, .. } => cost.streamed_words = words.into(),
        }
        if matches!(instr.work, Work::Memory { loads: true, .. }) {
            depth += 1;
            cost.memory_waits = self.starts_batch(depth).into();
        }
        self.depth.extend(instr.defs.iter().map(|&result| (result, depth)));
        cost
    }

    /// ptxas issues independent loads together, so a warp waits once for each batch at each depth of a chain.
    fn starts_batch(&mut self, depth: u32) -> bool {
        let issued = self.loads_at.entry(depth).or_default();
        let starts_batch = issued.is_multiple_of(LOADS_IN_FLIGHT);
        *issued += 1;
        starts_batch
    }
}
