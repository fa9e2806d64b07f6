//! The side table: sizes of shared memory that are decided after instruction selection.

mod layout;
mod request;
mod table;
mod verify;

pub(crate) use layout::{Layout, Placed, SLAB_ALIGNMENT, slab_granule};
pub(crate) use request::{Size, SizeRequest, parse_bytes};
pub(crate) use table::{Array, Host, KernelLimits, State};
pub use table::{GlobalBuffer, SharedId, SharedTable};
pub(crate) use verify::{Access, check_within, verify};
