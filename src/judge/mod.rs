//! Judges figures: against budgets, against a saved baseline, and against another build.

mod baseline;
mod breaches;
mod diff;
mod pairing;

pub(crate) use baseline::{Baseline, Comparison, Regression};
pub(crate) use breaches::{Breach, breaches};
pub(crate) use diff::{Builds, Pair};
