//! The stages of `regroom analyze`.

mod amd;
mod by_pass;
mod detail;
mod figures;
mod nvidia;
mod origins;
mod savings;
mod sources;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub(crate) use self::by_pass::AfterPass;
pub(crate) use self::detail::Detail;
pub(crate) use self::figures::{Analyzed, FunctionFigures, NextStep, Residency};
pub(crate) use self::savings::Saving;
pub(super) use self::savings::savings;
pub(crate) use self::sources::Sources;
use super::machine::Machine;
use super::session::Session;
use super::{Input, Options, check, intake, side_by_side};
use crate::analysis::{Analysis, CallGraph, CallSites, Counts, depths};
use crate::target::{Target, nvptx};
use crate::{Error, ir};

/// Unless `--function` chooses, so many of the worst functions are looked at in detail.
const MOST_DETAILED: usize = 20;

/// What to find out beyond each function's figures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub detail: bool,
    /// Detail for every function, however many there are.
    pub all_detail: bool,
    pub by_pass: bool,
    /// `--function` may be for another module.
    pub may_select_none: bool,
}

pub(crate) fn analyze(input: &Input, options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    intake::with_taken(input, options, None, |taken| {
        let mut analyzed = analyze_as(&Session::new(&taken.input, &taken.options)?, wanted, None)?;
        analyzed.warnings.splice(..0, taken.warnings.iter().cloned());
        analyzed.savings = savings(taken, Some(&analyzed))?;
        Ok(analyzed)
    })
}

/// `assembly` is the module's PTX, where that is not simply what llc makes of the input.
pub(super) fn analyze_as(session: &Session<'_>, wanted: Wanted, assembly: Option<&str>) -> Result<Analyzed, Error> {
    let (input, options) = (session.input, session.options);
    if wanted.by_pass && input.is_mir {
        return Err(Error::input(format!("--by-pass runs the passes, so it needs IR; {} is MIR", input.name)));
    }
    // The straight run, and ptxas after it, take the second core.
    let straight = || match session.target {
        Target::Nvptx => {
            Ok((Default::default(), (!input.is_mir).then(|| nvidia::assemble(session, None, assembly)).transpose()?))
        }
        Target::Amdgpu => Ok::<_, Error>((amd::allocate(session)?, None)),
    };
    let (straight, machine) = side_by_side(straight, || session.machine(input.source(), None));
    let (machine, (allocations, assembled)) = (machine?, straight?);
    let selection = session.selection(machine.names());
    let (calls, selection) =
        (machine.calls(), if wanted.may_select_none { selection.unwrap_or_default() } else { selection? });
    let llvm = llvm_version(session, &machine)?;
    let assembled = match (assembled, session.target) {
        (None, Target::Nvptx) => nvidia::assemble(session, Some(&machine), assembly)?,
        (assembled, _) => assembled.unwrap_or(Ok(Default::default())),
    };
    let (estimates, functions) = rayon::join(
        || nvidia::estimates(session, &machine, &calls, &selection, &assembled),
        || measure(session, &machine, &calls, &selection, llvm),
    );
    let mut analyzed = Analyzed {
        input: input.name.clone(),
        target: session.target,
        gpu: session.processor.map(|gpu| gpu.to_string()),
        stop: session.stop.clone(),
        is_final: session.stops_at_last_pass() && machine.too_early_for(session).is_none(),
        is_debug_build: false,
        is_selection: options.function.is_some(),
        functions: functions?,
        sources: Sources::default(),
        savings: Vec::new(),
        warnings: machine.warnings.lines().map(String::from).chain(diagnosis(session, &machine)).collect(),
    };
    match session.target {
        Target::Nvptx => nvidia::add_figures(session, &machine, &calls, assembled, &estimates?, &mut analyzed),
        Target::Amdgpu => amd::add_figures(session, &machine, &allocations, &mut analyzed),
    }

    let most = if analyzed.is_selection || wanted.all_detail { usize::MAX } else { MOST_DETAILED };
    let chosen: Vec<usize> = analyzed.ranking().into_iter().take(most).collect();
    if wanted.detail {
        detail::add(session, &machine, &calls, llvm, &chosen, &mut analyzed)?;
    }
    if wanted.by_pass {
        by_pass::add(session, &chosen, &mut analyzed)?;
    }
    // Freeing it takes a tenth of the whole time, and the command is about to end anyway.
    rayon::spawn(move || drop(machine));
    Ok(analyzed)
}

/// The counts stand, but what `check` would say of the names is worth knowing.
fn diagnosis(session: &Session<'_>, machine: &Machine) -> Vec<String> {
    let (input, info) = (session.input, &machine.info);
    if session.target == Target::Nvptx && !input.is_mir && info.names.iter().any(|name| ir::is_suspect(name)) {
        let findings = check::findings(session, false).unwrap_or_default();
        return intake::warnings(
            &input.name,
            findings.iter().filter(|finding| matches!(finding.code, "name" | "unresolved")),
        );
    }
    let undefined: std::collections::BTreeSet<&str> = info.undefined.iter().map(String::as_str).collect();
    intake::warnings(&input.name, &ir::unlinked_library(undefined.into_iter()))
}

/// Of the llc that will print the functions.
fn llvm_version(session: &Session<'_>, machine: &Machine) -> Result<u32, Error> {
    Ok(match session.input.is_mir && session.options.llc.is_none() {
        true if machine.has_old_classes() => nvptx::OLD_CLASSES_LLVM,
        true => nvptx::BUILDER_LLVM,
        false => session.llc()?.major,
    })
}

/// What follows from the machine IR alone.
fn measure(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    selection: &[usize],
    llvm: u32,
) -> Result<Vec<FunctionFigures>, Error> {
    let (functions, target) = (&machine.module.functions, session.target);
    let by_name: FxHashMap<&str, usize> = functions.iter().map(|function| function.name()).zip(0..).collect();
    let needed = calls.called_from(selection.iter().copied());
    let one = |index: usize| {
        let (function, analysis) =
            Analysis::by_parts(&functions[index], target).map_err(|error| error.within(&session.input.name))?;
        let kernel = machine.info.function(function.name()).filter(|info| info.kernel);
        let figures = FunctionFigures {
            index,
            name: function.name().to_owned(),
            kernel: kernel.is_some(),
            block: kernel.and_then(|kernel| kernel.block),
            bounds: kernel.map(|kernel| kernel.bounds),
            counts: Counts::new(&function, &analysis, target, llvm),
            peak: analysis.peak().map(|at| analysis.pressure(at)).unwrap_or_default(),
            highest: analysis.highest(),
            ..FunctionFigures::default()
        };
        Ok((figures, CallSites::new(&function, &analysis, target, |name| by_name.get(name).copied())))
    };
    let measured: Vec<Option<Result<_, Error>>> =
        (0..functions.len()).into_par_iter().map(|index| needed.contains(&index).then(|| one(index))).collect();
    let measured = measured.into_iter().map(Option::transpose).collect::<Result<Vec<_>, _>>()?;
    let (mut figures, sites): (Vec<_>, Vec<_>) = measured.into_iter().map(Option::unzip).unzip();
    let depths = depths(&sites);
    let with_depth = |&index: &usize| {
        let deepest_callee = depths[index].through.map(|(callee, _)| functions[callee].name().to_owned());
        Some(FunctionFigures { depth: depths[index], deepest_callee, ..figures[index].take()? })
    };
    Ok(selection.iter().filter_map(with_depth).collect())
}
