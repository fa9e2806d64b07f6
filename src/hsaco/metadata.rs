//! This file defines the metadata of code object v3 and later. A code object has it as MessagePack, and assembly as YAML.

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Metadata {
    /// Version 3 does not have it, and hand-written code may leave it out.
    #[serde(rename = "amdhsa.target")]
    pub target: Option<String>,
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<Entry>,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    /// The symbol of the kernel's descriptor.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    /// What the kernel takes of the vector file, with its AGPRs.
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: u16,
    #[serde(rename = ".agpr_count")]
    pub agprs: Option<u16>,
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u16,
    #[serde(rename = ".vgpr_spill_count")]
    pub vgpr_spills: Option<u32>,
    #[serde(rename = ".sgpr_spill_count")]
    pub sgpr_spills: Option<u32>,
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch: u32,
    #[serde(rename = ".uses_dynamic_stack")]
    pub has_dynamic_stack: Option<bool>,
    #[serde(rename = ".wavefront_size")]
    pub wave_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub most_threads: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub required_block: Option<[u32; 3]>,
    #[serde(rename = ".uniform_work_group_size")]
    pub uniform: Option<u32>,
    #[serde(rename = ".max_num_workgroups_x")]
    pub most_groups_x: Option<u32>,
    #[serde(rename = ".max_num_workgroups_y")]
    pub most_groups_y: Option<u32>,
    #[serde(rename = ".max_num_workgroups_z")]
    pub most_groups_z: Option<u32>,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
}

#[derive(Deserialize)]
pub(super) struct Argument {
    #[serde(rename = ".value_kind")]
    pub kind: ArgumentKind,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ArgumentKind {
    DynamicSharedPointer,
    HiddenDynamicLdsSize,
    /// This is the first of the hidden arguments, of which a kernel lists all that it needs, or none.
    HiddenBlockCountX,
    #[serde(other)]
    Other,
}

impl Entry {
    /// Returns the symbol of the kernel's code.
    pub fn name(&self) -> &str {
        self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol)
    }

    pub fn has_argument(&self, kind: ArgumentKind) -> bool {
        self.arguments.iter().any(|argument| argument.kind == kind)
    }
}
