//! Brings the kernels of an AMDGPU module to the goal `no-spills`.
//!
//! llc's first run shows what spills, and so how large each slab should be. The second has the slabs, and the inputs
//! that their prologues need. That may change the spills a little, so llc runs again until the sizes have settled. A
//! kernel that meets an obstacle on the way is taken out, and the module is then compiled without its slab.

use std::collections::BTreeMap;

use crate::Error;
use crate::diagnostic::{Diagnostic, DiagnosticKind, Flag, Named};
use crate::front::Session;
use crate::gcn::Assembly;
use crate::ir::LdsSlab;
use crate::lds::{self, Edits, Frame, Kernel, Obstacle, Plan, Room, Slab};
use crate::shared::{SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::BlockSize;
use crate::target::amdgpu::{self, Allocation, AmdGpu, ComputeUnit, Usage};

/// After this many runs a slab keeps its size, whatever the spills are.
const RUNS_TO_SETTLE: usize = 3;

/// A kernel that has the goal.
pub(super) struct Wish<'a> {
    pub kernel: &'a FunctionInfo,
    pub slab: SharedId,
    /// The largest block that the user has promised.
    pub stated: Option<BlockSize>,
    /// Its launches may add dynamic LDS.
    pub may_have_dynamic: bool,
}

/// What has become of a kernel's spills. Each pair is the figure before and after.
#[derive(Clone, Debug)]
pub(crate) struct SpillsInLds {
    /// The words of a thread's scratch that hold spills.
    pub spilled_words: [u32; 2],
    pub scratch: [u32; 2],
    /// The words that its own accesses to scratch carry, with loops weighted.
    pub traffic: [u64; 2],
    pub waves: [u32; 2],
    /// Its vector registers afterwards.
    pub registers: u32,
    pub rows: u32,
    pub slab_bytes: u32,
    /// The threads that it has been bounded to, if its own bound is higher.
    pub bound: Option<u32>,
    /// The slab had to suit groups of several sizes, and a stated block might make it deeper.
    pub is_for_many_sizes: bool,
    pub spilling_callee: Option<String>,
}

pub(super) struct Rewritten {
    pub ir: Vec<u8>,
    pub assembly: String,
    pub object: Vec<u8>,
    pub table: SharedTable,
    pub kernels: BTreeMap<String, SpillsInLds>,
}

/// Returns `None` if no kernel is changed. `ir` has the sizes of `table`, in which the slabs are still cancelled.
pub(super) fn move_spills(
    session: &Session,
    ir: &[u8],
    table: &SharedTable,
    wishes: &[Wish<'_>],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Option<Rewritten>, Error> {
    let mut leave = |wish: &Wish<'_>, Obstacle(reason)| {
        warnings.push(Diagnostic::new(DiagnosticKind::LeftAlone, reason).about(&wish.kernel.name));
    };
    let (text, remarks) = session.compile_with_frames(ir)?;
    let untouched = Build::read(&text, &remarks);
    let mut jobs = Vec::new();
    for wish in wishes {
        match Job::new(session, wish, &untouched) {
            Ok(job) => jobs.extend(job),
            Err(obstacle) => leave(wish, obstacle),
        }
    }

    let mut runs = 1;
    while !jobs.is_empty() {
        runs += 1;
        match attempt(session, ir, table, &mut jobs, runs < RUNS_TO_SETTLE + 1)? {
            Attempt::Done(rewritten) => return Ok(Some(*rewritten)),
            Attempt::Again(obstacles) => {
                for (index, obstacle) in obstacles.into_iter().rev() {
                    leave(jobs.remove(index).wish, obstacle);
                }
            }
        }
    }
    Ok(None)
}

enum Attempt {
    Done(Box<Rewritten>),
    /// A slab has another size now, or the jobs at these indices have failed.
    Again(BTreeMap<usize, Obstacle>),
}

fn attempt(
    session: &Session,
    ir: &[u8],
    table: &SharedTable,
    jobs: &mut [Job<'_>],
    may_resize: bool,
) -> Result<Attempt, Error> {
    let mut table = table.clone();
    let slabs: Vec<LdsSlab> = jobs.iter().map(|job| job.declare(&mut table)).collect();
    let (ir, addresses) = session.declare_lds_slabs(ir, &table, &slabs)?;
    let (text, remarks) = session.compile_with_frames(&ir)?;
    let build = Build::read(&text, &remarks);

    let (mut edits, mut obstacles, mut written) = (Edits::default(), BTreeMap::new(), Vec::new());
    for (index, job) in jobs.iter_mut().enumerate() {
        job.slab.address = addresses.get(&job.wish.kernel.name).copied().unwrap_or(0);
        match job.write(&build, may_resize, &mut edits) {
            Ok(kernel) => written.extend(kernel),
            Err(obstacle) => drop(obstacles.insert(index, obstacle)),
        }
    }
    if written.len() < jobs.len() {
        return Ok(Attempt::Again(obstacles));
    }

    let assembly = edits.apply(&build.assembly.lines);
    let edited = Build::read(&assembly, "");
    let mut kernels = BTreeMap::new();
    for (index, (job, (kernel, plan))) in jobs.iter().zip(&written).enumerate() {
        match job.judge(kernel, plan, &edited) {
            Ok(outcome) => drop(kernels.insert(job.wish.kernel.name.clone(), outcome)),
            Err(obstacle) => drop(obstacles.insert(index, obstacle)),
        }
    }
    if !obstacles.is_empty() {
        return Ok(Attempt::Again(obstacles));
    }

    // The assembler finds what the text does not show, such as a branch that no longer reaches its label.
    match session.assemble(&assembly, written[0].0.wave_size == 32)? {
        Ok(object) => Ok(Attempt::Done(Box::new(Rewritten { ir, assembly: assembly.clone(), object, table, kernels }))),
        Err(rejection) => {
            let lines_of = |job: &Job<'_>| Some(edited.assembly.function(&job.wish.kernel.name)?.lines.clone());
            let culprit = jobs
                .iter()
                .position(|job| lines_of(job).zip(rejection.line).is_some_and(|(own, line)| own.contains(&line)));
            let obstacle = Obstacle(format!("llvm-mc does not assemble the result: {}", rejection.message));
            let failed = culprit.map_or(0..jobs.len(), |index| index..index + 1);
            Ok(Attempt::Again(failed.map(|index| (index, obstacle.clone())).collect()))
        }
    }
}

/// What one run of llc has made of the module.
struct Build<'a> {
    assembly: Assembly<'a>,
    allocations: BTreeMap<String, Allocation>,
    frames: BTreeMap<String, Frame>,
}

impl<'a> Build<'a> {
    fn read(text: &'a str, remarks: &str) -> Self {
        Self { assembly: Assembly::parse(text), allocations: amdgpu::allocations(text), frames: lds::frames(remarks) }
    }

    fn kernel(&self, name: &str, gpu: AmdGpu) -> Result<Kernel<'_>, Obstacle> {
        let (Some(function), Some(frame)) = (self.assembly.function(name), self.frames.get(name)) else {
            return Err(Obstacle::new("llc does not tell how its frame is laid out"));
        };
        Kernel::read(&self.assembly, function, frame, self.allocation(name), gpu)
    }

    fn allocation(&self, name: &str) -> Allocation {
        self.allocations.get(name).copied().unwrap_or_default()
    }

    fn usage(&self, kernel: &FunctionInfo, gpu: AmdGpu) -> Result<Usage, Obstacle> {
        let usage = Usage::of(gpu, kernel.bounds, self.allocation(&kernel.name));
        usage.ok_or_else(|| Obstacle::new("its registers are not known until it is linked"))
    }
}

/// A kernel whose spills are on their way to LDS.
struct Job<'a> {
    wish: &'a Wish<'a>,
    gpu: AmdGpu,
    room: Room,
    slab: Slab,
    most_rows: u32,
    needs_shape_of_group: bool,
    /// Its figures as they are when it is untouched.
    untouched: SpillsInLds,
}

impl<'a> Job<'a> {
    /// Returns `None` for a kernel that spills nothing to scratch.
    fn new(session: &Session, wish: &'a Wish<'a>, untouched: &Build<'_>) -> Result<Option<Self>, Obstacle> {
        let info = wish.kernel;
        let allocation = untouched.allocation(&info.name);
        if !untouched.assembly.function(&info.name).is_some_and(|function| untouched.assembly.has_spills(function)) {
            return Ok(None);
        }
        if session.starts_at_selection {
            return Err(Obstacle::new("the module is already lowered, so its LDS is laid out for good"));
        }
        // The attribute overrides `-mcpu`.
        let gpu = info.cpu.as_ref().and_then(|cpu| cpu.parse().ok()).or(session.amd_gpu());
        let features: Vec<&str> = info.features.split(',').chain(session.features()).collect();
        let Some((gpu, unit)) = gpu.and_then(|gpu| Some((gpu, ComputeUnit::of(gpu, features.iter().copied())?))) else {
            return Err(Obstacle::new("regroom does not know the limits of its GPU"));
        };
        let kernel = untouched.kernel(&info.name, gpu)?;
        if let (0, Some(callee)) = (kernel.spilled_words(), kernel.spilling_callee()) {
            return Err(Obstacle(format!(
                "its spills are in the frame of {}; only a kernel's own can move, so inline that",
                Named(callee)
            )));
        }

        let usage = untouched.usage(info, gpu)?;
        let has_dynamic = wish.may_have_dynamic || allocation.uses_dynamic_lds;
        if has_dynamic && info.dynamic_shared.is_none() {
            return Err(Obstacle(format!(
                "its launches may add dynamic LDS; give the most with {}",
                Flag("dynamic-shared")
            )));
        }
        if kernel.accesses_lds() && usage.lds == 0 && !has_dynamic {
            return Err(Obstacle::new("it accesses LDS that it does not declare"));
        }
        if has_dynamic && kernel.has_lds_in_inline_assembly() {
            return Err(Obstacle::new(
                "a slab would move its dynamic LDS, whose address its inline assembly may take for granted",
            ));
        }

        let room = Room::new(unit, usage, info.bounds, wish.stated, info.dynamic_shared.unwrap_or(0));
        let (columns, most_rows) = (room.columns(), room.rows());
        let slab =
            Slab { address: 0, rows: Plan::new(&kernel, most_rows).rows, columns, required: info.bounds.required };
        let untouched = SpillsInLds {
            spilled_words: [kernel.spilled_words(); 2],
            scratch: [allocation.scratch.unwrap_or(0); 2],
            traffic: [kernel.traffic; 2],
            waves: [room.waves(usage); 2],
            registers: usage.vector_registers,
            rows: 0,
            slab_bytes: 0,
            bound: Some(room.threads()).filter(|&threads| threads < usage.threads.1 && slab.required.is_none()),
            is_for_many_sizes: room.is_for_many_sizes(),
            spilling_callee: kernel.spilling_callee().map(str::to_owned),
        };
        let is_flat = slab.required.is_some_and(|block| block.threads() == block.dimensions()[0]);
        let needs_shape_of_group = columns > kernel.wave_size && !is_flat;
        let job = Self { wish, gpu, room, slab, most_rows, needs_shape_of_group, untouched };
        if job.slab.rows == 0 && job.untouched.bound.is_none() {
            return Err(job.lack_of_room());
        }
        Ok(Some(job))
    }

    fn lack_of_room(&self) -> Obstacle {
        let mut reason =
            format!("at {} waves per SIMD, the idle LDS holds none of its spills", self.untouched.waves[0]);
        if self.room.is_for_many_sizes() {
            reason += &format!(
                " for every size of group up to {}; give the largest with {}",
                self.room.threads(),
                Flag("block")
            );
        }
        Obstacle(reason)
    }

    fn declare(&self, table: &mut SharedTable) -> LdsSlab {
        let name = &self.wish.kernel.name;
        table.resize(self.wish.slab, self.slab.bytes().into());
        let bound = self.untouched.bound.and(self.wish.stated);
        if let Some(block) = bound {
            table.limit_block(name, block);
        }
        LdsSlab {
            kernel: name.clone(),
            array: self.wish.slab,
            // Under a lower bound alone, llc would take more registers and give up waves.
            fewest_waves: bound.map(|_| self.untouched.waves[0]),
            needs_shape_of_group: self.needs_shape_of_group && self.slab.rows > 0,
        }
    }

    /// Adds the kernel's edits. Returns `None` if the slab has got another size instead.
    fn write<'b>(
        &mut self,
        build: &'b Build<'b>,
        may_resize: bool,
        edits: &mut Edits,
    ) -> Result<Option<(Kernel<'b>, Plan)>, Obstacle> {
        let kernel = build.kernel(&self.wish.kernel.name, self.gpu)?;
        let needed = Plan::new(&kernel, self.most_rows).rows;
        if may_resize && needed != self.slab.rows {
            self.slab.rows = needed;
            return Ok(None);
        }
        let plan = Plan::new(&kernel, self.slab.rows);
        if plan.traffic >= self.untouched.traffic[0] {
            let is_worse = plan.rows > 0;
            return Err(if is_worse {
                Obstacle::new("with a slab, llc spills more than the slab holds")
            } else {
                self.lack_of_room()
            });
        }
        if plan.rows > 0 {
            lds::write(&kernel, &plan, self.slab, &build.assembly.lines, edits)?;
        }
        Ok(Some((kernel, plan)))
    }

    /// Proves the `edited` kernel, and sees that it has lost no launch and no resident group.
    fn judge(&self, kernel: &Kernel<'_>, plan: &Plan, edited: &Build<'_>) -> Result<SpillsInLds, Obstacle> {
        let info = self.wish.kernel;
        if plan.rows > 0 {
            let function =
                edited.assembly.function(&info.name).ok_or_else(|| Obstacle::new("its rewrite cannot be read"))?;
            lds::check(kernel, function, self.slab)?;
        }
        let usage = edited.usage(info, self.gpu)?;
        if !self.room.holds(usage) {
            return Err(Obstacle::new("with a slab, llc builds it so that fewer groups are resident"));
        }
        let mut outcome = SpillsInLds { rows: plan.rows, slab_bytes: self.slab.bytes(), ..self.untouched.clone() };
        outcome.spilled_words[1] = kernel.spilled_words() - plan.rows;
        outcome.scratch[1] = edited.allocation(&info.name).scratch.unwrap_or(0);
        outcome.registers = usage.vector_registers;
        outcome.traffic[1] = plan.traffic;
        outcome.waves[1] = self.room.waves(usage);
        Ok(outcome)
    }
}
