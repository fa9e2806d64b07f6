//! This stage measures what `--specialize` saved.

use super::figures::{Analyzed, FunctionFigures, Saving};
use super::stages;
use super::wanted::Wanted;
use crate::Error;
use crate::pipeline::intake::Intake;
use crate::symbols::is_symbol;
use crate::target::BlockSize;

/// `after` is the analysis of the specialised module, if that is at hand.
pub(in crate::pipeline) fn savings(intake: &Intake<'_>, after: Option<&Analyzed>) -> Result<Vec<Saving>, Error> {
    let Some(specialization) = &intake.specialization else { return Ok(Vec::new()) };
    let before = stages::module(&specialization.before, Wanted::default(), None)?;
    let after = match after {
        Some(after) => after,
        None => &stages::module(&intake.session, Wanted::default(), None)?,
    };

    let mut savings = Vec::new();
    for (kernel, block) in &specialization.kernels {
        if let Some(before) = find(&before, kernel)
            && let Some(after) = find(after, kernel)
        {
            savings.push(saving(before, after, *block));
        }
    }
    Ok(savings)
}

fn find<'a>(analyzed: &'a Analyzed, name: &str) -> Option<&'a FunctionFigures> {
    analyzed.functions.iter().find(|function| is_symbol(&function.name, name))
}

fn saving(before: &FunctionFigures, after: &FunctionFigures, block: Option<BlockSize>) -> Saving {
    Saving {
        kernel: after.name.clone(),
        block,
        peak: [before.depth.units, after.depth.units],
        virtual_registers: [before, after].map(|side| side.counts.emitted.values().sum()),
        physical_registers: before.physical_registers().zip(after.physical_registers()).map(Into::into),
    }
}
