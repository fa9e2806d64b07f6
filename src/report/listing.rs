//! The text of `regroom analyze --annotate`: the code, with the live count beside each instruction.

use super::names::place;
use super::short_names::ShortNames;
use super::style::{FAINT, STRONG, WORSE, paint};
use super::text::printable;
use crate::explain::Step;
use crate::pipeline::{Detail, FunctionFigures};
use crate::target::RegClass;

/// The blank that stands in for the counts on a line that has none.
const MARGIN: &str = "                ";

pub(super) fn listing_text(function: &FunctionFigures, detail: &Detail, names: &ShortNames<'_>) -> String {
    let second_count = if function.highest.count(RegClass::Sgpr) > 0 { "sgpr" } else { "pred" };
    let mut text = paint(STRONG, format!("{}, with the units live at each instruction", names.get(&function.name)));
    text += &format!("\nlive {second_count} loop\n");

    let peak = detail.listing.step(detail.explanation.step).units;
    let mut last_frames = None;
    for step in &detail.listing.steps {
        if let Some(label) = &step.printed.label {
            text += &format!("{MARGIN}{}:\n", printable(label));
        }

        // The source line is named only where it changes.
        if let Some(location) = &step.origin.location
            && last_frames != Some(&location.frames)
        {
            text += &format!("{MARGIN}  {}\n", paint(FAINT, format!("// {}", place(&location.frames))));
            last_frames = Some(&location.frames);
        }

        for (index, line) in step.printed.text.lines().enumerate() {
            let margin = if index == 0 { counts(step, peak) } else { MARGIN.to_owned() };
            text += &format!("{margin}  {}\n", printable(line));
        }
    }
    text
}

/// Returns the figures beside an instruction, which stand out if it is at the peak.
fn counts(step: &Step, peak: u32) -> String {
    let depth = if step.loop_depth > 0 { step.loop_depth.to_string() } else { String::new() };
    let counts = format!("{:4} {:4} {depth:>4}", step.units, step.apart);
    if step.units == peak { paint(WORSE, format!("{counts} ▲")) } else { format!("{counts}  ") }
}
