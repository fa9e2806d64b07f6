//! Reads what profilers write: which kernels ran, how they were launched, and for how long.
//!
//! `read` tells a file's kind, and each kind has a reader that streams its launches into the tally in `kernels`. The
//! readers of CSV share `table` and `quantity`.

mod file;
mod kernels;
mod kineto;
mod ncu;
mod nsys;
mod quantity;
mod read;
mod rocprof;
mod simulator;
mod sqlite;
mod table;

pub(crate) use file::Opened;
pub(crate) use kernels::{Device, Profile, ProfiledKernel, Shape};
pub(crate) use read::{KINDS, has_profilers_lines, read, read_if_profile};
