//! This module reads what AMD's code objects and assembly record of their kernels. It needs no part of LLVM.
//!
//! LLVM's `AMDGPUUsage.rst` describes the formats. Tests hold the figures against llvm-readelf and llc.

mod assembly;
mod code_object;
mod kernel;
mod lines;
mod metadata;

pub(crate) use assembly::read_assembly;
pub(crate) use code_object::{Contents, read_code_object};
pub(crate) use kernel::{Kernel, Program};
pub(crate) use lines::with_source_lines;
