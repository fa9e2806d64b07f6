//! PTX as text.

mod compare;
mod local_slab;
mod marks;
mod module_assembly;
pub(crate) mod names;
mod outline;
mod program;
mod shared_arrays;
mod signature;
pub(crate) mod simulator;
mod token;

pub(crate) use compare::{DebugRepair, first_difference};
pub(crate) use marks::{marked, marks};
pub(crate) use module_assembly::ModuleAssembly;
pub(crate) use outline::{
    called_intrinsic, declared_shared_bytes, defined_functions, has_instruction, is_debug_build, kernels,
    restore_image_parameter, target, with_directive, with_version_at_least, without_debug_target,
};
pub(crate) use program::{Instruction, Program, instructions};
pub(crate) use shared_arrays::{SharedArray, element_bytes, shared_arrays};
pub(crate) use signature::Parameter;
pub(crate) use token::{Token, integer, tokens};
