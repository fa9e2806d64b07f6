//! What regroom knows about a GPU target: register classes, limits and occupancy.

pub(crate) mod amdgpu;
mod class;
mod instruction_set;
mod launch;
pub(crate) mod nvptx;
mod processor;

pub use class::RegClass;
pub(crate) use instruction_set::SHARED_ADDRESS_SPACE;
pub use instruction_set::Target;
pub use launch::BlockSize;
pub(crate) use launch::{ForbiddenBlock, LaunchBounds, MOST_THREADS, NewLimits, SMALLEST_KEPT_BLOCK};
pub(crate) use processor::Processor;
