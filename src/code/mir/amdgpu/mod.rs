//! Decodes AMDGPU functions, whose registers it splits into [parts](crate::code::parts).
//!
//! These functions are only analysed, so few opcodes need a meaning.

mod decode;
mod split;

pub(super) use decode::{callee, decode};
