//! This stage builds what the advice would be, so that the advice can quote ptxas instead of a guess.

use super::embedded::{by_source, source_of};
use crate::Error;
use crate::arrays::Index;
use crate::diagnostic::DiagnosticKind;
use crate::front::{Intake, Purpose};
use crate::inspect::{Analyzed, ArrayTrial, Fault, FunctionFigures, KernelFigures, Prospect, Trial, TrialResult};
use crate::request::{KernelRequest, Kernels, Request};
use crate::rewrite::{self, Asked, Compiled, Figures, Outcome, Progress, Tried};
use crate::search::{Goal, Launcher};

/// Each trial runs ptxas several times, so only this many of the worst kernels get one.
pub(super) const MOST_TRIALS: usize = 4;

pub(super) fn add(analyzed: &mut Analyzed, chosen: &[usize], request: &Request, progress: Progress<'_>) {
    if !request.options.find_ptxas().is_ok_and(|ptxas| ptxas.is_some()) {
        return;
    }
    let mut trials = Trials { analyzed, request, progress };
    for (index, trial) in trials.run(chosen, goal_for) {
        trials.keep(index, |kernel| kernel.trial = Some(trial));
    }

    // `--auto` adds to that advice only if it gives up blocks, or moves arrays.
    for (index, trial) in trials.run(chosen, |kernel| still_spills(kernel).then_some(Goal::Auto)) {
        if trial.result.built().is_some_and(Outcome::gives_up_blocks) {
            trials.keep(index, |kernel| kernel.trial = Some(trial));
        }
    }
    for (index, trial) in trials.run(chosen, |kernel| may_have_arrays(kernel).then_some(Goal::Arrays)) {
        if let Some(outcome) = trial.result.outcome().cloned().filter(|outcome| !outcome.arrays.is_empty()) {
            trials.keep(index, |kernel| {
                kernel.array_trial = Some(Box::new(ArrayTrial { outcome, is_taken_by_auto: false }))
            });
        }
    }
    for (index, trial) in trials.run(chosen, |kernel| has_scattered_array(kernel).then_some(Goal::Auto)) {
        if trial.result.built().and_then(Outcome::chosen).is_some_and(Tried::moves_arrays) {
            trials.keep(index, |kernel| {
                kernel.array_trial.iter_mut().for_each(|arrays| arrays.is_taken_by_auto = true);
                kernel.trial = Some(trial);
            });
        }
    }
}

struct Trials<'a> {
    analyzed: &'a mut Analyzed,
    request: &'a Request,
    progress: Progress<'a>,
}

impl Trials<'_> {
    /// Builds the first few of the `chosen` kernels that have a goal.
    fn run(&self, chosen: &[usize], goal_for: impl Fn(&FunctionFigures) -> Option<Goal>) -> Vec<(usize, Trial)> {
        let Self { analyzed, request, progress } = self;
        let goal_of = |index: usize| goal_for(&analyzed.functions[index]);
        let tried: Vec<usize> =
            chosen.iter().copied().filter(|&index| goal_of(index).is_some()).take(MOST_TRIALS).collect();

        let mut trials = Vec::new();
        for group in by_source(analyzed, &tried) {
            let request_for = |&index: &usize| {
                let kernel = &analyzed.functions[index];
                let asked = request.kernel(&kernel.name, analyzed.processor_of(kernel));
                (kernel.name.clone(), request_for(kernel, goal_of(index), asked))
            };
            let kernels: Kernels = group.iter().map(request_for).collect();
            let results = build(&analyzed.functions[group[0]], kernels.clone(), request, *progress);
            for index in group {
                let name = &analyzed.functions[index].name;
                let result = match &results {
                    Ok(compiled) => result_of(compiled, name),
                    Err(error) => TrialResult::Refused(error.to_string()),
                };
                if let Some((goal, asked)) = kernels[name].goal.zip(Asked::of(&kernels[name])) {
                    trials.push((index, Trial { goal, asked, result }));
                }
            }
        }
        trials
    }

    fn keep(&mut self, index: usize, change: impl FnOnce(&mut KernelFigures)) {
        if let Some(kernel) = &mut self.analyzed.functions[index].kernel {
            change(kernel);
        }
    }
}

/// The source is the kernel before it was rewritten, so a trial would say nothing of a kernel that has been.
fn can_be_tried(kernel: &FunctionFigures) -> bool {
    let is_sound = kernel.is_kernel() && kernel.ptxas().is_some() && kernel.faults().is_empty();
    is_sound && kernel.source.is_some() && !kernel.is_rewritten()
}

fn still_spills(kernel: &FunctionFigures) -> bool {
    let outcome = kernel.trial().filter(|trial| trial.goal == Goal::NoSpills).and_then(|trial| trial.result.outcome());
    outcome.and_then(Outcome::final_figures).is_some_and(Figures::spills_heavily)
}

fn may_have_arrays(kernel: &FunctionFigures) -> bool {
    let has_frame =
        kernel.stack_bytes() > Some(0) && kernel.virtual_figures.as_ref().is_some_and(|own| own.may_have_arrays);
    can_be_tried(kernel) && has_frame
}

fn has_scattered_array(kernel: &FunctionFigures) -> bool {
    let mut arrays = kernel.array_trial().into_iter().flat_map(|trial| &trial.outcome.arrays);
    arrays.any(|(array, reason)| reason.is_none() && array.index == Index::DiffersOften)
}

/// Returns the goal of losing its spills, or else of reaching its next step, if the kernel can be built again.
fn goal_for(kernel: &FunctionFigures) -> Option<Goal> {
    // A slab beside dynamic shared memory of unknown size would make the figures of the trial a guess.
    if kernel.omits_dynamic_shared() {
        return None;
    }
    if matches!(kernel.faults(), [Fault::RefusedPragma(_)]) && kernel.source.is_some() {
        return Some(Goal::NoSpills);
    }
    if !can_be_tried(kernel) {
        return None;
    }
    if kernel.prospect().is_some_and(|prospect| !matches!(prospect, Prospect::RemoveSpills | Prospect::StepUp(_))) {
        return None;
    }
    if kernel.spill_bytes() > Some(0) && kernel.residency().is_some() {
        return Some(Goal::NoSpills);
    }
    Some(Goal::MaxRegisters(kernel.residency()?.next_step?.most))
}

/// Returns what is tried on a kernel for which the user has `asked` so much.
fn request_for(kernel: &FunctionFigures, goal: Option<Goal>, asked: KernelRequest) -> KernelRequest {
    if let Some(heat) = kernel.heat() {
        return KernelRequest { goal, ..heat.request.clone() };
    }
    // A block that the user has not stated is the kernel's own bound, which must not be taken for a launch.
    let mut block = asked.block.clone();
    if asked.usual_block.is_none() {
        block = kernel.block().zip(block.map(|(_, stated_by)| stated_by));
    }
    KernelRequest { block, dynamic_shared: kernel.dynamic_shared(), goal, overlay: false, ..asked }
}

/// Compiles the `kernels` in one go. They are all in the module of `first`.
fn build(
    first: &FunctionFigures,
    kernels: Kernels,
    request: &Request,
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let (input, mut request) = source_of(first, request)?;
    // One kernel's refusal is no reason to give up on the others.
    request.rewriting.fail_open = true;
    if first.triton().is_some() {
        // The advice is for Triton's hook, so it is built as the hook would build it.
        let rewriting = &mut request.rewriting;
        (rewriting.launcher, rewriting.dynamic_slab, rewriting.is_in_build) = (Launcher::Triton, true, true);
    }
    rewrite::rewrite(&Intake::new(&input, request.only(kernels), Purpose::Compile)?, &mut [], progress)
}

fn result_of(compiled: &Compiled, kernel: &str) -> TrialResult {
    let built = compiled.kernels.iter().find(|built| built.name == kernel);
    match built.and_then(|built| built.demotion.as_ref()) {
        Some(outcome) => TrialResult::Searched(Box::new(outcome.clone())),
        None => {
            let mut left_alone = compiled.warnings.iter().filter(|warning| warning.kind == DiagnosticKind::LeftAlone);
            let warning = left_alone.find(|warning| warning.kernel.as_deref() == Some(kernel));
            TrialResult::Refused(warning.map_or("`regroom compile` says why", |warning| &warning.message).to_owned())
        }
    }
}
