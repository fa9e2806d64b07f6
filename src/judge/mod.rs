//! Judges figures: against budgets, against the settings' goals, against a saved baseline, and against another build.

mod applied;
mod baseline;
mod breaches;
mod diff;
mod forbidden;
mod pairing;

pub(crate) use applied::{Cause, Unapplied, unapplied};
pub(crate) use baseline::{Baseline, Comparison, Regression};
pub(crate) use breaches::{Breach, breaches};
pub(crate) use diff::{Builds, Pair};
pub(crate) use forbidden::{ForbiddenLaunch, Promise, forbidden_launches};
