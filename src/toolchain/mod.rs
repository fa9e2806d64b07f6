//! Finding and running llc and ptxas, and turning their failures into causes.

mod assembled;
mod clang;
mod cubin;
mod find;
pub(crate) mod interrupt;
mod llc;
mod process;
mod ptxas;

pub(crate) use assembled::{Assembled, Linkage, Measured, Resources, performance_code};
pub(crate) use clang::cuda_to_ir;
pub(crate) use llc::{Llc, SELECTION_PASS, Source};
pub(crate) use process::run;
pub(crate) use ptxas::Ptxas;
