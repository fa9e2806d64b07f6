//! The JSON of a kernel's verdict.

use serde::Serialize;

use super::machine::OwnPlaceRow;
use super::pool::{Pool, Pooled};
use crate::inspect::{Analyzed, FunctionFigures, Severity};
use crate::report::figures::next_step_cell;
use crate::report::verdict;

#[derive(Serialize)]
pub(super) struct VerdictData {
    /// What the table says beside the name of a kernel that cannot run.
    mark: Option<String>,
    points: Vec<PointRow>,
}

/// A point's severity, its sentence, its place and its cures.
#[derive(Serialize)]
struct PointRow(&'static str, Pooled, Pooled, Pooled);

pub(super) fn verdict_data(analyzed: &Analyzed, function: &FunctionFigures, pool: &mut Pool) -> VerdictData {
    let mut points = Vec::new();
    for point in verdict::of(analyzed, function) {
        let severity = match point.severity {
            Severity::Fault => "fault",
            Severity::Problem => "problem",
            Severity::Note => "remark",
        };
        let place = OwnPlaceRow::of(point.frames, &analyzed.sources);
        points.push(PointRow(severity, pool.add(&point.sentence()), pool.add(&place), pool.add(&point.cures)));
    }
    VerdictData { mark: (!function.faults().is_empty()).then(|| next_step_cell(function)), points }
}
