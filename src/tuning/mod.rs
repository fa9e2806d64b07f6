//! Tunes kernels on the user's own program: it has the project build candidates, and times them under a profiler.
//!
//! | File | Its job |
//! |---|---|
//! | [`stages`] | The stages, in order |
//! | [`project`] | Running the user's two commands |
//! | [`trial`] | The folder through which the drop-ins inside the build are told what to try, and say what they did |
//! | [`entrants`] | Which kernels are tuned, and with which candidates |
//! | [`contest`] | Which candidates run together, and which of them win |
//! | [`journal`] | What has been measured, so that an interrupted run can go on |

mod contest;
mod entrants;
mod journal;
mod project;
mod stages;
mod trial;

pub(crate) use contest::Gain;
pub(crate) use entrants::{Build, Entrant};
pub(crate) use project::{Profiler, Project};
pub(crate) use stages::{Tuned, Tuner, Undo};
pub(crate) use trial::{ModuleNote, Trial};
