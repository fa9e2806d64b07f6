//! This file puts a kernel's figures together, from its metadata and from its descriptor.

use super::metadata::{ArgumentKind, Entry};
use crate::Error;
use crate::binary::damaged;
use crate::target::amdgpu::{Allocation, AmdGpu, TargetId};
use crate::target::{BlockSize, LaunchBounds, MOST_THREADS};

/// No GPU gives a wave more registers of one kind.
const MOST_REGISTERS: u16 = 1024;
/// No kernel has room for the instructions that would spill more.
const MOST_SPILLS: u32 = 1 << 28;

/// A code object, or a file of assembly.
pub(crate) struct Program {
    pub target: TargetId,
    pub kernels: Vec<Kernel>,
}

pub(crate) struct Kernel {
    pub name: String,
    /// Its `uses_dynamic_lds` is true unless the metadata rules that out.
    pub allocation: Allocation,
    pub vector_registers: u32,
    /// What the hardware sets aside for a wave. llc asks for more than the kernel uses to keep to a limit on waves.
    pub reserved_registers: Option<u32>,
    pub wave_size: u32,
    /// Whether a work-group stays on one compute unit of a pair.
    pub is_cu_mode: bool,
    pub bounds: LaunchBounds,
}

/// What is known of a kernel from outside its metadata.
pub(super) struct Descriptor {
    pub reserved_registers: Option<u32>,
    pub is_cu_mode: bool,
    /// The VGPRs without the AGPRs, as llc has counted them.
    pub vgprs: Option<u32>,
}

/// Returns the target in a text such as `amdgcn-amd-amdhsa--gfx90a:xnack-`.
pub(super) fn target_in(text: &str) -> Result<TargetId, Error> {
    // Version 3 appends features with `+`, and cannot tell a mode that is on from one that does not matter.
    let id = text.find("gfx").map(|start| &text[start..]);
    let id = id.and_then(|id| if id.contains(':') { Some(id) } else { id.split('+').next() });
    id.and_then(|id| id.parse().ok()).ok_or_else(|| damaged(format!("`{}` names no GPU", text.escape_debug())))
}

impl Kernel {
    /// `version` is that of the code object.
    pub(super) fn new(entry: &Entry, descriptor: &Descriptor, target: &TargetId, version: u32) -> Result<Self, Error> {
        let registers = [entry.vector_registers, entry.sgprs, entry.agprs.unwrap_or(0)];
        if registers.iter().any(|&count| count > MOST_REGISTERS)
            || entry.vgpr_spills.max(entry.sgpr_spills) > Some(MOST_SPILLS)
            || !matches!(entry.wave_size, 32 | 64)
        {
            let name = entry.name().escape_debug();
            return Err(damaged(format!("the metadata of `{name}` has figures that no kernel can have")));
        }

        let gpu = target.gpu();
        // Before LLVM 15, the metadata did not count the AGPRs.
        let may_have_agprs = gpu.is_none_or(|gpu| matches!(gpu.number(), 0x908 | 0x90a | 0x940..=0x950));
        let agprs = entry.agprs.map(u32::from).or((!may_have_agprs).then_some(0));
        let vector_registers = entry.vector_registers.into();
        Ok(Self {
            name: entry.name().to_owned(),
            allocation: Allocation {
                vgprs: Some(vgprs(vector_registers, agprs.unwrap_or(0), descriptor.vgprs, gpu)),
                sgprs: Some(entry.sgprs.into()),
                agprs,
                lds: Some(entry.lds),
                scratch: Some(entry.scratch),
                occupancy: None,
                vgpr_spills: entry.vgpr_spills,
                sgpr_spills: entry.sgpr_spills,
                has_dynamic_stack: entry.has_dynamic_stack,
                uses_dynamic_lds: may_use_dynamic_lds(entry, version),
            },
            vector_registers,
            reserved_registers: descriptor.reserved_registers,
            wave_size: entry.wave_size,
            is_cu_mode: descriptor.is_cu_mode,
            bounds: bounds(entry),
        })
    }
}

/// Takes the AGPRs out of the `total`. Unless llc's own count is at hand, what remains may include some that are unused.
fn vgprs(total: u32, agprs: u32, counted: Option<u32>, gpu: Option<AmdGpu>) -> u32 {
    let Some(gpu) = gpu else { return total };
    let candidates = [counted.filter(|&counted| counted <= total), Some(total), total.checked_sub(agprs)];
    candidates.into_iter().flatten().find(|&vgprs| gpu.vector_registers(vgprs, agprs) == total).unwrap_or(total)
}

/// Only a kernel that lists its hidden arguments shows that it has no dynamic LDS, and not every compiler for version 5
/// knew that argument.
fn may_use_dynamic_lds(entry: &Entry, version: u32) -> bool {
    let would_show = version >= 6 && entry.has_argument(ArgumentKind::HiddenBlockCountX);
    !would_show
        || entry.has_argument(ArgumentKind::HiddenDynamicLdsSize)
        || entry.has_argument(ArgumentKind::DynamicSharedPointer)
}

fn bounds(entry: &Entry) -> LaunchBounds {
    let most_groups = [entry.most_groups_x, entry.most_groups_y, entry.most_groups_z];
    LaunchBounds {
        required: entry.required_block.and_then(|[x, y, z]| BlockSize::new(x, y, z).ok()),
        maximum: BlockSize::new(entry.most_threads.min(MOST_THREADS), 1, 1).ok(),
        // The metadata keeps only the upper end of `amdgpu-flat-work-group-size`.
        fewest_threads: Some(1),
        is_uniform: entry.uniform == Some(1),
        most_groups: most_groups.iter().any(Option::is_some).then(|| most_groups.map(|most| most.unwrap_or(u32::MAX))),
        ..LaunchBounds::default()
    }
}
