//! Makes llc's PTX fit for GPGPU-Sim 4.2.
//!
//! What the simulator misreads is spelled another way, and what has no workaround is refused.

mod adapt;
mod body;
mod emitter;
mod literals;
mod refusals;
mod workarounds;

pub(crate) use adapt::{Launch, adapt};
