//! A small interpreter for PTX, with which the tests run what regroom emits. It shares no code with `src`.
//!
//! It is stricter than a GPU, so that a wrong kernel fails every time and not only when it is unlucky:
//!
//! - Registers, and shared and local memory, start as poison. Computing with poison gives poison. Storing it to global
//!   memory, branching on it, or using it as an address is an error.
//! - Every access must be aligned, and lie inside one variable or buffer.
//! - A block's threads take turns of a few instructions. Two threads must not access the same byte of shared memory
//!   without a barrier in between, unless both read or both are atomic. A barrier with a count of threads orders nothing.
//! - The bytes of an asynchronous copy must not be touched until its thread has waited for it.
//! - A launch must obey `.maxntid` and `.reqntid`.
//! - Running an instruction that it does not know, or one with a modifier that it does not know, is an error.
//!
//! It never fuses a product with a sum, so it says nothing about how ptxas rounds.

mod float;
mod grid;
mod integer;
mod memory;
mod opcodes;
mod parse;
mod program;
mod races;
mod tests;
mod thread;
mod tokens;
mod value;

pub use grid::{Argument, Launch, Outcome};

/// Runs one kernel of `ptx`. An error names the line and the thread.
pub fn run(ptx: &str, launch: &Launch) -> anyhow::Result<Outcome> {
    Program::parse(ptx)?.run(launch, 0)
}

pub struct Program(program::Module);

impl Program {
    pub fn parse(ptx: &str) -> anyhow::Result<Self> {
        parse::module(ptx).map(Self)
    }

    /// Under schedule 0 all warps keep pace. Under any other, some run far ahead, in an order that the number decides.
    pub fn run(&self, launch: &Launch, schedule: u64) -> anyhow::Result<Outcome> {
        grid::run(&self.0, launch, schedule)
    }
}
