//! This stage measures what `--specialize` saved.

use super::analyzed::{Analyzed, Saving};
use super::figures::FunctionFigures;
use super::module::module;
use super::wanted::Wanted;
use crate::Error;
use crate::front::Intake;
use crate::symbols::is_symbol;
use crate::target::BlockSize;

/// `after` is the analysis of the specialised module, if that is at hand.
pub(crate) fn savings(intake: &Intake, after: Option<&Analyzed>) -> Result<Vec<Saving>, Error> {
    let Some(specialization) = &intake.specialization else { return Ok(Vec::new()) };
    let wanted = Wanted { skips_lifetimes: true, ..Wanted::default() };
    let before = module(&specialization.before, wanted)?;
    let after = match after {
        Some(after) => after,
        None => &module(&intake.session, wanted)?,
    };

    let mut savings = Vec::new();
    for (kernel, block) in &specialization.kernels {
        if let Some(before) = find(&before, kernel)
            && let Some(after) = find(after, kernel)
        {
            savings.extend(saving(before, after, *block));
        }
    }
    Ok(savings)
}

fn find<'a>(analyzed: &'a Analyzed, name: &str) -> Option<&'a FunctionFigures> {
    analyzed.functions.iter().find(|function| is_symbol(&function.name, name))
}

fn saving(before: &FunctionFigures, after: &FunctionFigures, block: Option<BlockSize>) -> Option<Saving> {
    let sides = [before.virtual_figures.as_ref()?, after.virtual_figures.as_ref()?];
    Some(Saving {
        kernel: after.name.clone(),
        block,
        peak: sides.map(|side| side.depth.units),
        virtual_registers: sides.map(|side| side.counts.emitted.values().sum()),
        physical_registers: before.physical_registers().zip(after.physical_registers()).map(Into::into),
    })
}
