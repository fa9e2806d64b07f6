//! PTX as text.

mod compare;
mod outline;
mod token;

pub(crate) use compare::{DebugRepair, first_difference};
pub(crate) use outline::{
    declared_shared_bytes, defined_functions, has_directive, has_instruction, restore_image_parameter, target,
    with_version_at_least,
};
pub(crate) use token::{Token, tokens};
