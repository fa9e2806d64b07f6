//! What regroom knows about a GPU target: register classes, opcodes, limits.

pub(crate) mod amdgpu;
mod class;
mod launch;
pub(crate) mod nvptx;
mod processor;

pub use class::RegClass;
pub use launch::BlockSize;
pub(crate) use launch::{LaunchBounds, MOST_THREADS};
pub(crate) use processor::Processor;

use crate::mir::{Instr, Operand, OperandKind, VReg};

/// On both targets.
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

/// What an instruction does with 64-bit integers that might have been 32 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexRole {
    /// It makes one from narrower values.
    Widens,
    /// Its result is one if its 64-bit inputs are.
    Carries,
    Other,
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

    /// The class that MIR calls `name`.
    pub(crate) fn class_named(self, name: &str) -> Option<RegClass> {
        match self {
            Self::Nvptx => nvptx::class_named(name),
            Self::Amdgpu => amdgpu::class_named(name),
        }
    }

    /// Whether control never goes on to the next instruction.
    pub(crate) fn is_barrier(self, instr: &Instr) -> bool {
        match self {
            Self::Nvptx => nvptx::is_barrier(instr),
            Self::Amdgpu => amdgpu::is_barrier(instr),
        }
    }

    /// The operand that names what a call instruction calls: a global, a symbol or a register.
    pub(crate) fn callee(self, instr: &Instr) -> Option<Operand<'_>> {
        match self {
            Self::Nvptx => nvptx::callee(instr),
            Self::Amdgpu => amdgpu::callee(instr),
        }
    }

    /// Whether the driver provides this function. Such a function never calls back.
    pub(crate) fn is_system_call(self, name: &str) -> bool {
        match self {
            Self::Nvptx => matches!(name, "vprintf" | "malloc" | "free" | "__assertfail"),
            Self::Amdgpu => false,
        }
    }

    /// The registers that appear in the assembly printed for `instr`.
    pub(crate) fn printed_registers(self, instr: &Instr, visit: impl FnMut(VReg)) {
        match self {
            Self::Nvptx => nvptx::printed_registers(instr, visit),
            Self::Amdgpu => {}
        }
    }

    /// Whether registers have parts that live and die apart, and physical ones that overlap.
    pub(crate) fn has_subregisters(self) -> bool {
        self == Self::Amdgpu
    }

    pub(crate) fn can_demote(self) -> bool {
        self == Self::Nvptx
    }

    /// Whether the assembler folds its result into the users, so that it takes no physical register.
    pub(crate) fn is_free_to_recompute(self, instr: &Instr) -> bool {
        self == Self::Nvptx && nvptx::recompute_cost(instr, true) == Some(0)
    }

    /// Whether its one result is its one input, at most in another address space.
    pub(crate) fn is_copy(self, instr: &Instr) -> bool {
        let opcode = instr.opcode();
        let moves = opcode.starts_with("cvta_") || (opcode.starts_with("MOV_B") && opcode.ends_with("_r"));
        instr.defs().count() == 1 && (opcode == "COPY" || (self == Self::Nvptx && moves))
    }

    /// The number of the function's parameter that it loads.
    pub(crate) fn parameter_read(self, instr: &Instr) -> Option<u32> {
        let symbol = instr.operands().find(|operand| self == Self::Nvptx && operand.kind() == OperandKind::Symbol)?;
        symbol.name()?.rsplit_once("_param_")?.1.parse().ok().filter(|_| instr.opcode().starts_with("LD"))
    }

    pub(crate) fn index_role(self, instr: &Instr) -> IndexRole {
        match self {
            Self::Nvptx => nvptx::index_role(instr),
            Self::Amdgpu if amdgpu::widens_index(instr) => IndexRole::Widens,
            Self::Amdgpu => IndexRole::Other,
        }
    }

    /// Whether the assembly has virtual registers.
    pub(crate) fn declares_registers(self) -> bool {
        self == Self::Nvptx
    }

    /// What the assembly puts before the number of a virtual register.
    pub(crate) fn register_prefix(self, class: RegClass) -> &'static str {
        match self {
            Self::Nvptx => nvptx::register_prefix(class),
            Self::Amdgpu => "%",
        }
    }

    /// Whether LLVM of this major version still declares registers that no operand names.
    pub(crate) fn declares_unused_registers(self, llvm: u32) -> bool {
        match self {
            Self::Nvptx => llvm < nvptx::FIRST_LLVM_TO_SKIP_UNUSED_REGISTERS,
            Self::Amdgpu => false,
        }
    }
}
