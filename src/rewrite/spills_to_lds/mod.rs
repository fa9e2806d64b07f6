//! Brings the kernels of an AMDGPU module to the goal `no-spills`.
//!
//! llc's first run shows what spills, and so how large each slab should be. The second has the slabs, and the inputs
//! that their prologues need. That may change the spills a little, so llc runs again until the sizes have settled. A
//! kernel that meets an obstacle on the way is taken out, and the module is then compiled without its slab.

mod build;
mod job;
mod runs;

pub(crate) use job::SpillsInLds;
pub(super) use job::Wish;
pub(super) use runs::move_spills;
