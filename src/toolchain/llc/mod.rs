//! This module runs llc: to compile a module, or only to learn whether LLVM can read it.

mod driver;
mod failure;
mod input;
mod screen;

pub(crate) use driver::{Llc, Output, SELECTION_PASS};
pub(crate) use input::LlcInput;
pub(crate) use screen::Screened;
