//! Why a function needs its registers: which values are live where, and which source lines they come from.

mod advice;
mod compare;
mod listing;
mod peak;

pub(crate) use advice::Advice;
pub(crate) use compare::{LineChange, line_changes};
pub(crate) use listing::{Listing, Origin, Printed, Step, Value};
pub(crate) use peak::{Explanation, Group, Held, InLoop};
