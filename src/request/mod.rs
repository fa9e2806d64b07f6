//! What the user asks for. Flags, `regroom.toml` and the host's launches go in, and each kernel's request comes out.
//!
//! [`Options`] and [`Rewriting`] hold the flags as they were given. A [`Request`] adds what the host module shows, and
//! [`Request::kernel`] alone decides which of them counts for a kernel.

mod budget;
mod input;
mod kernel;
mod launched;
mod options;
mod rewriting;
mod settings;
pub(crate) mod toml_file;

pub(crate) use budget::{Budget, Figure};
pub use input::Input;
pub(crate) use kernel::{KernelRequest, Kernels, Request, StatedBy};
pub(crate) use launched::{Launched, Launches};
pub(crate) use options::Options;
pub(crate) use rewriting::{Emit, Rewriting};
pub(crate) use settings::{Entry, Settings};
