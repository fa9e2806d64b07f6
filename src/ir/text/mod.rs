//! Reads and edits IR as text, without LLVM's library.
//!
//! Most of this serves the module that is embedded in MIR. Machine instructions refer to that module by number
//! (`%ir.15`, `!8`), and printing it again could renumber it. So it is edited in place, a line at a time, relying on
//! the layout in which llc prints it.

mod clone;
mod commit;
mod debug_info;
pub(super) mod debug_names;
mod findings;
pub(super) mod hints;
mod limits;
mod lines;
pub(super) mod outline;
mod slice;

pub(crate) use clone::Cloner;
pub(crate) use commit::{commit, with_sizes};
pub(crate) use debug_info::{DebugInfo, Frame, Location, without_debug_sections};
pub(crate) use findings::{is_suspect, locate, unlinked_library};
pub(super) use hints::hints_of_text;
pub(crate) use slice::Slicer;
