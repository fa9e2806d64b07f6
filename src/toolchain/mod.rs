//! Finding and running llc and ptxas, and turning their failures into causes.

mod cubin;
mod find;
mod llc;
mod process;
mod ptxas;

pub(crate) use cubin::Traffic;
pub(crate) use llc::{Llc, Source};
pub(crate) use ptxas::{Ptxas, Resources};
