//! This module runs llc: to compile a module, or only to learn whether LLVM can read it.

mod assembler;
mod driver;
mod failure;
mod input;
mod screen;

pub(crate) use assembler::Rejection;
pub(crate) use driver::{Llc, Output, SELECTION_PASS};
pub(crate) use input::LlcInput;
pub(crate) use screen::Screened;
