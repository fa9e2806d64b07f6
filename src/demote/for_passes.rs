//! Lends the rewriter and the checker to a user's pass, one function at a time.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use super::apply::demote;
use super::checker::{self, Versions};
use super::job::{Job, Policy};
use super::steps::Steps;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Language, VReg};

/// This is more units than any function has, and more bytes than any GPU has.
const UNLIMITED: u32 = 1 << 24;

/// The shared array that a pass keeps values in, with the launches that it is sized for.
pub(crate) struct OwnSlab<'a> {
    pub name: &'a str,
    pub threads: u32,
    pub one_dimensional: bool,
}

/// Returns the registers that a function writes, and whose values can go through memory without harm.
pub(crate) fn demotable(analysis: &Analysis) -> Vec<VReg> {
    let steps = Steps::new(analysis);
    let written = analysis.code.definition_counts();
    let can_go =
        |&register: &VReg| written[register] > 0 && analysis.class(register).is_some() && !steps.is_pinned(register);
    written.indices().filter(can_go).collect()
}

/// Demotes `values` in a kernel. Returns the proved result, unless nothing changes, and the bytes that the slab needs.
pub(crate) fn demote_values<F: Language>(
    kernel: &F,
    code: &Arc<Code>,
    values: &FixedBitSet,
    slab: &OwnSlab<'_>,
    granule: u64,
) -> Result<(Option<F>, u64), Error> {
    let job = Job {
        functions: std::slice::from_ref(code),
        spilled: std::slice::from_ref(values),
        slab: slab.name,
        start: 0,
        threads: slab.threads,
        one_dimensional: slab.one_dimensional,
        // Whether the slab fits is checked with all other sizes, after the last pass.
        budget_bytes: UNLIMITED.into(),
        granule,
        window: None,
    };
    let policy = Policy { predicates: UNLIMITED, is_users_choice: true, ..Policy::new(UNLIMITED, Policy::FREE) };
    let mut demoted = demote(&job, &[kernel], policy)?;
    Ok((demoted.functions.pop().flatten(), demoted.summary.slab_bytes))
}

/// Proves that `rewritten` computes what `original` does. `order` is the claimed order of each block's instructions.
pub(crate) fn prove(
    original: &Code,
    order: &IndexVec<BlockId, Vec<usize>>,
    rewritten: &Code,
    (slab, bytes): (&OwnSlab<'_>, u64),
    in_kernel: bool,
) -> Result<(), Error> {
    let slab = checker::SlabBounds {
        name: slab.name,
        start: 0,
        bytes,
        threads: slab.threads,
        one_dimensional: slab.one_dimensional,
        window: None,
    };
    checker::check_alone(Versions { original, order, rewritten }, &slab, in_kernel)
        .map_err(|fault| Error::refused(format!("the checker cannot prove that it preserves values: {fault}")))
}
