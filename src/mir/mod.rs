//! LLVM's machine IR as typed values.
//!
//! Every value keeps the text that it was parsed from, so printing gives the same bytes, and opcodes and fields that
//! this module has never seen pass through.

pub(crate) mod dump;
mod function;
mod instr;
mod module;
mod parse_error;
mod parse_function;
mod parse_instr;
pub(crate) mod quoting;
pub(crate) mod unnamed;

pub use function::{Block, BlockId, Function, InstrId, VReg};
pub use instr::{Instr, Operand, OperandKind};
pub use module::Module;
pub use parse_error::ParseError;

/// A slice of the source that is cheap to clone.
type Text = arcstr::Substr;
