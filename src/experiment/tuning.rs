//! This module picks each kernel's build from the measured candidates.

use super::plan::{Run, Variant};
use super::results::{Results, Row, Status};

/// A smaller gain would not outlast a change of the inputs, even where the times have no spread at all.
const LEAST_GAIN: f64 = 0.01;

/// What the measurements say of one kernel.
pub(crate) struct Choice<'a> {
    pub untouched: &'a Run,
    /// The fastest candidate that beats the untouched kernel by more than the noise, with its speed-up.
    pub winner: Option<(&'a Run, f64)>,
}

/// Returns a choice for each kernel that ran untouched. Only a candidate whose outputs are right has a speed-up.
pub(crate) fn choose(results: &Results) -> Vec<Choice<'_>> {
    let is_reference = |row: &&Row| row.run.variant == Variant::Untouched && row.status == Status::Ok;
    let mut choices = Vec::new();
    for reference in results.rows.iter().filter(is_reference).filter(|row| row.time().is_some()) {
        let mut winner: Option<(&Run, f64)> = None;
        for row in results.rows.iter().filter(|row| reference.run.is_reference_for(&row.run)) {
            let noise = spread(reference) + spread(row);
            if let Some(speedup) = row.speedup
                && speedup > 1.0 + noise.max(LEAST_GAIN)
                && winner.is_none_or(|(_, best)| speedup > best)
            {
                winner = Some((&row.run, speedup));
            }
        }
        choices.push(Choice { untouched: &reference.run, winner });
    }
    choices
}

/// Returns the interquartile range of the times as a share of their median. The simulator's is 0.
fn spread(row: &Row) -> f64 {
    row.metrics.get("interquartile_us").zip(row.time()).map_or(0.0, |(range, time)| range / time)
}
