//! Reads a kernel's spills from llc's assembly, and finds what would keep their move from being proved.

use std::fmt;
use std::ops::Range;

use super::frame::Frame;
use crate::analysis::TRIPS;
use crate::diagnostic::Named;
use crate::gcn::{self, Address, Assembly, Counter, Flow, Function, Instruction, ScratchAccess};
use crate::target::amdgpu::{Allocation, AmdGpu};

/// Every GPU has room for an offset below this in the instruction itself, so llc needs no SGPR for it.
const ALWAYS_IMMEDIATE: u32 = 2048;
const STACK_POINTER: &str = "s32";
const FRAME_POINTER: &str = "s33";

/// gfx101x has hazards between LDS and branches, and gfx12 has other counters.
pub(crate) fn works_on(gpu: AmdGpu) -> bool {
    matches!(gpu.number(), 0x900..=0x950 | 0x1030..=0x1153)
}

/// Why a kernel's spills stay in scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle(pub String);

impl Obstacle {
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}

pub(crate) struct Kernel<'a> {
    pub(super) function: &'a Function<'a>,
    pub(super) callees: Vec<&'a Function<'a>>,
    pub(super) frame: &'a Frame,
    pub(super) gpu: AmdGpu,
    pub wave_size: u32,
    pub(super) flow: Flow,
    pub(super) entry: Entry,
    pub(super) accesses: Vec<ScratchAccess>,
    /// In the order of their addresses.
    pub(super) spills: Vec<Spill>,
    /// The words that all its own accesses to scratch carry, with loops weighted.
    pub traffic: u64,
}

/// Words of the frame that must stay together, because one instruction takes them all.
pub(super) struct Spill {
    pub bytes: Range<u32>,
    /// These are indices into the kernel's accesses.
    pub accesses: Vec<usize>,
    pub traffic: u64,
    pub can_move: bool,
}

/// The registers as a launch leaves them.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The index of the first instruction.
    pub start: usize,
    /// The SGPRs from this one on hold nothing yet.
    pub first_free_sgpr: u32,
    /// Neither the kernel nor its callees ever use those from this one on.
    pub first_unused_sgpr: u32,
    /// The first of the two SGPRs that point to the launch's packet, which has the size of a group.
    pub packet: Option<u32>,
    /// How many of the thread's three numbers are given.
    pub dimensions: u32,
}

impl<'a> Kernel<'a> {
    pub fn read(
        assembly: &'a Assembly<'a>,
        function: &'a Function<'a>,
        frame: &'a Frame,
        allocation: Allocation,
        gpu: AmdGpu,
    ) -> Result<Self, Obstacle> {
        if !works_on(gpu) {
            return Err(Obstacle(format!("spills move to LDS on gfx9, gfx103x and gfx11, and not on {gpu}")));
        }
        if function.field("tg_split") == Some(1) {
            return Err(Obstacle::new("its groups may be split over compute units, and so can have no LDS"));
        }
        let callees = assembly.callees(function);
        if function.code.iter().any(Instruction::is_call)
            && (allocation.has_dynamic_stack != Some(false) || callees.iter().any(|callee| callee.is_weak))
        {
            return Err(Obstacle::new("it may recurse, or call code that is not known and that may overwrite `m0`"));
        }
        for own in callees.iter().chain([&function]) {
            check_spelling(own)?;
        }

        let flow = Flow::new(&function.code).map_err(Obstacle::new)?;
        let entry = Entry::of(function).filter(|entry| flow.before(entry.start).iter().all(|&from| from < entry.start));
        let Some(entry) = entry else { return Err(Obstacle::new("it does not start as a kernel for HSA does")) };
        let wave_size = if function.field("wavefront_size32") == Some(1) { 32 } else { 64 };
        let buffer = gcn::buffer_of_spills(&function.code);
        let accesses = gcn::scratch_accesses(&function.code, &flow, buffer, wave_size);

        let depths = flow.loop_depths().map_err(Obstacle::new)?;
        let traffic_of =
            |access: &ScratchAccess| u64::from(access.bytes.div_ceil(4)) * TRIPS.pow(depths[access.index].min(8));
        let spills = group(&function.code, &accesses, frame, &traffic_of)?;
        let traffic = accesses.iter().map(traffic_of).sum();
        Ok(Self { function, callees, frame, gpu, wave_size, flow, entry, accesses, spills, traffic })
    }

    /// Returns the words of a thread's scratch that hold spills.
    pub fn spilled_words(&self) -> u32 {
        self.spills.iter().map(Spill::words).sum()
    }

    /// Returns a callee that has spills of its own, which lie in its frame and stay there.
    pub fn spilling_callee(&self) -> Option<&'a str> {
        self.callees.iter().find(|callee| !gcn::marked_as_spills(&callee.code).is_empty()).map(|callee| callee.name)
    }

    /// Returns whether its inline assembly may rely on where its arrays lie in LDS.
    pub fn has_lds_in_inline_assembly(&self) -> bool {
        let is_lds =
            |instruction: &Instruction<'_>| instruction.mnemonic.starts_with("ds_") || instruction.may_write_m0();
        self.all_code().any(|instruction| instruction.is_inline && is_lds(instruction))
    }

    /// Returns whether it or a callee reads or writes LDS.
    pub fn accesses_lds(&self) -> bool {
        self.all_code().any(|instruction| instruction.is_counted_by(Counter::Lds, true))
    }

    /// Returns whether `m0` has other uses, and so must be borrowed for each access to the slab.
    pub(super) fn shares_m0(&self) -> bool {
        self.all_code().any(Instruction::may_write_m0)
    }

    /// Returns whether anything lies behind its frame: a growing array, or the frames or arguments of callees.
    pub(super) fn has_stack(&self) -> bool {
        // A kernel with calls always sets the stack pointer, and reads it only to pass arguments.
        let is_set =
            |one: &Instruction<'_>| one.mnemonic.starts_with("s_mov") && one.operands().next() == Some(STACK_POINTER);
        let is_used = self.all_code().any(|instruction| instruction.has_word(STACK_POINTER) && !is_set(instruction));
        self.frame.is_growing || (is_used && !self.callees.is_empty())
    }

    /// Returns whether `vmcnt` counts stores too.
    pub(super) fn counts_stores(&self) -> bool {
        !self.gpu.has_wave32()
    }

    /// Returns whether `v0` has all three numbers of a thread, in ten bits each. Otherwise they are in `v0` to `v2`.
    pub(super) fn has_packed_numbers(&self) -> bool {
        matches!(self.gpu.number(), 0x90a | 0x940..=0x950 | 0x1100..)
    }

    fn all_code(&self) -> impl Iterator<Item = &Instruction<'a>> {
        self.callees.iter().chain([&self.function]).flat_map(|function| &function.code)
    }
}

impl Spill {
    pub fn words(&self) -> u32 {
        self.bytes.len() as u32 / 4
    }
}

impl Entry {
    fn of(kernel: &Function<'_>) -> Option<Self> {
        let flag = |name: &str| kernel.field(name).unwrap_or(0);
        let system = [
            "workgroup_id_x",
            "workgroup_id_y",
            "workgroup_id_z",
            "workgroup_info",
            "private_segment_wavefront_offset",
        ];
        let system: u32 = system.iter().map(|name| flag(&format!("system_sgpr_{name}"))).sum();
        kernel.field("private_segment_fixed_size")?;
        Some(Self {
            start: kernel.start()?,
            first_free_sgpr: kernel.field("user_sgpr_count")? + system,
            first_unused_sgpr: kernel.field("next_free_sgpr")?,
            packet: (flag("user_sgpr_dispatch_ptr") == 1).then(|| 4 * flag("user_sgpr_private_segment_buffer")),
            dimensions: kernel.field("system_vgpr_workitem_id")? + 1,
        })
    }
}

/// Refuses inline assembly that could hide a branch, a wait or a write of `m0`.
fn check_spelling(function: &Function<'_>) -> Result<(), Obstacle> {
    for instruction in &function.code {
        let Instruction { mnemonic, arguments, .. } = instruction;
        let is_plain = mnemonic.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let has_count = instruction.wait(Counter::VectorMemory).is_some();
        let is_clear_wait = has_count || (arguments.contains("cnt(") && !arguments.contains("vmcnt"));
        let is_own_flow = mnemonic.contains("pc_") || ["s_call_b64", "s_clause"].contains(mnemonic);
        if !is_plain || (*mnemonic == "s_waitcnt" && !is_clear_wait) || (instruction.is_inline && is_own_flow) {
            let statement = format!("{mnemonic} {arguments}");
            return Err(Obstacle(format!("regroom cannot follow `{}` in {}", statement.trim(), Named(function.name))));
        }
    }
    Ok(())
}

/// Returns the spills that the accesses make up. It fails unless every access that llc calls a spill is among them.
fn group(
    code: &[Instruction<'_>],
    accesses: &[ScratchAccess],
    frame: &Frame,
    traffic_of: &dyn Fn(&ScratchAccess) -> u64,
) -> Result<Vec<Spill>, Obstacle> {
    let unclear =
        || Obstacle::new("the address of one of its spills is in a register, as under -O0 or with a frame pointer");
    let mut found = Vec::new();
    let mut bytes_at = vec![0; code.len()];
    for (position, access) in accesses.iter().enumerate() {
        let Some(start) = access.start() else { continue };
        let bytes = start..start.saturating_add(access.bytes);
        if frame.is_in_spill_slot(&bytes) {
            found.push((bytes, position));
            bytes_at[access.index] = access.bytes;
        } else if frame.touches_spill_slot(&bytes) {
            return Err(Obstacle::new("one of its accesses to scratch lies only partly in a spill slot"));
        }
    }
    for (marked, bytes) in gcn::marked_as_spills(code) {
        if bytes_at[marked].iter().sum::<u32>() < bytes {
            return Err(unclear());
        }
    }
    // llc's comments may get lost. So it must be sure that no access by the frame pointer, or to a far slot, is a spill.
    let has_far_slots = frame.spill_slots.iter().any(|slot| slot.end > ALWAYS_IMMEDIATE);
    let has_calls = code.iter().any(Instruction::is_call);
    for access in accesses.iter().filter(|access| access.address == Address::Scalar) {
        let instruction = &code[access.index];
        let passes_argument = has_calls && instruction.has_word(STACK_POINTER);
        if instruction.has_word(FRAME_POINTER) || (has_far_slots && !passes_argument) {
            return Err(unclear());
        }
    }

    found.sort_by_key(|(bytes, _)| bytes.start);
    let mut spills: Vec<Spill> = Vec::new();
    for (bytes, position) in found {
        let words = bytes.start / 4 * 4..bytes.end.next_multiple_of(4);
        if spills.last().is_none_or(|last| last.bytes.end <= words.start) {
            spills.push(Spill { bytes: words.clone(), accesses: Vec::new(), traffic: 0, can_move: true });
        }
        if let Some(spill) = spills.last_mut() {
            spill.bytes.end = spill.bytes.end.max(words.end);
            spill.accesses.push(position);
            spill.traffic += traffic_of(&accesses[position]);
            spill.can_move &= bytes == words && !code[accesses[position].index].is_inline;
        }
    }
    Ok(spills)
}
