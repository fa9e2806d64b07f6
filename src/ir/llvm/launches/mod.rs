//! Finds the kernel launches of a host module by symbolic execution.
//!
//! A launch reaches the runtime through stack slots, packed integers and stubs, in a form that depends on the platform
//! and on the optimiser. Instead of matching those forms, the host's code is executed on symbolic values until it
//! calls the runtime, and the arguments of that call are then read off. From the bottom up:
//!
//! - `term`, `slicing` and `arithmetic` are the symbolic values and their simplification.
//! - `memory`, `frame` and `path` are the state of an execution.
//! - `runtime`, `registry` and `signature` know the conventions of CUDA and HIP.
//! - `interpreter` executes instructions.
//! - `dataflow` and `search` choose the paths to execute in one function, and `find` chooses the functions.
//! - `render` and `describe` turn terms into the results that `launch` defines.

mod arithmetic;
mod dataflow;
mod describe;
mod find;
mod frame;
mod interpreter;
mod launch;
mod memory;
mod path;
mod registry;
mod render;
mod runtime;
mod search;
mod signature;
mod slicing;
mod term;

pub use find::find;
pub(crate) use find::launch_sites;
pub use launch::{Launch, Traced};
