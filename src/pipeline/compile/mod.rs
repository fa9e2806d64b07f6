//! These are the stages of `regroom compile`, from a module that has been taken in to its assembly.

mod amdgpu;
mod compiled;
mod generate;
mod hosting;
mod nvptx;
mod passes;
mod ptx_in;
mod request;
mod road;

pub(crate) use compiled::Compiled;
pub(super) use generate::{check_launchable, generate};
pub(crate) use request::{Emit, Overlaying, Request};
