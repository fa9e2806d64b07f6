//! What `--specialize` saved.

use super::{Analyzed, FunctionFigures, Wanted, analyze_as};
use crate::Error;
use crate::pipeline::intake::Taken;
use crate::pipeline::session::Session;
use crate::target::BlockSize;

#[derive(Clone, Debug)]
pub(crate) struct Saving {
    pub kernel: String,
    /// `None` if only a bound on it is known.
    pub block: Option<BlockSize>,
    /// Each before and after.
    pub peak: [u32; 2],
    pub virtual_registers: [u32; 2],
    pub physical_registers: Option<[u32; 2]>,
}

/// `after` is the analysis of the specialised module, if that is at hand.
pub(in crate::pipeline) fn savings(taken: &Taken, after: Option<&Analyzed>) -> Result<Vec<Saving>, Error> {
    let Some((unspecialized, kernels)) = &taken.specialized else { return Ok(Vec::new()) };
    let analyze = |input| analyze_as(&Session::new(input, &taken.options)?, Wanted::default(), None);
    let (before, fresh) = (analyze(unspecialized)?, after.is_none().then(|| analyze(&taken.input)).transpose()?);
    let saving = |(name, block): &(String, Option<BlockSize>)| {
        let find = |analyzed: &'_ Analyzed| {
            analyzed.functions.iter().position(|function| crate::symbols::is_symbol(&function.name, name))
        };
        let after = after.or(fresh.as_ref())?;
        let sides: [&FunctionFigures; 2] = [&before.functions[find(&before)?], &after.functions[find(after)?]];
        Some(Saving {
            kernel: sides[1].name.clone(),
            block: *block,
            peak: sides.map(|side| side.depth.units),
            virtual_registers: sides.map(|side| side.counts.emitted.values().sum()),
            physical_registers: sides[0].physical_registers().zip(sides[1].physical_registers()).map(Into::into),
        })
    };
    Ok(kernels.iter().filter_map(saving).collect())
}
