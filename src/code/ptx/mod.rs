//! Decodes PTX into the model, and writes edits back into its text.
//!
//! `body` walks a function's statements and has each instruction decoded, `blocks` finds the control flow, and `decode`
//! puts the two together. Nested scopes are flattened: each declaration gets registers of its own.

mod blocks;
mod body;
mod calls;
mod decode;
mod emit;
mod for_passes;
mod instruction;
mod listing;
mod memory;
mod names;
mod opcodes;
mod operands;
mod purity;
mod sameness;
mod second_body;
mod sharing;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use decode::{Decoder, Remarks, decode_module};
pub(crate) use for_passes::{Emitter, Registers};
pub(crate) use listing::listed;
pub(crate) use second_body::{SECOND_BODY_MARK, has_variable_in_scope, with_second_body};
pub(crate) use sharing::{barrier_between_warps, loads_result_of, spelling, with_homes};
