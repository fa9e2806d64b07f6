//! Runs llc until the slabs' sizes have settled and every kernel that is left has been proved.

use std::collections::BTreeMap;

use super::build::Build;
use super::job::{Job, SpillsInLds, Wish};
use crate::Error;
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::front::Session;
use crate::ir::LdsSlab;
use crate::lds::{Edits, Obstacle};
use crate::shared::SharedTable;

/// After this many runs a slab keeps its size, whatever the spills are.
const RUNS_TO_SETTLE: usize = 3;

pub(in crate::rewrite) struct Rewritten {
    pub ir: Vec<u8>,
    pub assembly: String,
    pub object: Vec<u8>,
    pub table: SharedTable,
    pub kernels: BTreeMap<String, SpillsInLds>,
}

/// Returns `None` if no kernel is changed. `ir` has the sizes of `table`, in which the slabs are still cancelled.
pub(in crate::rewrite) fn move_spills(
    session: &Session,
    ir: &[u8],
    table: &SharedTable,
    wishes: &[Wish<'_>],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Option<Rewritten>, Error> {
    let mut leave = |wish: &Wish<'_>, Obstacle(reason)| {
        warnings.push(Diagnostic::new(DiagnosticKind::LeftAlone, reason).about(&wish.kernel.name));
    };
    let (text, remarks) = session.compile_with_frames(ir)?;
    let untouched = Build::read(&text, &remarks);
    let mut jobs = Vec::new();
    for wish in wishes {
        match Job::new(session, wish, &untouched) {
            Ok(job) => jobs.extend(job),
            Err(obstacle) => leave(wish, obstacle),
        }
    }

    let mut runs = 1;
    while !jobs.is_empty() {
        runs += 1;
        match attempt(session, ir, table, &mut jobs, runs <= RUNS_TO_SETTLE)? {
            Attempt::Done(rewritten) => return Ok(Some(*rewritten)),
            Attempt::Again(obstacles) => {
                for (index, obstacle) in obstacles.into_iter().rev() {
                    leave(jobs.remove(index).wish, obstacle);
                }
            }
        }
    }
    Ok(None)
}

enum Attempt {
    Done(Box<Rewritten>),
    /// A slab has another size now, or the jobs at these indices have failed.
    Again(BTreeMap<usize, Obstacle>),
}

fn attempt(
    session: &Session,
    ir: &[u8],
    table: &SharedTable,
    jobs: &mut [Job<'_>],
    may_resize: bool,
) -> Result<Attempt, Error> {
    let mut table = table.clone();
    let slabs: Vec<LdsSlab> = jobs.iter().map(|job| job.declare(&mut table)).collect();
    let (ir, addresses) = session.declare_lds_slabs(ir, &table, &slabs)?;
    let (text, remarks) = session.compile_with_frames(&ir)?;
    let build = Build::read(&text, &remarks);

    let (mut edits, mut obstacles, mut written) = (Edits::default(), BTreeMap::new(), Vec::new());
    for (index, job) in jobs.iter_mut().enumerate() {
        match job.write(&build, addresses.get(&job.wish.kernel.name).copied(), may_resize, &mut edits) {
            Ok(kernel) => written.extend(kernel),
            Err(obstacle) => {
                obstacles.insert(index, obstacle);
            }
        }
    }
    if written.len() < jobs.len() {
        return Ok(Attempt::Again(obstacles));
    }

    let assembly = edits.apply(&build.assembly.lines);
    let edited = Build::read(&assembly, "");
    let mut kernels = BTreeMap::new();
    for (index, (job, (kernel, plan))) in jobs.iter().zip(&written).enumerate() {
        match job.judge(kernel, plan, &edited) {
            Ok(outcome) => {
                kernels.insert(job.wish.kernel.name.clone(), outcome);
            }
            Err(obstacle) => {
                obstacles.insert(index, obstacle);
            }
        }
    }
    if !obstacles.is_empty() {
        return Ok(Attempt::Again(obstacles));
    }

    // The assembler finds what the text does not show, such as a branch that no longer reaches its label.
    match session.assemble(&assembly, written[0].0.wave_size == 32)? {
        Ok(object) => Ok(Attempt::Done(Box::new(Rewritten { ir, assembly: assembly.clone(), object, table, kernels }))),
        Err(rejection) => {
            let lines_of = |job: &Job<'_>| Some(edited.assembly.function(&job.wish.kernel.name)?.lines.clone());
            let culprit = jobs
                .iter()
                .position(|job| lines_of(job).zip(rejection.line).is_some_and(|(own, line)| own.contains(&line)));
            let obstacle = Obstacle(format!("llvm-mc does not assemble the result: {}", rejection.message));
            let failed = culprit.map_or(0..jobs.len(), |index| index..index + 1);
            Ok(Attempt::Again(failed.map(|index| (index, obstacle.clone())).collect()))
        }
    }
}
