//! AMD's machine code, as the text that llc or llvm-objdump prints: its functions, their control flow, and their accesses to scratch.

mod assembly;
mod disassembly;
mod flow;
mod instruction;
mod scratch;
mod sites;
mod source_lines;

pub(crate) use assembly::{Assembly, Function};
pub(crate) use disassembly::parse_disassembly;
pub(crate) use flow::Flow;
pub(crate) use instruction::{Counter, Instruction, VectorRegisters, number};
pub(crate) use scratch::{Address, ScratchAccess, buffer_of_spills, marked_as_spills, scratch_accesses};
pub(crate) use sites::{Site, Sites, scratch_sites};
pub(crate) use source_lines::SourceLines;
