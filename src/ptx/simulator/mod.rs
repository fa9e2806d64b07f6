//! Makes the PTX of llc, nvcc and Triton fit for GPGPU-Sim 4.2.
//!
//! What the simulator misreads is spelled another way, and what has no workaround is refused.

mod adapt;
mod bits;
mod body;
mod carries;
mod emitter;
mod literals;
mod names;
mod refusals;
mod scopes;
mod shuffles;
mod spills;
mod workarounds;

pub(crate) use adapt::{Launches, adapt};
pub(crate) use names::symbol;
pub(crate) use spills::{Access, AccessKind};
