//! Exact register counts, late-sized shared memory and register demotion for GPU kernels, from PTX or LLVM IR.
//!
//! [`Compiler`] does what the command does, and gives its [`figures`] as values. [`mir`] and [`analysis`] read what
//! llc produces, and [`pass`] changes that or PTX.
//!
//! ```
//! use regroom::{Compiler, Input, Target, analysis::Analysis};
//!
//! let input = Input::read("examples/saxpy.ll")?;
//! let module = Compiler::new().mcpu("sm_80")?.machine_ir(&input)?;
//! let analysis = Analysis::new(&module.functions()[0], Target::Nvptx)?;
//! let peak = analysis.peak().expect("saxpy has instructions");
//! assert!(analysis.pressure(peak).units() < 16);
//! # Ok::<(), regroom::Error>(())
//! ```
//!
//! The Cargo feature `llvm`, which is on by default, links LLVM's library. Without it there is no `launches` and no
//! `inkwell`, and [`Compiler`] fails on IR with an error that names the feature. All else does without it.

// Much of the crate is reached only through the library. The default build still reports what is really unused.
#![cfg_attr(not(feature = "llvm"), allow(dead_code))]

pub mod analysis;
mod arrays;
mod binary;
#[doc(hidden)]
pub mod cli;
mod code;
mod compiler;
mod complaint;
mod demangle;
mod demote;
mod diagnostic;
mod error;
mod experiment;
mod explain;
pub mod figures;
mod finding;
mod front;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod gcn;
mod hsaco;
mod inspect;
mod ir;
mod judge;
mod lds;
pub mod mir;
mod overlay;
pub mod pass;
mod pipeline;
mod profile;
mod ptx;
mod report;
mod request;
mod rewrite;
mod sass;
mod search;
mod shared;
mod symbols;
mod target;
mod text;
mod toolchain;
mod tuning;

pub use compiler::{Compiler, Goal, Output};
pub use error::{Error, ErrorKind};
/// The version of inkwell whose types [`launches`] takes and gives.
#[cfg(feature = "llvm")]
pub use inkwell;
#[cfg(feature = "llvm")]
pub use ir::launches;
pub use request::Input;
pub use target::{BlockSize, RegClass, Target};
