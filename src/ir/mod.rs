//! Everything that reads or changes LLVM IR.
//!
//! Only `llvm` uses LLVM's library. `text` works on IR as LLVM prints it, and `unread` and `plain` hold the values
//! that other folders give and receive, so none of those needs the library.
//!
//! A build without the Cargo feature `llvm` has `without_llvm.rs` in place of `llvm`, so no other folder needs a `cfg`.

#[cfg(feature = "llvm")]
pub mod launches;
#[cfg_attr(not(feature = "llvm"), path = "without_llvm.rs")]
mod llvm;
mod plain;
mod read_hints;
mod text;
mod unread;

pub(crate) use llvm::{
    accesses, commit_before_codegen, declare_lds_slabs, embedded_symbols, extract_functions, inspect, launch_sites,
    library_version, lowered, mend, prepare, probes, shared_bytes_by_kernel, sketch, with_limits,
};
pub(crate) use plain::{
    Accesses, Additions, Choice, Described, Extracted, Hints, Inspected, LaunchSite, LdsSlab, Lowered, Mended, Mends,
    Prepared, Probe, Renamed, Renaming, Sketch, Specialized, Users,
};
pub(crate) use text::{
    Cloner, DebugInfo, Frame, Location, Slicer, commit, is_suspect, locate, unlinked_library, with_sizes,
    without_debug_sections,
};
pub(crate) use unread::{Unread, is_bitcode, rejection};
