//! Everything that reads or changes LLVM IR.
//!
//! Only `llvm` uses LLVM's library. `text` works on IR as LLVM prints it, and `unread` and `plain` hold the values
//! that other folders give and receive, so none of those needs the library.

pub mod launches;
mod llvm;
mod plain;
mod read_hints;
mod text;
mod unread;

pub(crate) use llvm::{
    accesses, commit_before_codegen, embedded_symbols, extract_functions, inspect, library_version, lowered, mend,
    prepare, shared_bytes_by_kernel,
};
pub(crate) use plain::{
    Accesses, Additions, Choice, Extracted, Hints, Inspected, Lowered, Mended, Mends, Prepared, Renamed, Renaming,
    Specialized, Users,
};
pub(crate) use text::{
    DebugInfo, Frame, Location, clone_function, commit, is_suspect, locate, unlinked_library, with_sizes,
    without_debug_sections,
};
pub(crate) use unread::{Unread, is_bitcode, rejection};
