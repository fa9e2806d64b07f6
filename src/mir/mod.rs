//! LLVM's machine IR as typed values.
//!
//! Every value keeps the text that it was parsed from, so printing gives the same bytes, and opcodes and fields that
//! this module has never seen pass through.

pub(crate) mod dump;
mod edit_instr;
mod function;
mod ids;
mod instr;
mod lines;
mod module;
mod operand;
mod parse_error;
mod parse_function;
mod parse_instr;
pub(crate) mod quoting;
pub(crate) mod unnamed;
mod workarounds;

pub use function::{Block, Function};
pub use ids::{BlockId, InstrId, VReg};
pub use instr::Instr;
pub use module::Module;
pub use operand::{Operand, OperandKind};
pub use parse_error::ParseError;
