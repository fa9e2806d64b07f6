//! This stage builds what the advice would be, so that the advice can quote ptxas instead of a guess.

use super::embedded::{by_source, source_of};
use crate::Error;
use crate::pipeline::analyze::{Analyzed, FunctionFigures, Trial, TrialResult};
use crate::pipeline::compile::{Compiled, Request};
use crate::pipeline::demotion::Progress;
use crate::pipeline::messages::left_alone_warning;
use crate::pipeline::options::Options;
use crate::pipeline::settings::{Entry, Settings};
use crate::pipeline::stages::compile;
use crate::search::Goal;

/// Each trial runs ptxas several times, so only this many of the worst kernels get one.
const MOST_TRIALS: usize = 4;

pub(super) fn add(analyzed: &mut Analyzed, chosen: &[usize], options: &Options, progress: Progress<'_>) {
    if !options.find_ptxas().is_ok_and(|ptxas| ptxas.is_some()) {
        return;
    }
    let is_worth_trying = |&index: &usize| goal_for(&analyzed.functions[index]).is_some();
    let tried: Vec<usize> = chosen.iter().copied().filter(is_worth_trying).take(MOST_TRIALS).collect();

    for group in by_source(analyzed, &tried) {
        let results = build(analyzed, &group, options, progress);
        for &index in &group {
            let kernel = &mut analyzed.functions[index];
            let result = match &results {
                Ok(compiled) => result_of(compiled, &kernel.name),
                Err(error) => TrialResult::Refused(error.to_string()),
            };
            kernel.trial = goal_for(kernel).map(|goal| Trial { goal, result });
        }
    }
}

/// Returns the goal of losing its spills, or else of reaching its next step, if the kernel can be built again.
fn goal_for(kernel: &FunctionFigures) -> Option<Goal> {
    // A slab beside dynamic shared memory of unknown size would make the figures of the trial a guess.
    if kernel.source.is_none() || kernel.ptxas.is_none() || kernel.omits_dynamic_shared {
        return None;
    }
    if kernel.spill_bytes() > Some(0) && kernel.residency.is_some() {
        return Some(Goal::NoSpills);
    }
    Some(Goal::MaxRegisters(kernel.residency.as_ref()?.next_step?.most))
}

/// Compiles the kernels of one module in one go.
fn build(analyzed: &Analyzed, group: &[usize], options: &Options, progress: Progress<'_>) -> Result<Compiled, Error> {
    let mut entries = Vec::new();
    for kernel in group.iter().map(|&index| &analyzed.functions[index]) {
        // A block that the user has not stated is the kernel's own bound, which must not be taken for a launch.
        let stated = options.settings.entry_of(&kernel.name);
        let is_stated = options.block.is_some() || stated.is_some_and(|entry| entry.block.is_some());
        entries.push(Entry {
            place: "the trial".to_owned(),
            pattern: kernel.name.clone(),
            block: kernel.block.filter(|_| is_stated),
            dynamic_shared: kernel.dynamic_shared,
            opts_in: options.opts_in || stated.is_some_and(|entry| entry.opts_in),
            goal: goal_for(kernel),
            ..Entry::default()
        });
    }
    let (input, options) = source_of(analyzed, group, options)?;
    let options = Options { settings: Settings::with_entries(entries)?, ..options };
    compile(&input, &options, &Request { fail_open: true, ..Request::default() }, &mut [], progress)
}

fn result_of(compiled: &Compiled, kernel: &str) -> TrialResult {
    let built = compiled.kernels.iter().find(|built| built.name == kernel);
    match built.and_then(|built| built.demotion.as_ref()) {
        Some(outcome) if outcome.chosen().is_some() => TrialResult::Built(Box::new(outcome.clone())),
        Some(outcome) => {
            let warnings = outcome.warnings.iter().map(|warning| format!("it {warning}"));
            TrialResult::Refused(outcome.notes.iter().cloned().chain(warnings).collect::<Vec<_>>().join("; "))
        }
        None => {
            let start = left_alone_warning(kernel, "");
            let reason = compiled.warnings.iter().find_map(|warning| warning.strip_prefix(&start));
            TrialResult::Refused(reason.unwrap_or("`regroom compile` says why").to_owned())
        }
    }
}
