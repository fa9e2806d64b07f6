//! Applies sizes, passes, overlay and goals to a module. `stages.rs` has them in order.

mod amdgpu;
mod compiled;
mod demotion;
mod draft;
mod overlay;
mod overlayer;
mod record;
mod spills_to_lds;
mod stages;

pub(crate) use compiled::Compiled;
pub(crate) use demotion::{Figures, Outcome, PRAGMA, PRAGMA_VERSION, Progress, SecondBody, Tried};
pub(crate) use overlay::{OverlaidArray, Overlay, add_occupancy, overlay};
pub(crate) use record::{Asked, Change, KernelRecord, OpenGoal, Record, Usage};
pub(crate) use spills_to_lds::SpillsInLds;
pub(crate) use stages::rewrite;
