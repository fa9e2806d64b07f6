//! This stage counts each function's registers, and finds its pressure with and without its callees.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::figures::{FunctionFigures, KernelFigures, Physical, VirtualFigures};
use crate::Error;
use crate::analysis::{Analysis, CallGraph, CallSites, Counts, Depth, depths};
use crate::code::Code;
use crate::code::Op;
use crate::diagnostic::Diagnostic;
use crate::front::Reading;
use crate::overlay::Walker;

/// Returns the figures of the functions whose indices are in `selection`, and the calls of the module.
///
/// A `walker` is shown each selected function, so that lifetimes need not decode it again.
pub(super) fn measure<'a>(
    reading: &'a Reading<'_>,
    selection: &[usize],
    walker: Option<&Walker<'_>>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(Vec<FunctionFigures>, &'a CallGraph), Error> {
    let index_by_name: FxHashMap<&str, usize> = reading.names().into_iter().zip(0..).collect();
    let measure_one = |index, code: Arc<Code>| {
        if let Some(walker) = walker
            && selection.binary_search(&index).is_ok()
        {
            walker.foresee(index, &code);
        }
        let analysis = Analysis::of(code)?;
        let call_sites = CallSites::new(&analysis, |name| index_by_name.get(name).copied());
        Ok((own_figures(reading, index, &analysis), call_sites))
    };
    // A function's depth needs the pressure of its callees, whether those are selected or not.
    let (measured, calls) = reading.measure_each(selection, measure_one, warnings)?;
    Ok((with_callees(measured, calls, selection), calls))
}

/// Returns the selected ones among the `measured` functions, with their callees' pressure added.
fn with_callees(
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
        let Some(own) = &mut function.virtual_figures else { continue };
        own.depth = depths[function.index];
        own.deepest_callee = own.depth.through.map(|(callee, _)| calls.nodes[callee].name.clone());
    }
    figures
}

/// Returns the figures that do not depend on any other function.
fn own_figures(reading: &Reading<'_>, index: usize, analysis: &Analysis) -> FunctionFigures {
    let name = &analysis.code.name;
    let kernel = reading.info().function(name).zip(reading.kernels().get(name));
    let virtual_figures = VirtualFigures {
        counts: Counts::new(&analysis.code, reading.session.target, reading.llvm),
        peak: analysis.peak().map(|at| analysis.pressure(at)).unwrap_or_default(),
        highest: analysis.highest(),
        depth: Depth::default(),
        deepest_callee: None,
        may_have_arrays: analysis.code.instrs().any(|instr| matches!(instr.op, Op::SetUpFrame | Op::Call { .. })),
        detail: None,
        passes: None,
    };
    FunctionFigures {
        index,
        name: name.clone(),
        module: Arc::default(),
        source: None,
        virtual_figures: Some(Box::new(virtual_figures)),
        physical: Physical::Unknown,
        kernel: kernel.map(|(kernel, request)| KernelFigures::launched(kernel.bounds, request)),
        machine: None,
    }
}
