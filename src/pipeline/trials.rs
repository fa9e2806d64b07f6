//! This stage builds what the advice would be, so that the advice can quote ptxas instead of a guess.

use super::embedded::{by_source, source_of};
use crate::diagnostic::DiagnosticKind;
use crate::front::{Intake, Purpose};
use crate::inspect::{Analyzed, FunctionFigures, Prospect, Trial, TrialResult};
use crate::request::{KernelRequest, Kernels, Request};
use crate::rewrite::{self, Asked, Compiled, Progress};
use crate::search::{Goal, Launcher};
use crate::toolchain::tritons_ptxas;
use crate::{Error, ptx};

/// Each trial runs ptxas several times, so only this many of the worst kernels get one.
const MOST_TRIALS: usize = 4;

pub(super) fn add(analyzed: &mut Analyzed, chosen: &[usize], request: &Request, progress: Progress<'_>) {
    if !request.options.find_ptxas().is_ok_and(|ptxas| ptxas.is_some()) {
        return;
    }
    let is_worth_trying = |&index: &usize| goal_for(&analyzed.functions[index]).is_some();
    let tried: Vec<usize> = chosen.iter().copied().filter(is_worth_trying).take(MOST_TRIALS).collect();

    for group in by_source(analyzed, &tried) {
        let request_for = |&index: &usize| {
            let kernel = &analyzed.functions[index];
            (kernel.name.clone(), request_for(kernel, request.kernel(&kernel.name, analyzed.processor_of(kernel))))
        };
        let kernels: Kernels = group.iter().map(request_for).collect();
        let results = build(&analyzed.functions[group[0]], kernels.clone(), request, progress);
        for &index in &group {
            let function = &mut analyzed.functions[index];
            let result = match &results {
                Ok(compiled) => result_of(compiled, &function.name),
                Err(error) => TrialResult::Refused(error.to_string()),
            };
            let tried = &kernels[&function.name];
            if let Some(kernel) = &mut function.kernel
                && let Some((goal, asked)) = tried.goal.zip(Asked::of(tried))
            {
                kernel.trial = Some(Trial { goal, asked, result });
            }
        }
    }
}

/// Returns the goal of losing its spills, or else of reaching its next step, if the kernel can be built again.
fn goal_for(kernel: &FunctionFigures) -> Option<Goal> {
    // A slab beside dynamic shared memory of unknown size would make the figures of the trial a guess.
    if kernel.source.is_none() || kernel.ptxas().is_none() || kernel.omits_dynamic_shared() {
        return None;
    }
    // The source is the kernel before it was rewritten, so a trial would say nothing of the kernel as it is.
    if kernel.is_rewritten() {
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
fn request_for(kernel: &FunctionFigures, asked: KernelRequest) -> KernelRequest {
    let goal = goal_for(kernel);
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
        if request.options.ptxas.is_none() {
            request.options.ptxas = ptx::version(input.text()).and_then(tritons_ptxas);
        }
    }
    rewrite::rewrite(&Intake::new(&input, request.only(kernels), Purpose::Compile)?, &mut [], progress)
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
            let mut left_alone = compiled.warnings.iter().filter(|warning| warning.kind == DiagnosticKind::LeftAlone);
            let warning = left_alone.find(|warning| warning.kernel.as_deref() == Some(kernel));
            TrialResult::Refused(warning.map_or("`regroom compile` says why", |warning| &warning.message).to_owned())
        }
    }
}
