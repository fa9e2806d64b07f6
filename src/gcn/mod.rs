//! AMD's machine code, as the text that llc prints: its functions, their control flow, and their accesses to scratch.

mod assembly;
mod flow;
mod instruction;
mod scratch;

pub(crate) use assembly::{Assembly, Function};
pub(crate) use flow::Flow;
pub(crate) use instruction::{Counter, Instruction, VectorRegisters, number};
pub(crate) use scratch::{Address, ScratchAccess, buffer_of_spills, marked_as_spills, scratch_accesses};
