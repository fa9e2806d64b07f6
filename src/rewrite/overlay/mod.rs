//! This stage overlays the shared arrays of a module of PTX, and says what came of it.

mod figures;
mod occupancy;
mod reporter;
mod rewrite;
mod settle;

pub(crate) use figures::{OverlaidArray, Overlay};
pub(crate) use occupancy::add_occupancy;
pub(crate) use rewrite::{Overlaid, overlay};
