//! Decodes llc's machine IR into the model, and writes edits back into it.
//!
//! This is the only place that knows what LLVM's opcodes mean.

mod amdgpu;
mod decode;
mod emit;
mod generic;
mod nvptx;
mod write;

pub(crate) use decode::{callee, decode, decode_module, printed};
pub(crate) use emit::{Emitter, Registers};
pub(crate) use generic::{classes, is_comparison, needs_lowering};
pub(crate) use nvptx::{facts, image_parameters, respelled, sets_up_frame};
