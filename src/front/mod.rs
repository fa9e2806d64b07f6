//! Turns any input into a module or into machine code. It alone knows whether that was IR, MIR or PTX, and it alone runs llc.
//!
//! ```text
//! IR ─ take in ─ declare arrays ─ llc -stop-after ─ parse MIR ─┬─ Reading, to be measured
//!                                                              │
//!                                          PTX ─ parse PTX ────┴─ Module, to be edited ─ commit ─ llc -start-after
//! ```
//!
//! An [`Intake`] leaves a [`Session`], from which the module is read or opened. PTX meets no llc at either end.

mod amdgpu;
mod call_tree;
mod check;
mod decoded;
mod failure;
mod format;
mod host;
mod intake;
mod llc_flags;
mod llvm;
mod machine;
mod mir_listing;
mod mir_module;
mod mir_origins;
mod mir_sizes;
mod mir_slice;
mod module;
mod open;
mod ptx_listing;
mod ptx_module;
mod reading;
mod resume;
mod session;
mod subject;
mod too_new;
mod triton;
mod triton_constants;
mod warp;

pub(crate) use call_tree::CallTree;
pub(crate) use check::{Checked, check};
pub(crate) use decoded::{Decoded, Scanned};
pub(crate) use failure::explaining;
pub(crate) use format::{may_be_ir, meets_llc, not_host_ir};
pub(crate) use host::{host_launches, launches};
pub(crate) use intake::{Intake, Purpose};
pub(crate) use module::{CalleeCopy, Function, Module, SIZE_REGISTERS, SlabPlace, Variant};
pub(crate) use open::{Intent, Opened, open, open_as_assembly, preview};
pub(crate) use ptx_listing::ptx_lines;
pub(crate) use ptx_module::{Moves, PtxModule};
pub(crate) use reading::{AssemblyOnDemand, Reading};
pub(crate) use session::Session;
pub(crate) use subject::{Binaries, BinaryFile, PassedOver, Subject};
pub(crate) use triton::{Metadata, TritonSpecialization};
pub(crate) use warp::warp_name;
