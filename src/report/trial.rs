//! How the advice quotes what was built, and the entry of `regroom.toml` that builds it.

use super::decisions::keys;
use super::text::{counted, printable};
use crate::inspect::{Analyzed, FunctionFigures, Trial};
use crate::rewrite::{Asked, Figures, Outcome, Tried};
use crate::search::{Candidate, Goal};
use crate::symbols::unique_name;
use crate::target::BlockSize;

pub(super) fn trial_sentences(kernel: &FunctionFigures, trial: &Trial) -> Vec<String> {
    let wish = match trial.goal {
        Goal::MaxRegisters(cap) => format!("a cap of {cap}"),
        Goal::BlocksPerSm(blocks) => format!("{blocks} blocks per SM"),
        Goal::Steps(steps) => counted(steps.into(), "occupancy step"),
        Goal::StepsDown(_) => "fewer blocks per SM".to_owned(),
        Goal::Arrays => "moving its arrays".to_owned(),
        Goal::Auto => "`--auto`".to_owned(),
        Goal::NoSpills => "`--no-spills`".to_owned(),
        Goal::Exactly { candidate, .. } => format!("`{candidate}`"),
    };
    let Some(outcome) = trial.result.built() else {
        let reason = trial.result.refusal().unwrap_or_default();
        return vec![format!("Tried {wish}, in vain: {}.", printable(reason.trim_end_matches('.')))];
    };
    let Some((chosen, figures)) = outcome.chosen().and_then(|chosen| Some((chosen, chosen.figures()?))) else {
        return Vec::new();
    };

    let mut sentence = format!("Tried: {wish} gives {}{}.", result_phrase(figures), means_phrase(chosen, outcome));
    if let Some(before) = outcome.untouched.as_ref().filter(|_| outcome.gives_up_blocks()) {
        let (registers, blocks) = (figures.measured.resources.registers, before.blocks.unwrap_or(0));
        sentence += &format!(" It gives up some of its {blocks} blocks, and then has {registers} registers.");
    }
    let is_plain_cap =
        |tried: &&Tried| tried.candidate == Candidate::CAP && (tried.is_eligible || trial.goal != Goal::Auto);
    if !is_plain_cap(&chosen)
        && let Some(plain) = outcome.tried.iter().find(is_plain_cap).and_then(Tried::figures)
    {
        sentence += &format!(" The cap alone gives {}.", spill_phrase(plain));
    }
    let mut sentences = vec![sentence];
    if let Some(objection) = &outcome.objection {
        sentences.push(format!("That is not advised without a measurement: {objection}."));
    }
    sentences.extend(outcome.warnings.iter().map(|warning| format!("It {warning}.")));
    if let Some(untouched) = &outcome.untouched
        && Some(untouched.measured.resources.registers) != kernel.physical_registers()
    {
        let registers = untouched.measured.resources.registers;
        sentences.push(format!(
            "The ptxas at hand gives the untouched kernel {registers} registers, so your build may differ."
        ));
    }
    sentences
}

fn result_phrase(figures: &Figures) -> String {
    match figures.blocks {
        Some(blocks) => format!("{} per SM with {}", counted(blocks, "block"), spill_phrase(figures)),
        None => spill_phrase(figures),
    }
}

pub(super) fn spill_phrase(figures: &Figures) -> String {
    let resources = figures.measured.resources;
    match resources.spill_bytes() {
        0 => "no spill".into(),
        bytes => format!("{bytes} bytes of spills"),
    }
}

fn means_phrase(chosen: &Tried, outcome: &Outcome) -> String {
    let shared = |figures: Option<&Figures>| figures.map_or(0, Figures::shared_bytes);
    match shared(chosen.figures()).saturating_sub(shared(outcome.untouched.as_ref())) {
        0 if chosen.candidate.plan().is_some() => ", by reordering and recomputing values".into(),
        0 => String::new(),
        bytes if chosen.moves_arrays() => format!(", by keeping arrays in {bytes} bytes of shared memory"),
        bytes => format!(", by keeping values in {bytes} bytes of shared memory"),
    }
}

/// Returns the entry for `regroom.toml`, if the trial was built and nothing speaks against it.
pub(super) fn settings_entry(analyzed: &Analyzed, kernel: &FunctionFigures, trial: &Trial) -> Option<String> {
    let outcome = trial.result.built()?;
    // A kernel of a profile gets its entry with the other hot kernels.
    if outcome.objection.is_some() || kernel.heat().is_some() {
        return None;
    }
    let mut asked = trial.asked.clone();
    if kernel.triton().is_some() {
        // The hook knows each specialisation's launch.
        (asked.block, asked.dynamic_shared) = (None, None);
    } else if asked.usual_block.is_none() && !outcome.is_block_a_bound {
        asked.block = kernel.block().map(BlockSize::dimensions);
    }
    Some(entry_text(analyzed, kernel, None, &asked))
}

/// Returns an entry that matches this kernel and no other of the inputs.
pub(super) fn entry_text(analyzed: &Analyzed, kernel: &FunctionFigures, gpu: Option<&str>, asked: &Asked) -> String {
    let pattern = unique_name(&kernel.name, analyzed.kernel_symbols());
    let mut lines = vec!["[[kernel]]".to_owned(), format!("match = {}", toml::Value::String(pattern))];
    lines.extend(gpu.map(|gpu| format!("gpu = {}", toml::Value::String(gpu.to_owned()))));
    lines.extend(keys(asked));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
