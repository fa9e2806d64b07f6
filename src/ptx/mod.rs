//! PTX as text.

mod compare;
mod local_slab;
mod marks;
pub(crate) mod names;
mod outline;
mod program;
mod signature;
pub(crate) mod simulator;
mod token;

pub(crate) use compare::{DebugRepair, first_difference};
pub(crate) use marks::{marked, marks};
pub(crate) use outline::{
    declared_shared_bytes, defined_functions, has_instruction, is_debug_build, kernels, restore_image_parameter,
    target, with_directive, with_version_at_least,
};
pub(crate) use program::Program;
pub(crate) use signature::Parameter;
pub(crate) use token::{Token, tokens};
