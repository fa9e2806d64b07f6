//! Finding and running llc and ptxas, and turning their failures into causes.

mod cubin;
mod find;
mod llc;
mod process;
mod ptxas;

pub(crate) use llc::{Llc, Source};
pub(crate) use ptxas::{Assembled, Ptxas};
