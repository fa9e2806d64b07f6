//! What NVPTX's opcodes mean, with llc 19 to 22.
//!
//! An opcode that is not named here is taken to have side effects and to print all its registers.

mod decode;
mod facts;
mod inline_asm;
mod memory;
mod operands;
mod ops;
mod purity;
mod rounding;
mod work;

pub(super) use decode::decode;
pub(crate) use facts::{facts, respelled};
pub(super) use ops::{COMPARE_NOT_EQUAL, VOLATILE_SHARED, callee};
pub(crate) use ops::{image_parameters, sets_up_frame};
