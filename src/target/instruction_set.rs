//! The two instruction sets, and the questions whose answers differ between them.

use super::class::RegClass;
use super::{amdgpu, nvptx};

/// Both targets give shared memory this number.
pub(crate) const SHARED_ADDRESS_SPACE: u32 = 3;

/// The instruction set that a function was selected for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// NVIDIA's PTX.
    Nvptx,
    /// AMD's GCN, CDNA and RDNA. It can be analysed; passes cannot run on it.
    Amdgpu,
}

impl Target {
    pub(crate) fn of_triple(triple: &str) -> Option<Self> {
        match triple.split('-').next()? {
            "nvptx" | "nvptx64" => Some(Self::Nvptx),
            "amdgcn" => Some(Self::Amdgpu),
            _ => None,
        }
    }

    pub(crate) fn usual_triple(self) -> &'static str {
        match self {
            Self::Nvptx => "nvptx64-nvidia-cuda",
            Self::Amdgpu => "amdgcn-amd-amdhsa",
        }
    }

    /// Returns the class that MIR calls `name`.
    pub(crate) fn class_named(self, name: &str) -> Option<RegClass> {
        match self {
            Self::Nvptx => nvptx::class_named(name),
            Self::Amdgpu => amdgpu::class_named(name),
        }
    }

    pub(crate) fn can_demote(self) -> bool {
        self == Self::Nvptx
    }

    /// Returns what the assembly puts before the number of a virtual register.
    pub(crate) fn register_prefix(self, class: RegClass) -> &'static str {
        match self {
            Self::Nvptx => nvptx::register_prefix(class),
            Self::Amdgpu => "%",
        }
    }

    /// Returns whether LLVM of this major version still declares registers that no operand names.
    pub(crate) fn declares_unused_registers(self, llvm: u32) -> bool {
        match self {
            Self::Nvptx => llvm < nvptx::FIRST_LLVM_TO_SKIP_UNUSED_REGISTERS,
            Self::Amdgpu => false,
        }
    }
}
