//! Moves an AMD kernel's spills from scratch to a slab in LDS, by editing llc's assembly.
//!
//! The slab has a row for each word that is spilled, and a column for each thread. `ds_write_addtid_b32` and
//! `ds_read_addtid_b32` add the lane's number to `m0` by themselves, so no VGPR is needed for the address, and llc's
//! allocation stays as it is. A prologue points `m0` at the wave's columns.
//!
//! These instructions obey `exec` as those for scratch do. So a spill that llc makes with all lanes on, such as that of
//! a VGPR whose lanes hold spilled SGPRs, moves like any other.

mod checker;
mod edits;
mod figures;
mod frame;
mod kernel;
mod plan;
mod prologue;
mod room;
#[cfg(test)]
mod tests;
mod waits;
mod write;

pub(crate) use checker::check;
pub(crate) use edits::Edits;
pub(crate) use frame::{Frame, frames};
pub(crate) use kernel::{Kernel, Obstacle, works_on};
pub(crate) use plan::{Plan, Slab};
pub(crate) use room::Room;
pub(crate) use write::write;
