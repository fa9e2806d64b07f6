//! Analyses one module: it runs the tools, measures each function, and adds the detail that is wanted.

use super::analyzed::Analyzed;
use super::figures::Detail;
use super::measure::measure;
use super::ptxas_run::PtxasRun;
use super::sources::Sources;
use super::wanted::Wanted;
use super::{amd, by_pass, decision, lifetimes, nvidia};
use crate::Error;
use crate::analysis::Analysis;
use crate::explain::{Explanation, Listing};
use crate::front::{Reading, Session};
use crate::overlay::Walker;
use crate::target::Target;

pub(crate) fn module(session: &Session, wanted: Wanted) -> Result<Analyzed, Error> {
    if wanted.by_pass {
        session.require_passes()?;
    }
    match session.target {
        Target::Nvptx => {
            let ptxas = if wanted.skips_ptxas { None } else { session.find_ptxas()? };
            let (reading, run) = Reading::new(session, |assembly| PtxasRun::new(session, ptxas, assembly))?;
            analyze(reading, wanted, |reading, selection, walker, analyzed| {
                let (estimates, measured) = rayon::join(
                    || nvidia::estimates(reading, selection, &run),
                    || measure(reading, selection, walker, &mut analyzed.warnings),
                );
                let (functions, calls) = measured?;
                analyzed.functions = functions;
                nvidia::add_figures(reading, calls, run, &estimates?, analyzed);
                decision::add(session, analyzed);
                Ok(())
            })
        }
        Target::Amdgpu => {
            let (reading, allocations) = Reading::new(session, amd::allocate)?;
            let allocations = allocations?;
            analyze(reading, wanted, |reading, selection, _, analyzed| {
                analyzed.functions = measure(reading, selection, None, &mut analyzed.warnings)?.0;
                amd::add_figures(reading, &allocations, analyzed);
                Ok(())
            })
        }
    }
}

/// `add_figures` is the target's own stage. It is given the indices of the functions that are reported on.
fn analyze(
    reading: Reading<'_>,
    wanted: Wanted,
    add_figures: impl FnOnce(&Reading<'_>, &[usize], Option<&Walker<'_>>, &mut Analyzed) -> Result<(), Error>,
) -> Result<Analyzed, Error> {
    let (selection, mut analyzed) = start(&reading, wanted)?;
    let walker = if wanted.skips_lifetimes { None } else { lifetimes::early_walker(&reading, wanted.detail) };
    add_figures(&reading, &selection, walker.as_ref(), &mut analyzed)?;

    let chosen = wanted.chosen(&analyzed);
    if wanted.detail {
        add_detail(&reading, &chosen, &mut analyzed)?;
    }
    if wanted.by_pass {
        by_pass::add(&reading, &chosen, &mut analyzed)?;
    }
    if !wanted.skips_lifetimes {
        lifetimes::add(&reading, walker.as_ref(), &mut analyzed, wanted.detail);
    }
    drop(walker);
    reading.close();
    Ok(analyzed)
}

/// Returns the indices of the functions that are reported on, and a result that has none of them yet.
fn start(reading: &Reading<'_>, wanted: Wanted) -> Result<(Vec<usize>, Analyzed), Error> {
    let session = reading.session;
    let selection = match session.request.selection(&session.input.name, reading.names().into_iter()) {
        Err(_) if wanted.may_select_none => Vec::new(),
        selection => selection?,
    };
    let analyzed = Analyzed {
        input: session.input.name.clone(),
        target: session.target,
        gpu: session.processor.map(|gpu| gpu.to_string()),
        stop: reading.stop(),
        is_final: reading.is_final(),
        is_debug_build: false,
        lacks_disassembler: false,
        is_selection: session.options().function.is_some(),
        functions: Vec::new(),
        unselected: reading.kernels().keys().filter(|kernel| !session.request.selects(kernel)).cloned().collect(),
        coverage: None,
        ptx_targets: Vec::new(),
        ptx_only: Vec::new(),
        passed_over: None,
        unlinked: Vec::new(),
        sources: Sources::default(),
        savings: Vec::new(),
        warnings: Vec::new(),
    };
    Ok((selection, analyzed))
}

/// Lists and explains the `chosen` ones among the analysed functions, and reads the sources that they refer to.
fn add_detail(reading: &Reading<'_>, chosen: &[usize], analyzed: &mut Analyzed) -> Result<(), Error> {
    let session = reading.session;
    let indices: Vec<usize> = chosen.iter().map(|&chosen| analyzed.functions[chosen].index).collect();
    let explain = |analysis: &Analysis, listing: Listing| {
        let explanation = Explanation::new(analysis, &listing, session.target)?;
        Some(Detail { listing, explanation })
    };
    for (&chosen, detail) in chosen.iter().zip(reading.list(&indices, explain, &mut analyzed.warnings)?) {
        if let Some(figures) = &mut analyzed.functions[chosen].virtual_figures {
            figures.detail = detail;
        }
    }

    let listings = analyzed.functions.iter().filter_map(|function| Some(&function.detail()?.listing));
    let locations = listings.flat_map(|listing| &listing.steps).filter_map(|step| step.origin.location.as_deref());
    analyzed.sources.add(locations.flat_map(|location| &location.frames), session.input.folder.as_deref());
    Ok(())
}
