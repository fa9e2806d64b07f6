//! All use of LLVM's library.
//!
//! The functions that are exported here take a module as bytes, read it in a context of their own, and return plain
//! values. So nothing of LLVM's reaches another folder, except through the public [`find`].
//!
//! Each of those functions has a namesake in `../without_llvm.rs`, for builds without the library.

mod accesses;
mod check;
mod context;
mod embedded;
mod extract;
mod hints;
mod kernels;
mod launches;
mod lds_offsets;
mod lds_slabs;
mod limits;
mod link;
mod load;
mod lowered;
mod mend;
mod prepare;
mod probes;
mod read_symbols;
mod rename;
mod resize;
mod shared_arrays;
mod sketch;
mod specialize;
mod users;
mod value;

pub(crate) use accesses::accesses;
pub(crate) use check::inspect;
pub(crate) use embedded::embedded_symbols;
pub(crate) use extract::extract_functions;
pub(crate) use hints::hints_of_bitcode;
pub(crate) use launches::launch_sites;
pub use launches::{Launch, Traced, find};
pub(crate) use lds_slabs::declare_lds_slabs;
pub(crate) use limits::with_limits;
pub(crate) use load::library_version;
pub(crate) use lowered::lowered;
pub(crate) use mend::mend;
pub(crate) use prepare::prepare;
pub(crate) use probes::probes;
pub(crate) use resize::commit_before_codegen;
pub(crate) use sketch::sketch;
pub(crate) use users::shared_bytes_by_kernel;
