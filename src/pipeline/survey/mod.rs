//! A survey analyses all that the user names, be it modules, binaries or folders, and makes one result of it.

mod embedded;
mod shipped;
mod stages;
mod subject;
mod trials;
mod triton;

pub(crate) use stages::survey;
pub(crate) use subject::Subject;
