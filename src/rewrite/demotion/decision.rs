//! Reaches the decision for one kernel: from the cache if it is there, and otherwise by the search.
//!
//! An entry holds no code. It names the winner, which is planned, written and checked again, and then must come out as
//! the very PTX that ptxas measured. So the cache cannot make a kernel wrong, nor give it the figures of another build.
//! An entry that fails this is stale, and the search replaces it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::builder::{KernelBuilder, Rewrite};
use super::outcome::{Figures, Outcome, Tried};
use crate::front::Function;
use crate::search::{self, Conclusion, Goal, Kernel, Limits, Strategy, Trial};
use crate::toolchain::fingerprint;
use crate::{Error, ErrorKind};

pub(super) struct Decision {
    pub outcome: Outcome,
    pub winner: Option<Winner>,
}

/// What has to go into the module for the candidate that won.
pub(super) struct Winner {
    pub limits: Limits,
    pub slab_bytes: u64,
    pub functions: Vec<Option<Function>>,
    /// The fingerprint of the PTX that ptxas measured.
    pub ptx: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Decided {
        outcome: Box<Outcome>,
        winners_ptx: Option<String>,
    },
    /// A build that fails open meets an unreachable goal every time, and that takes the longest search of all.
    Refused(String),
}

pub(super) fn reach(
    kernel: &Kernel<'_>,
    goal: Goal,
    strategy: Strategy,
    builder: &mut KernelBuilder<'_>,
) -> Result<Decision, Error> {
    // The builder's part of the cache stands for the builder, and these are all the search's other arguments.
    let key = format!("{:?}", (kernel, goal, strategy));
    match builder.cache.as_ref().and_then(|cache| cache.load(&key)) {
        Some(Entry::Refused(reason)) => return Err(Error::refused(reason).about(kernel.name)),
        Some(Entry::Decided { outcome, winners_ptx }) => {
            if let Some(decision) = rebuild(*outcome, winners_ptx, builder) {
                log::debug!("the decision for `{}` comes from the cache", kernel.name);
                return Ok(decision);
            }
            log::debug!("the cache's decision for `{}` is stale", kernel.name);
        }
        None => {}
    }

    let conclusion = search::run(kernel, goal, strategy, builder);
    let decision = conclusion.map(|conclusion| split_conclusion(conclusion, kernel, builder.untouched.clone()));
    if let Some(cache) = &builder.cache
        && builder.is_repeatable()
        && let Some(entry) = entry_for(&decision)
    {
        cache.store(&key, &entry);
    }
    decision
}

/// Returns `None` for a decision that took no build, and for the failure of a tool.
fn entry_for(decision: &Result<Decision, Error>) -> Option<Entry> {
    match decision {
        Ok(Decision { outcome, winner }) if !outcome.tried.is_empty() => {
            let winners_ptx = winner.as_ref().and_then(|winner| winner.ptx.clone());
            Some(Entry::Decided { outcome: Box::new(outcome.clone()), winners_ptx })
        }
        Err(error) if error.kind() == ErrorKind::Refused => Some(Entry::Refused(error.reason.clone())),
        _ => None,
    }
}

/// Makes the winner's code again. Returns `None` if that is not what was measured.
fn rebuild(outcome: Outcome, ptx: Option<String>, builder: &KernelBuilder<'_>) -> Option<Decision> {
    if outcome.winner.is_none() {
        return Some(Decision { outcome, winner: None });
    }
    let (chosen, limits) = (outcome.chosen()?, outcome.limits?);
    let written = builder.rewrite(chosen.candidate, &limits).ok()?;
    if written.summary != chosen.summary || Some(fingerprint(&written.assembly?)) != ptx {
        return None;
    }
    let winner = Winner { limits, slab_bytes: written.slab_bytes, functions: written.functions, ptx };
    Some(Decision { outcome: Outcome { moved: written.moved, ..outcome }, winner: Some(winner) })
}

/// Separates what is reported, which covers every trial, from the code that is installed, which is the winner's.
fn split_conclusion(conclusion: Conclusion<Rewrite>, kernel: &Kernel<'_>, untouched: Option<Figures>) -> Decision {
    let mut tried = Vec::new();
    let mut winner = None;
    let mut winners_moves = Vec::new();
    for (index, trial) in conclusion.trials.into_iter().enumerate() {
        let Trial { candidate, build, .. } = trial;
        let Rewrite { functions, moved, slab_bytes, second_body, measured, ptx } = build.output;
        let is_eligible = conclusion.is_eligible[index];
        tried.push(Tried {
            candidate,
            summary: build.summary,
            slab_bytes,
            second_bodys_slots: second_body,
            measured,
            is_eligible,
        });
        if conclusion.winner == Some(index)
            && let Some(limits) = conclusion.limits
        {
            winner = Some(Winner { limits, slab_bytes, functions, ptx });
            winners_moves = moved;
        }
    }

    let outcome = Outcome {
        kernel: kernel.name.to_owned(),
        registers_before: kernel.registers,
        untouched,
        limits: conclusion.limits,
        tried,
        winner: conclusion.winner,
        notes: conclusion.notes,
        warnings: conclusion.warnings,
        arrays: kernel.arrays.iter().cloned().zip(conclusion.array_reasons).collect(),
        objection: conclusion.objection,
        is_block_a_bound: kernel.launch.is_block_a_bound,
        usual_threads: kernel.launch.usual_block.map(|usual| usual.threads()),
        opts_in: kernel.launch.opts_in,
        moved: winners_moves,
        copies: BTreeMap::new(),
    };
    Decision { outcome, winner }
}
