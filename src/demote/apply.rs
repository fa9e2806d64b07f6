//! Has a plan written into the functions, and lets nothing through that the checker has not proved.

use super::checker::{self, SlabBounds, Versions};
use super::job::{Job, Moved, Policy, Summary};
use super::plan::{Plan, plan};
use crate::Error;
use crate::code::Language;

pub(crate) struct Demoted<F> {
    /// These are in the order of [`Job::functions`]. `None` stands for a function that is unchanged.
    pub functions: Vec<Option<F>>,
    pub summary: Summary,
    pub moved: Vec<Moved>,
}

/// Plans, writes and checks. Whoever adopts the result gives the slab its [`Summary::slab_bytes`].
///
/// `sources` are the functions that those of `job` were decoded from.
pub(crate) fn demote<F: Language>(job: &Job<'_>, sources: &[&F], policy: Policy) -> Result<Demoted<F>, Error> {
    let plan = plan(job, policy)?;

    let mut functions = Vec::new();
    for (source, planned) in sources.iter().zip(&plan.functions) {
        functions.push(match &planned.edits {
            Some(edits) => Some(source.write(edits)?),
            None => None,
        });
    }

    check(job, &plan, &functions)?;
    Ok(Demoted { functions, summary: plan.summary, moved: plan.moved })
}

/// Checks what was written. Of the plan, the checker sees only the claimed order of each block and the slab's size.
pub(super) fn check<F: Language>(job: &Job<'_>, plan: &Plan, written: &[Option<F>]) -> Result<(), Error> {
    let mut read_back = Vec::new();
    for function in written {
        read_back.push(match function {
            Some(function) => Some(function.read_back()?),
            None => None,
        });
    }

    let mut versions = Vec::new();
    for (index, original) in job.functions.iter().enumerate() {
        let rewritten = read_back[index].as_ref().unwrap_or(original);
        versions.push(Versions { original, order: &plan.functions[index].order, rewritten });
    }
    let slab = SlabBounds {
        name: job.slab,
        start: job.start.into(),
        has_arrays: job.has_arrays,
        bytes: plan.summary.slab_bytes,
        threads: job.threads,
        one_dimensional: job.one_dimensional,
        window: job.window,
    };
    checker::check(&versions, &slab, true).map_err(|fault| {
        Error::refused(format!("a rewrite failed its check, so nothing was emitted; this is a bug in regroom: {fault}"))
    })
}
