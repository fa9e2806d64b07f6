//! This module finds and runs llc, ptxas, the disassemblers, clang, nvcc and Slurm, and turns their failures into errors that name the cause.

mod assembled;
mod cache;
mod child;
mod cuda;
mod exporter;
mod find;
pub(crate) mod interrupt;
mod llc;
mod nvdisasm;
mod objdump;
mod process;
mod ptxas;
mod ptxas_log;
pub(crate) mod slurm;
mod watch;
mod wheels;

pub(crate) use assembled::{Assembled, Linkage, Measured, Pending};
pub(crate) use cache::{Cache, fingerprint, this_build};
pub(crate) use cuda::{cuda_to_ir, cuda_to_ptx};
pub(crate) use exporter::Exporter;
pub(crate) use find::{companion_program, is_run_as_tool};
pub(crate) use llc::{Llc, LlcInput, Output, Rejection, SELECTION_PASS, Screened};
pub(crate) use nvdisasm::Nvdisasm;
pub(crate) use objdump::{INSTALL_OBJDUMP, Objdump};
pub(crate) use process::{cannot_run, run, run_logged};
pub(crate) use ptxas::{Failure, Ptxas, temporary_folder, toolkit_program, tritons_ptxas};
pub(crate) use ptxas_log::{Objection, Resources, is_mishap, performance_code};
pub(crate) use wheels::{INSTALL_TOOLS, Wheel};
