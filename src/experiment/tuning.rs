//! `regroom tune` measures the search's cheapest few builds at each goal. This module builds them, and picks the winner.

use std::collections::BTreeSet;
use std::num::NonZeroU8;

use super::builder::{Builder, Code, NotBuilt};
use super::check::Checked;
use super::manifest::{Manifest, SlabKind, Sweep};
use super::plan::{Exactly, Run, RunnerKind, Variant};
use super::results::{Results, Row, Status};
use super::variants::{Build, goals, outcome_of};
use crate::Error;
use crate::request::Settings;
use crate::rewrite::Outcome;
use crate::search::{Candidate, Goal, Strategy, TunedFor};
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;

const CANDIDATES_PER_GOAL: usize = 2;
/// So many occupancy steps are tried unless the sweep names its goals.
const USUAL_STEPS: u8 = 3;
/// A smaller gain would not outlast a change of the inputs, even where the times have no spread at all.
const LEAST_GAIN: f64 = 0.01;

/// Refuses what would not end in one measured choice for each kernel.
pub(super) fn check_tunable(manifest: &Manifest, runner: RunnerKind, has_ptxas: bool) -> Result<(), Error> {
    if runner == RunnerKind::Static {
        return Err(Error::tool("tuning needs a GPU, or GPGPUSIM_ROOT and a [[simulator]] in the manifest"));
    }
    if !has_ptxas {
        return Err(Error::tool("tuning needs ptxas, which tells the candidates apart"));
    }
    for (index, simulator) in manifest.contents.simulators.iter().enumerate() {
        if runner == RunnerKind::GpgpuSim && (index > 0 || simulator.get_ref().count() > 1) {
            return Err(manifest.mistake(simulator, "tuning takes one simulator, with one value for each option"));
        }
    }
    for listed in &manifest.contents.kernels {
        let kernel = listed.get_ref();
        if let Some(second) = manifest.sweep_of(kernel).blocks.get(1) {
            return Err(manifest.mistake(second, "tuning takes one block size, since the host chooses that"));
        }
        if kernel.slab == SlabKind::Dynamic {
            return Err(manifest.mistake(listed, "tuning takes a static slab, which leaves the host as it is"));
        }
    }
    Ok(())
}

/// Refuses launches that the entry which tuning writes would rule out.
pub(super) fn check_launches(kernels: &[Checked<'_>], gpu: Gpu, settings: &Settings) -> Result<(), Error> {
    let mut seen = BTreeSet::new();
    for Checked { launches, compiled, .. } in kernels {
        let (Ok(compiled), [launch]) = (compiled, &launches[..]) else { continue };
        let symbol = &compiled.binding.call.entry;
        if !seen.insert(symbol) {
            return Err(Error::input(format!("tuning takes one launch of `{symbol}`, since it gets one entry")));
        }
        let Some(entry) = settings.entry_of(symbol, Some(Processor::Nvidia(gpu))) else { continue };
        let is_block_larger = entry.block.is_some_and(|block| launch.block.threads() > block.threads());
        if is_block_larger || entry.dynamic_shared.is_some_and(|bytes| launch.dynamic_shared > bytes) {
            let key = if is_block_larger { "block" } else { "dynamic_shared" };
            return Err(Error::input(format!(
                "{}: the manifest launches `{symbol}` with more than this entry's `{key}`; one of the two is wrong",
                entry.place
            )));
        }
    }
    Ok(())
}

pub(super) fn build_best(builder: &Builder<'_>, sweep: &Sweep, untouched: &Code) -> Vec<Build> {
    // The cost model is what tuning replaces, so the sweep's `auto` is no goal here.
    let mut sweep = Sweep { auto: false, ..sweep.clone() };
    let mut further = Vec::new();
    if sweep.steps.is_empty() && sweep.max_regs.is_empty() && sweep.blocks_per_sm.is_empty() && !sweep.no_spills {
        sweep.no_spills = true;
        sweep.steps = (1..=USUAL_STEPS).filter_map(NonZeroU8::new).collect();
        further = Goal::FOR_A_FRAME.to_vec();
    }

    let mut builds = Vec::new();
    for named in goals(builder, &sweep, untouched) {
        let Some(goal) = named.goal else { continue };
        match builder.compile_for(goal, Strategy::Best) {
            Ok(compiled) => {
                for (cap, candidate) in outcome_of(&compiled).map(cheapest).unwrap_or_default() {
                    builds.push(build_exactly(builder, cap, candidate));
                }
            }
            Err(reason) => builds.push(Build::without_code(Variant::Best, &named.name, reason)),
        }
    }
    for goal in further.into_iter().filter(|_| untouched.figures.local_bytes > Some(0)) {
        let Ok(compiled) = builder.compile_for(goal, Strategy::Best) else { continue };
        for (cap, candidate) in outcome_of(&compiled).map(cheapest).unwrap_or_default() {
            let name = Some((cap, candidate.to_string()));
            if builds.iter().all(|build| build.exactly.as_ref().map(|own| (own.max_regs, own.build.clone())) != name) {
                builds.push(build_exactly(builder, cap, candidate));
            }
        }
    }
    builds
}

/// Returns the search's winner, and the cheapest others that meet its limits and differ in their machine code.
fn cheapest(outcome: &Outcome) -> Vec<(u32, Candidate)> {
    let cap = outcome.limits.map_or(0, |limits| limits.registers);
    outcome.alternatives().into_iter().take(CANDIDATES_PER_GOAL).map(|(candidate, _)| (cap, candidate)).collect()
}

/// Builds the candidate by the same goal that the settings will give, so that what is measured is what will ship.
fn build_exactly(builder: &Builder<'_>, cap: u32, candidate: Candidate) -> Build {
    let variant = match candidate {
        _ if candidate.plan().is_some() || !candidate.arrays().is_empty() => Variant::Shared,
        _ if candidate.has_pragma() => Variant::Pragma,
        _ => Variant::Cap,
    };
    let compiled =
        builder.compile_for(Goal::Exactly { cap, candidate, tuned_for: TunedFor::default() }, Strategy::Best);
    let code: Result<Code, NotBuilt> = compiled.and_then(|compiled| builder.measure(&compiled, cap));
    let notes = code.as_ref().map(|code| code.notes.clone()).unwrap_or_default();
    let exactly = Some(Exactly { max_regs: cap, build: candidate.to_string() });
    Build { exactly, ..Build::new(variant, &format!("{cap} registers, {candidate}"), code, notes) }
}

/// What the measurements say of one kernel.
pub(crate) struct Choice<'a> {
    pub untouched: &'a Run,
    /// The fastest candidate that beats the untouched kernel by more than the noise, with its speed-up.
    pub winner: Option<(&'a Run, f64)>,
}

/// Returns a choice for each kernel that ran untouched. Only a candidate whose outputs are right has a speed-up.
pub(crate) fn choose(results: &Results) -> Vec<Choice<'_>> {
    let is_reference = |row: &&Row| row.run.variant == Variant::Untouched && row.status == Status::Ok;
    let mut choices = Vec::new();
    for reference in results.rows.iter().filter(is_reference).filter(|row| row.time().is_some()) {
        let mut winner: Option<(&Run, f64)> = None;
        for row in results.rows.iter().filter(|row| reference.run.is_reference_for(&row.run)) {
            if let Some(speedup) = row.speedup
                && let Some(noise) = noise(row)
                && speedup > 1.0 + noise.max(LEAST_GAIN)
                && winner.is_none_or(|(_, best)| speedup > best)
            {
                winner = Some((&row.run, speedup));
            }
        }
        choices.push(Choice { untouched: &reference.run, winner });
    }
    choices
}

/// Returns the share by which a speed-up is uncertain. On a GPU, only a job that has timed both kernels in turn knows it.
fn noise(row: &Row) -> Option<f64> {
    if row.metrics.contains_key("cycles") { Some(0.0) } else { row.metrics.get("noise").copied() }
}
