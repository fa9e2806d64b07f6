//! Decides for one kernel whether its spills can move and how large its slab is, and judges what comes of that.

use super::build::Build;
use crate::diagnostic::{Flag, Named};
use crate::front::Session;
use crate::ir::LdsSlab;
use crate::lds::{self, Edits, Kernel, Obstacle, Plan, Room, Slab};
use crate::shared::{SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::BlockSize;
use crate::target::amdgpu::{AmdGpu, ComputeUnit};

/// A kernel that has the goal.
pub(in crate::rewrite) struct Wish<'a> {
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

/// A kernel whose spills are on their way to LDS.
pub(super) struct Job<'a> {
    pub wish: &'a Wish<'a>,
    gpu: AmdGpu,
    room: Room,
    slab: Slab,
    needs_shape_of_group: bool,
    /// Its figures as they are when it is untouched.
    untouched: SpillsInLds,
}

impl<'a> Job<'a> {
    /// Returns `None` for a kernel that spills nothing to scratch.
    pub fn new(session: &Session, wish: &'a Wish<'a>, untouched: &Build<'_>) -> Result<Option<Self>, Obstacle> {
        let info = wish.kernel;
        let allocation = untouched.allocation(&info.name);
        if !untouched.assembly.function(&info.name).is_some_and(|function| untouched.assembly.has_spills(function)) {
            return Ok(None);
        }
        if session.starts_at_selection {
            return Err(Obstacle::new("the module is already lowered, so its LDS is laid out for good"));
        }
        let (gpu, features) = session.amd_gpu_and_features(info);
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
        let (columns, most_rows) = (room.columns(), room.rows(usage.lds));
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
        let job = Self { wish, gpu, room, slab, needs_shape_of_group, untouched };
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

    pub fn declare(&self, table: &mut SharedTable) -> LdsSlab {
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

    /// Adds the kernel's edits, for a slab at `address`. Returns `None` if the slab has got another size instead.
    pub fn write<'b>(
        &mut self,
        build: &'b Build<'b>,
        address: Option<u32>,
        may_resize: bool,
        edits: &mut Edits,
    ) -> Result<Option<(Kernel<'b>, Plan)>, Obstacle> {
        let kernel = build.kernel(&self.wish.kernel.name, self.gpu)?;
        // llc promotes arrays to LDS for the largest group, so under a new bound the kernel's own bytes may differ.
        let own = build.usage(self.wish.kernel, self.gpu)?.lds.saturating_sub(self.slab.bytes());
        let needed = Plan::new(&kernel, self.room.rows(own)).rows;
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
            self.slab.address = address.ok_or_else(|| Obstacle::new("its slab could not be declared"))?;
            lds::write(&kernel, &plan, self.slab, &build.assembly.lines, edits)?;
        }
        Ok(Some((kernel, plan)))
    }

    /// Proves the `edited` kernel, and sees that it has lost no launch and no resident group.
    pub fn judge(&self, kernel: &Kernel<'_>, plan: &Plan, edited: &Build<'_>) -> Result<SpillsInLds, Obstacle> {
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
