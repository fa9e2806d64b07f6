//! Gives a demoted kernel a second body, for the blocks that have more threads than its slab has columns.
//!
//! ```text
//!     @larger bra.uni second;       // All threads of a block go the same way.
//!     ... the demoted body ...
//!     ret;
//! second:
//!     { pmevent.mask 0;  ... the same body, with its slots in local memory ... }
//! ```
//!
//! The second body keeps the plan of the first, and its accesses stay volatile. With any other form ptxas has to spill,
//! and then it spills in the first body too. They are generic accesses, because volatile local ones need PTX 9.1.

mod check;
mod scopes;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::scopes::has_variable_in_scope;
pub(crate) use self::write::SECOND_BODY_MARK;
use self::write::{TwoBodies, write};
use crate::Error;
use crate::ptx::Function;

/// Adds a copy of `model` as a second body to a kernel whose slab is for so many `threads`, and proves it.
///
/// The model of a demoted kernel is that kernel. The model of one whose arrays have moved is the untouched kernel.
pub(crate) fn with_second_body(first: &Function, model: &Function, threads: u32) -> Result<TwoBodies, Error> {
    let written = write(first, model, threads);
    check::check(first, model, &written.kernel, threads).map_err(|fault| {
        Error::refused(format!(
            "a second body failed its check, so nothing was emitted; this is a bug in regroom: {fault}"
        ))
    })?;
    Ok(written)
}
