//! Applies sizes, passes, overlay and goals to a module. `stages.rs` has them in order.

mod amdgpu;
mod compiled;
mod demotion;
mod draft;
mod overlay;
mod overlayer;
mod stages;

pub(crate) use compiled::Compiled;
pub(crate) use demotion::{Figures, Outcome, Progress, Tried};
pub(crate) use overlay::{OverlaidArray, Overlay, add_occupancy, overlay};
pub(crate) use stages::rewrite;
