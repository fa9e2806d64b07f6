//! LLVM IR: all use of LLVM's own library, and the one edit that is made after codegen.

mod clone;
mod embedded;
mod load;
mod prepare;
mod read_symbols;

pub(crate) use clone::clone_function;
pub(crate) use embedded::{commit, embedded_symbols};
pub(crate) use load::{Hints, hints, library_version};
pub(crate) use prepare::{Additions, Prepared, prepare};
