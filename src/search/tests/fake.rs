//! Provides a kernel to search on, and a builder that answers from a script.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::arrays::ArraySet;
use crate::demote::Summary;
use crate::sass::Executed;
use crate::search::builder::{Answer, Build, Builder};
use crate::search::candidate::Candidate;
use crate::search::driver::{self, Conclusion};
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::{Kernel, Measurement};
use crate::search::launch::{DynamicUse, KnownLaunch};
use crate::search::limits::Limits;
use crate::search::model::Conditions;
use crate::{BlockSize, Error};

/// The goal of most tests. It takes [`kernel`] from two blocks per SM to four.
pub const TO_64: Goal = Goal::MaxRegisters(64);
/// The untouched kernel executes this much.
const UNTOUCHED: Executed = Executed { instructions: 1000.0, local: 500.0, spills: 0.0, shared: 500.0, other: 500.0 };

/// Returns a kernel with 96 registers and 256 threads on sm_80.
///
/// It has 2 blocks per SM. Caps of 80, 64, 48, 40 and 32 registers give it 3, 4, 5, 6 and 8.
pub fn kernel() -> Kernel<'static> {
    kernel_with(96, 256, 0)
}

pub fn kernel_with(registers: u32, threads: u32, static_shared: u64) -> Kernel<'static> {
    let mut launch = KnownLaunch::on("sm_80".parse().unwrap()).unwrap();
    launch.block = Some(BlockSize::new(threads, 1, 1).unwrap());
    let measured = Measurement {
        registers,
        static_shared,
        stack: 0,
        blocks: launch.blocks(registers, static_shared),
        executed: UNTOUCHED,
        activity: Box::default(),
        local_traffic: 0,
        may_round_otherwise: false,
        added_warning: None,
    };
    Kernel {
        name: "k",
        launch,
        measured: Some(measured),
        registers,
        static_shared,
        register_bound: None,
        against_static: None,
        rounding_needs_ptxas: false,
        host: None,
        arrays: Vec::new(),
        may_wait_for_grid: false,
        obstacle: None,
        caveats: Vec::new(),
    }
}

/// Returns a kernel that spills 100 bytes at 64 registers, which give it 4 blocks per SM.
pub fn spilling() -> Kernel<'static> {
    let mut kernel = kernel_with(64, 256, 0);
    kernel.measured.as_mut().unwrap().executed = Executed { local: 600.0, spills: 100.0, ..UNTOUCHED };
    kernel
}

pub fn with_dynamic_shared(mut kernel: Kernel<'static>, bytes: Option<u32>) -> Kernel<'static> {
    kernel.launch.dynamic_use = DynamicUse::Own;
    kernel.launch.dynamic_shared = bytes;
    kernel
}

/// How a build differs from the untouched kernel.
#[derive(Clone, Copy)]
pub struct Reply {
    /// What it executes beyond [`UNTOUCHED`]. The local bytes are spills.
    pub instructions: i32,
    pub local: i32,
    pub shared: i32,
    pub other: i32,
    pub static_shared: u64,
    /// How many registers it has above the cap.
    pub over_cap: u32,
    pub warns: bool,
    pub is_refused: bool,
}

/// A build that meets the cap and adds nothing.
pub const FREE: Reply = Reply {
    instructions: 0,
    local: 0,
    shared: 0,
    other: 0,
    static_shared: 0,
    over_cap: 0,
    warns: false,
    is_refused: false,
};
pub const WARNS: Reply = Reply { warns: true, ..FREE };
pub const REFUSED: Reply = Reply { is_refused: true, ..FREE };

pub fn local(bytes: i32) -> Reply {
    Reply { local: bytes, ..FREE }
}

pub fn shared(bytes: i32) -> Reply {
    Reply { shared: bytes, ..FREE }
}

pub struct Fake {
    kernel: Kernel<'static>,
    /// The replies by the candidate's name.
    script: BTreeMap<&'static str, Reply>,
    /// The reply for a candidate that the script does not name.
    otherwise: Reply,
    /// ptxas refuses every cap below this.
    pub lowest_cap: u32,
    /// The planner's peak of live units.
    pub peak: u32,
    /// So many values find no room in any plan that is only looked at.
    pub overflow: usize,
    pub builds_ahead: bool,
    /// The cost model, which by default rewards every added warp in full.
    pub cycles: fn(Conditions) -> f64,
    /// The names in each batch that the search asked for.
    pub batches: Vec<Vec<String>>,
    /// What the search told the cost model about each build, and then about the untouched kernel.
    pub conditions: RefCell<Vec<Conditions>>,
}

impl Fake {
    pub fn new(kernel: Kernel<'static>, otherwise: Reply) -> Self {
        Self {
            kernel,
            script: BTreeMap::new(),
            otherwise,
            lowest_cap: 0,
            peak: 96,
            overflow: 0,
            builds_ahead: false,
            cycles: |conditions| 1.0 / f64::from(conditions.warps),
            batches: Vec::new(),
            conditions: RefCell::default(),
        }
    }

    pub fn with(mut self, candidate: &'static str, reply: Reply) -> Self {
        self.script.insert(candidate, reply);
        self
    }

    pub fn search(&mut self, goal: Goal, strategy: Strategy) -> Result<Conclusion<()>, Error> {
        driver::run(&self.kernel.clone(), goal, strategy, self)
    }

    /// Searches, and returns each batch as its names with commas between them.
    pub fn order(mut self, goal: Goal, strategy: Strategy) -> Vec<String> {
        self.search(goal, strategy).unwrap();
        self.batches.iter().map(|batch| batch.join(", ")).collect()
    }

    /// Searches for [`TO_64`] with every kind of candidate, and returns the winner's name.
    pub fn winner(mut self) -> String {
        winner_of(&self.search(TO_64, Strategy::Best).unwrap())
    }

    /// Searches, and returns the error that the search must end with.
    pub fn error(mut self, goal: Goal, strategy: Strategy) -> Error {
        self.search(goal, strategy).err().expect("the search fails")
    }

    fn answer(&self, reply: Reply, limits: &Limits) -> Answer {
        if self.kernel.measured.is_none() {
            return Answer::Unmeasured;
        }
        if reply.is_refused || !self.accepts_cap(limits.registers) {
            return Answer::Refused("no room".into());
        }

        let registers = limits.registers + reply.over_cap;
        let added = if self.kernel.launch.has_dynamic_slab { 0 } else { reply.static_shared };
        let static_shared = self.kernel.static_shared + added;
        Answer::Measured(Measurement {
            registers,
            static_shared,
            stack: 0,
            blocks: self.kernel.launch.blocks(registers, static_shared),
            executed: Executed {
                instructions: UNTOUCHED.instructions + f64::from(reply.instructions),
                local: UNTOUCHED.local + f64::from(reply.local),
                spills: reply.local.into(),
                shared: UNTOUCHED.shared + f64::from(reply.shared),
                other: UNTOUCHED.other + f64::from(reply.other),
            },
            activity: Box::default(),
            local_traffic: 0,
            may_round_otherwise: false,
            added_warning: if reply.warns { Some("wgmma is serialised".into()) } else { None },
        })
    }
}

impl Builder for Fake {
    type Output = ();

    fn build(&mut self, batch: &[Candidate], limits: &Limits) -> Result<Vec<Build<()>>, Error> {
        self.batches.push(batch.iter().map(Candidate::to_string).collect());

        let mut builds = Vec::new();
        for candidate in batch {
            let reply = *self.script.get(candidate.to_string().as_str()).unwrap_or(&self.otherwise);
            let overflow = usize::from(reply.local > 0);
            let summary = Summary { slab_bytes: reply.static_shared, overflow, ..Summary::default() };
            let summary = if candidate.plan().is_some() { Some(summary) } else { None };
            builds.push(Build { summary, answer: self.answer(reply, limits), output: () });
        }
        Ok(builds)
    }

    fn builds_ahead(&self) -> bool {
        self.builds_ahead
    }

    fn array_bytes(&self, arrays: ArraySet) -> u64 {
        arrays.iter().map(|position| self.kernel.arrays[position].bytes * u64::from(self.kernel.launch.threads())).sum()
    }

    fn kept_arrays(&self) -> Result<ArraySet, Error> {
        Ok((0..self.kernel.arrays.len()).fold(ArraySet::NONE, ArraySet::with))
    }

    fn start_from(&mut self, _: ArraySet) -> Result<(), Error> {
        Ok(())
    }

    fn peak(&self) -> Result<u32, Error> {
        Ok(self.peak)
    }

    fn overflow(&self, _: Candidate, _: &Limits) -> Result<usize, Error> {
        Ok(self.overflow)
    }

    fn accepts_cap(&self, registers: u32) -> bool {
        registers >= self.lowest_cap
    }

    fn cycles_per_warp(&self, conditions: Conditions) -> Result<f64, Error> {
        self.conditions.borrow_mut().push(conditions.clone());
        Ok((self.cycles)(conditions))
    }
}

pub fn winner_of(conclusion: &Conclusion<()>) -> String {
    conclusion.trials[conclusion.winner.expect("a candidate wins")].candidate.to_string()
}
