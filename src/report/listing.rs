//! `regroom analyze --annotate`: the code, with the live count beside each instruction.

use super::style::{FAINT, STRONG, WORSE, paint};
use super::{full_name, place, printable};
use crate::pipeline::{Detail, FunctionFigures};
use crate::target::RegClass;

pub(super) fn listing_text(function: &FunctionFigures, Detail { listing, explanation }: &Detail) -> String {
    let apart = if function.highest.count(RegClass::Sgpr) > 0 { "sgpr" } else { "pred" };
    let mut text = paint(STRONG, format!("{}, with the units live at each instruction", full_name(&function.name)));
    text += &format!("\nlive {apart} loop\n");
    let (peak, mut last_place) = (listing.step(explanation.step).units, None);
    let margin = " ".repeat(16);
    for step in &listing.steps {
        if let Some(label) = &step.printed.label {
            text += &format!("{margin}{}:\n", printable(label));
        }
        let frames = step.origin.location.as_ref().map(|location| &location.frames);
        if let Some(frames) = frames.filter(|&frames| last_place.replace(frames) != Some(frames)) {
            text += &format!("{margin}  {}\n", paint(FAINT, format!("// {}", place(frames))));
        }
        for (index, line) in step.printed.text.lines().enumerate() {
            let depth = if step.loop_depth > 0 { step.loop_depth.to_string() } else { String::new() };
            let counts =
                format!("{:4} {:4} {depth:>4} {}", step.units, step.apart, if step.units == peak { '▲' } else { ' ' });
            let counts = if step.units == peak { paint(WORSE, counts) } else { counts };
            text += &format!("{}  {}\n", if index == 0 { &counts } else { &margin }, printable(line));
        }
    }
    text
}
