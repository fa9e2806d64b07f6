//! This file checks that the entries of the settings have reached the build: each matches a kernel, and was applied.

use std::collections::BTreeSet;

use crate::Error;
use crate::inspect::{Analyzed, FunctionFigures, Status};
use crate::request::{Entry, Options};
use crate::symbols::{Patterns, nearest, terse_name};
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;

/// A part of the settings that the build does not show.
pub(crate) struct Unapplied {
    /// The file, with the entry's line if it is about an entry.
    pub place: String,
    pub pattern: Option<String>,
    pub cause: Cause,
}

pub(crate) enum Cause {
    /// The kernel at this index is not what its entry asks for. Its decision says why.
    Kernel(usize),
    /// The kernel at this index is rewritten, and the settings no longer ask for that.
    Stale(usize),
    /// The entry has a goal, and earlier entries take all of its kernels.
    Hidden,
    /// The entry matches nothing, and may have been meant for the kernel that has this name.
    NoMatch { nearest: Option<String> },
    /// The entry is for this GPU, which would run the inputs' PTX as the driver assembles it.
    PtxAlone(Processor),
    /// The entry is for this GPU, for which nothing was built.
    NoCode(Processor),
    /// The file has a goal for all kernels, and none of them shows that regroom has run.
    NeverRan,
}

/// Returns each cause, in the order of the entries.
pub(crate) fn unapplied(analyzed: &Analyzed, options: &Options) -> Result<Vec<Unapplied>, Error> {
    let settings = &options.settings;
    if settings.entries.is_empty() && !settings.has_goals() && !settings.has_overlays() {
        return Err(Error::input(match &settings.file {
            Some(file) => format!("--require-applied has nothing to check: {} has no entry or goal", file.display()),
            None => "--require-applied needs a regroom.toml, and none was found; --config names it".to_owned(),
        }));
    }

    let patterns = Patterns::new(settings.entries.iter().map(|entry| entry.pattern.clone()).collect())?;
    let mut matched = vec![Vec::new(); settings.entries.len()];
    for (index, kernel) in analyzed.functions.iter().enumerate().filter(|(_, function)| function.is_kernel()) {
        for position in patterns.matching(&kernel.name) {
            matched[position].push(index);
        }
    }

    let mut found = Vec::new();
    for (position, entry) in settings.entries.iter().enumerate() {
        let mut causes = Vec::new();
        // Under `--function` or `--mcpu`, an entry may be for code that was not looked at.
        if options.function.is_none() && (options.gpu.is_none() || entry.is_for(options.gpu)) {
            causes.extend(missing_code(analyzed, entry, &matched[position], options.gpu));
            let is_hidden = |&index: &usize| settings.is_hidden(position, &analyzed.functions[index].name);
            if entry.goal.is_some() && !matched[position].is_empty() && matched[position].iter().all(is_hidden) {
                causes.push(Cause::Hidden);
            }
        }
        for &index in &matched[position] {
            let kernel = &analyzed.functions[index];
            if settings.position_of(&kernel.name, analyzed.processor_of(kernel)) == Some(position)
                && kernel.decision().is_some_and(|decision| decision.asked.is_some() && !decision.is_applied())
            {
                causes.push(Cause::Kernel(index));
            }
        }
        for cause in causes {
            found.push(Unapplied { place: entry.place.clone(), pattern: Some(entry.pattern.clone()), cause });
        }
    }

    // Such a kernel may still have the bound of an entry that is gone.
    let file = settings.file.as_ref().map(|file| file.display().to_string()).unwrap_or_default();
    for (index, kernel) in analyzed.functions.iter().enumerate() {
        if let Some(decision) = kernel.decision().filter(|decision| kernel.is_rewritten() && decision.asked.is_none()) {
            let place = decision.entry.clone().unwrap_or_else(|| file.clone());
            found.push(Unapplied { place, pattern: None, cause: Cause::Stale(index) });
        }
    }

    // A goal for all kernels is expected to miss some, such as those of libraries and those whose block is not known.
    let decisions = || analyzed.functions.iter().filter_map(FunctionFigures::decision);
    if decisions().any(|decision| decision.entry.is_none() && decision.status == Status::Unseen)
        && decisions().all(|decision| decision.record.is_none())
    {
        found.push(Unapplied { place: file, pattern: None, cause: Cause::NeverRan });
    }
    Ok(found)
}

/// Returns what the inputs lack for an entry whose pattern names the `matched` kernels, on whichever GPU.
fn missing_code(analyzed: &Analyzed, entry: &Entry, matched: &[usize], only: Option<Processor>) -> Vec<Cause> {
    if matched.is_empty() {
        let kernels = analyzed.functions.iter().filter(|function| function.is_kernel());
        let names: BTreeSet<String> =
            kernels.map(|kernel| terse_name(&kernel.name).unwrap_or_else(|| kernel.name.clone())).collect();
        let nearest = nearest(&entry.pattern, names.iter().map(String::as_str)).map(str::to_owned);
        return vec![Cause::NoMatch { nearest }];
    }

    let built_for: Vec<Processor> =
        matched.iter().filter_map(|&index| analyzed.processor_of(&analyzed.functions[index])).collect();
    let is_used = built_for.iter().any(|&gpu| entry.is_for(Some(gpu)));
    let is_same =
        |one: Processor, other: Processor| one.target() == other.target() && one.generation() == other.generation();

    let mut causes = Vec::new();
    if entry.gpus.is_empty() && entry.goal.is_some() && only.is_none() {
        let with_code = analyzed.functions.iter().filter_map(|function| analyzed.processor_of(function));
        let mut known: BTreeSet<u32> = with_code.map(Processor::generation).collect();
        for &ptx in &analyzed.ptx_targets {
            if known.insert(ptx.capability()) {
                causes.push(Cause::PtxAlone(Processor::Nvidia(ptx)));
            }
        }
    }
    for &gpu in &entry.gpus {
        if built_for.iter().any(|&built| is_same(built, gpu)) || only.is_some_and(|only| !is_same(only, gpu)) {
            continue;
        }
        let Processor::Nvidia(wanted) = gpu else {
            causes.extend((!is_used).then_some(Cause::NoCode(gpu)));
            continue;
        };
        let runs_cubin = built_for.iter().any(|built| matches!(built, Processor::Nvidia(built) if wanted.runs(*built)));
        let runs_ptx = |ptx: &Gpu| ptx.capability() <= wanted.capability();
        // An entry may list more GPUs than one build is for, but a GPU that has PTX of its own is one that is meant.
        let has_own_ptx = analyzed.ptx_targets.iter().any(|ptx| ptx.capability() == wanted.capability());
        if !runs_cubin && (has_own_ptx || (!is_used && analyzed.ptx_targets.iter().any(runs_ptx))) {
            causes.push(Cause::PtxAlone(gpu));
        } else if !is_used {
            causes.push(Cause::NoCode(gpu));
        }
    }
    causes
}
