//! Control flow, liveness and register pressure of one machine function.

mod calls;
mod claims;
mod counts;
mod depth;
mod equivalence;
mod function;
mod guarded;
mod liveness;
mod loops;
mod of_mir;
mod pressure;
mod ranges;
mod shared_use;

pub(crate) use calls::{CallGraph, Scanner};
pub(crate) use counts::{Counts, assembly_names};
pub(crate) use depth::{CallSites, Depth, depths};
pub(crate) use equivalence::Equivalence;
pub use function::Analysis;
pub(crate) use guarded::{Condition, Effect, GuardedBlock, RegisterSet, guarded_liveness};
pub(crate) use liveness::{LiveSet, Liveness};
pub(crate) use loops::{Loops, TRIPS};
pub use pressure::Pressure;
pub(crate) use ranges::live_ranges;
