//! This stage moves the spills of AMD kernels to LDS where their verdicts advise that, and notes what has come of it.

use super::embedded::{by_source, source_of};
use crate::Error;
use crate::front::{Intake, Purpose};
use crate::inspect::{Action, Analyzed, Cure, FunctionFigures, Tried};
use crate::request::{KernelRequest, Request};
use crate::rewrite::{self, Compiled};
use crate::search::Goal;

pub(super) fn try_all(analyzed: &mut Analyzed, chosen: &[usize], request: &Request) {
    let is_advised =
        |&index: &usize| analyzed.functions[index].verdict().iter().flat_map(|point| &point.cures).any(is_move_to_lds);
    let advised: Vec<usize> = chosen.iter().copied().filter(is_advised).collect();
    for group in by_source(analyzed, &advised) {
        // A tool that is missing says nothing against the cure.
        let Ok(compiled) = compile(analyzed, &group, request) else { continue };
        for index in group {
            note(&mut analyzed.functions[index], &compiled);
        }
    }
}

fn is_move_to_lds(cure: &Cure) -> bool {
    matches!(cure.action, Action::SpillsToLds { .. })
}

/// Compiles the module that the kernels of `group` are from, with the goal for those alone.
fn compile(analyzed: &Analyzed, group: &[usize], request: &Request) -> Result<Compiled, Error> {
    let (input, request) = source_of(&analyzed.functions[group[0]], request)?;
    let with_goal = |&index: &usize| {
        let kernel = &analyzed.functions[index];
        let own = request.kernel(&kernel.name, analyzed.processor_of(kernel));
        (kernel.name.clone(), KernelRequest { goal: Some(Goal::NoSpills), ..own })
    };
    let intake = Intake::new(&input, request.only(group.iter().map(with_goal).collect()), Purpose::Compile)?;
    rewrite::rewrite(&intake, &mut [], &|_, _, _| {})
}

fn note(function: &mut FunctionFigures, compiled: &Compiled) {
    let own = compiled.kernels.iter().find(|kernel| kernel.name == function.name);
    let outcome = own.and_then(|kernel| kernel.spills_in_lds.as_ref());
    for point in function.kernel.iter_mut().flat_map(|kernel| &mut kernel.verdict) {
        let Some(position) = point.cures.iter().position(is_move_to_lds) else { continue };
        let Some(outcome) = outcome else {
            point.cures.remove(position);
            continue;
        };
        let [vgpr_spills, scratch, waves] = [outcome.spilled_words[1], outcome.scratch[1], outcome.waves[1]];
        let cure = &mut point.cures[position];
        (cure.blocks, cure.tried) =
            (Some(waves), Some(Tried::Llc { registers: outcome.registers, vgpr_spills, scratch }));
    }
}
