//! What regroom knows about a GPU target: register classes, opcodes, limits.

mod class;
pub(crate) mod gpu;
mod launch;
pub(crate) mod nvptx;
pub(crate) mod occupancy;

pub use class::RegClass;
pub use launch::BlockSize;
pub(crate) use launch::LaunchBounds;

use crate::mir::{Instr, Operand, VReg};

/// The instruction set that a function was selected for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// NVIDIA's PTX.
    Nvptx,
}

impl Target {
    /// The class that MIR calls `name`.
    pub(crate) fn class_named(self, name: &str) -> Option<RegClass> {
        match self {
            Self::Nvptx => nvptx::class_named(name),
        }
    }

    /// Whether control never goes on to the next instruction.
    pub(crate) fn is_barrier(self, instr: &Instr) -> bool {
        match self {
            Self::Nvptx => nvptx::is_barrier(instr),
        }
    }

    /// The operand that names what a call instruction calls: a global, a symbol or a register.
    pub(crate) fn callee(self, instr: &Instr) -> Option<Operand<'_>> {
        match self {
            Self::Nvptx => nvptx::callee(instr),
        }
    }

    /// Whether the driver provides this function. Such a function never calls back.
    pub(crate) fn is_system_call(self, name: &str) -> bool {
        match self {
            Self::Nvptx => matches!(name, "vprintf" | "malloc" | "free" | "__assertfail"),
        }
    }

    /// The registers that appear in the assembly printed for `instr`.
    pub(crate) fn printed_registers(self, instr: &Instr, visit: impl FnMut(VReg)) {
        match self {
            Self::Nvptx => nvptx::printed_registers(instr, visit),
        }
    }

    /// Whether LLVM of this major version still declares registers that no operand names.
    pub(crate) fn declares_unused_registers(self, llvm: u32) -> bool {
        match self {
            Self::Nvptx => llvm < nvptx::FIRST_LLVM_TO_SKIP_UNUSED_REGISTERS,
        }
    }
}
