//! LLVM IR: all use of LLVM's own library, and the edits to the module that is embedded in MIR.

mod amdgpu;
mod check;
mod clone;
mod debug_info;
mod debug_names;
mod embedded;
mod guard;
mod hints;
pub mod launches;
mod link;
mod load;
mod lowered;
mod mend;
mod prepare;
mod read_symbols;
mod rename;
mod resize;
mod specialize;
mod value;
mod witness;

pub(crate) use check::{Inspected, inspect, is_suspect, locate, unlinked_library};
pub(crate) use clone::clone_function;
pub(crate) use debug_info::{DebugInfo, Frame, Location};
pub(crate) use embedded::{commit, embedded_symbols};
pub(crate) use hints::Hints;
pub(crate) use load::{Unread, is_bitcode, library_version, warm_up};
pub(crate) use lowered::{Lowered, lowered};
pub(crate) use mend::{Mends, mend};
pub(crate) use prepare::{Additions, prepare};
pub(crate) use rename::{Renamed, Renaming};
pub(crate) use resize::{commit_before_codegen, shared_bytes_by_kernel};
pub(crate) use specialize::{Choice, Specialized};
pub(crate) use witness::witness;
