//! Gives each job a context of its own, and a stack that LLVM cannot overflow.

use inkwell::context::Context;

/// LLVM recurses over nested types and constants. llc has read the module with a sixteenth of this, but the caller's
/// thread may have far less. Only the pages that are touched cost any memory.
const STACK_BYTES: usize = 128 << 20;

pub(super) fn with_context<T>(job: impl FnOnce(&Context) -> T) -> T {
    stacker::grow(STACK_BYTES, || job(&Context::create()))
}
