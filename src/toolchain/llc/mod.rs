//! This module runs llc: to compile a module, or only to learn whether LLVM can read it.

mod driver;
mod failure;
mod screen;
mod source;

pub(crate) use driver::{Llc, Output, SELECTION_PASS};
pub(crate) use screen::Verdict;
pub(crate) use source::Source;
