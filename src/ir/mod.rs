//! LLVM IR: all use of LLVM's own library, and the one edit that is made after codegen.

mod clone;
mod debug_info;
mod embedded;
mod load;
mod number_lines;
mod prepare;
mod read_symbols;

pub(crate) use clone::clone_function;
pub(crate) use debug_info::{DebugInfo, Frame, Location};
pub(crate) use embedded::{commit, embedded_symbols};
pub(crate) use load::{Hints, hints, library_version};
pub(crate) use number_lines::number_lines;
pub(crate) use prepare::{Additions, Prepared, prepare};
