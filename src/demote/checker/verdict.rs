//! Runs the four proofs on a kernel and its callees.

use std::collections::BTreeSet;

use index_vec::IndexVec;

use super::address::{self, Row, SlabBounds};
use super::flow::{self, RowsByFunction};
use super::rejection::{Reason, Rejection};
use super::{order, trace};
use crate::code::{BlockId, Code, Instr};
use crate::diagnostic::Named;

/// One function before and after a rewrite.
#[derive(Clone, Copy)]
pub(crate) struct Versions<'a> {
    pub original: &'a Code,
    /// For each block, the indices of the original instructions in the order in which they are claimed to run now.
    pub order: &'a IndexVec<BlockId, Vec<usize>>,
    pub rewritten: &'a Code,
}

#[derive(Debug, thiserror::Error)]
#[error("in {}, {rejection}", Named(.function))]
pub(crate) struct Fault {
    function: String,
    pub(super) rejection: Rejection,
}

/// Callees come first, and the kernel last if there is one. A callee that is not listed must not access the slab.
pub(crate) fn check(functions: &[Versions<'_>], slab: &SlabBounds<'_>, ends_in_kernel: bool) -> Result<(), Fault> {
    let mut progress = ProofState {
        unproved: functions.iter().map(|versions| versions.original.name.as_str()).collect(),
        rows: RowsByFunction::default(),
        all_rows: BTreeSet::new(),
    };
    for (index, versions) in functions.iter().enumerate() {
        let in_kernel = ends_in_kernel && index + 1 == functions.len();
        check_function(*versions, in_kernel, slab, &mut progress)
            .map_err(|rejection| Fault { function: versions.original.name.clone(), rejection })?;
        progress.unproved.remove(versions.original.name.as_str());
    }
    Ok(())
}

/// What the proofs of the earlier functions leave for the later ones.
struct ProofState<'a> {
    /// The present function, and those that may call it.
    unproved: BTreeSet<&'a str>,
    rows: RowsByFunction<'a>,
    /// The union of `rows`.
    all_rows: BTreeSet<Row>,
}

fn check_function<'a>(
    Versions { original, order, rewritten }: Versions<'a>,
    in_kernel: bool,
    slab: &SlabBounds<'_>,
    ProofState { unproved, rows, all_rows }: &mut ProofState<'a>,
) -> Result<(), Rejection> {
    let reordered = order::check(original, order, in_kernel)?;
    let trace = trace::build(original, &reordered, rewritten, slab, in_kernel)?;

    let mut own_rows = trace.rows.clone();
    let callees: BTreeSet<&str> = original.instrs().filter_map(Instr::callee).collect();
    for callee in callees {
        // A function that runs beneath itself would overwrite its own slots.
        if unproved.contains(callee) {
            return Err(Rejection::new(Reason::Recursive, format!("the call to `{callee}`")));
        }
        own_rows.extend(rows.get(callee).into_iter().flatten());
    }
    all_rows.extend(&own_rows);
    rows.insert(&original.name, own_rows);

    address::check_rows(all_rows, slab)?;
    flow::check(&trace, rows)
}
