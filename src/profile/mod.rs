//! Reads what profilers write: which kernels ran, how they were launched, and for how long.
#![allow(dead_code, unused_imports)]

mod file;
mod kernels;
mod kineto;
mod read;
mod sqlite;

pub(crate) use kernels::{Device, Profile, ProfiledKernel, Shape};
pub(crate) use read::read;
