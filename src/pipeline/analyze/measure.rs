//! This stage counts each function's registers, and finds its pressure with and without its callees.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::figures::FunctionFigures;
use crate::Error;
use crate::analysis::{Analysis, CallGraph, CallSites, Counts, depths};
use crate::pipeline::decoded::Decoded;
use crate::symbols::ModuleInfo;
use crate::target::Target;

/// Returns the figures of the functions whose indices are in `selection`.
pub(super) fn measure(
    info: &ModuleInfo,
    target: Target,
    decoded: &Decoded,
    selection: &[usize],
    llvm: u32,
) -> Result<Vec<FunctionFigures>, Error> {
    let index_by_name: FxHashMap<&str, usize> = decoded.names().zip(0..).collect();
    let measure_one = |&index: &usize| {
        let analysis = Analysis::of(Arc::clone(&decoded.functions[index]))?;
        let call_sites = CallSites::new(&analysis, |name| index_by_name.get(name).copied());
        Ok((own_figures(info, target, index, &analysis, llvm), call_sites))
    };

    // A function's depth needs the pressure of its callees, whether those are selected or not.
    let needed = Vec::from_iter(decoded.calls.called_from(selection.iter().copied()));
    let results: Vec<Result<_, Error>> = needed.par_iter().map(measure_one).collect();
    Ok(with_callees(results.into_iter().collect::<Result<_, _>>()?, &decoded.calls, selection))
}

/// Returns the selected ones among the `measured` functions, with their callees' pressure added.
pub(super) fn with_callees(
    measured: Vec<(FunctionFigures, CallSites)>,
    calls: &CallGraph,
    selection: &[usize],
) -> Vec<FunctionFigures> {
    let mut figures = Vec::new();
    let mut call_sites: Vec<Option<CallSites>> = vec![None; calls.nodes.len()];
    for (function, sites) in measured {
        call_sites[function.index] = Some(sites);
        if selection.binary_search(&function.index).is_ok() {
            figures.push(function);
        }
    }

    let depths = depths(&call_sites);
    for function in &mut figures {
        function.depth = depths[function.index];
        function.deepest_callee = function.depth.through.map(|(callee, _)| calls.nodes[callee].name.clone());
    }
    figures
}

/// Returns the figures that do not depend on any other function.
pub(super) fn own_figures(
    info: &ModuleInfo,
    target: Target,
    index: usize,
    analysis: &Analysis,
    llvm: u32,
) -> FunctionFigures {
    let name = &analysis.code.name;
    let kernel = info.function(name).filter(|info| info.kernel);
    FunctionFigures {
        index,
        name: name.clone(),
        kernel: kernel.is_some(),
        block: kernel.and_then(|kernel| kernel.block),
        bounds: kernel.map(|kernel| kernel.bounds),
        counts: Counts::new(&analysis.code, target, llvm),
        peak: analysis.peak().map(|at| analysis.pressure(at)).unwrap_or_default(),
        highest: analysis.highest(),
        ..FunctionFigures::default()
    }
}
