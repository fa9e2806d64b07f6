//! Runs the four proofs on a kernel and its callees.

use std::collections::BTreeSet;

use index_vec::IndexVec;

use super::address::{self, Slab};
use super::flow::{self, RowsByFunction};
use super::rejection::{Reason, Rejection};
use super::{order, trace};
use crate::code::{BlockId, Code, Instr};

/// One function before and after a rewrite.
#[derive(Clone, Copy)]
pub(in crate::demote) struct Versions<'a> {
    pub original: &'a Code,
    /// For each block, the indices of the original instructions in the order in which they are claimed to run now.
    pub order: &'a IndexVec<BlockId, Vec<usize>>,
    pub rewritten: &'a Code,
}

#[derive(Debug, thiserror::Error)]
#[error("in `{function}`, {rejection}")]
pub(in crate::demote) struct Fault {
    function: String,
    pub(super) rejection: Rejection,
}

/// Callees come first and the kernel last.
pub(in crate::demote) fn check(functions: &[Versions<'_>], slab: &Slab<'_>) -> Result<(), Fault> {
    let mut rows = RowsByFunction::default();
    for (index, versions) in functions.iter().enumerate() {
        check_function(*versions, &functions[index + 1..], slab, &mut rows)
            .map_err(|rejection| Fault { function: versions.original.name.clone(), rejection })?;
    }
    Ok(())
}

/// `later` are the functions that may call this one. `rows` has the rows of the earlier ones, and gains this one's.
fn check_function<'a>(
    Versions { original, order, rewritten }: Versions<'a>,
    later: &[Versions<'_>],
    slab: &Slab<'_>,
    rows: &mut RowsByFunction<'a>,
) -> Result<(), Rejection> {
    let in_kernel = later.is_empty();
    let reordered = order::check(original, order, in_kernel)?;
    let trace = trace::build(original, &reordered, rewritten, slab, in_kernel)?;

    let mut own_rows = trace.rows.clone();
    let callees: BTreeSet<&str> = original.instrs().filter_map(Instr::callee).collect();
    for callee in callees {
        // A function that runs beneath itself would overwrite its own slots.
        if callee == original.name || later.iter().any(|caller| caller.original.name == callee) {
            return Err(Rejection::new(Reason::Recursive, format!("the call to `{callee}`")));
        }
        own_rows.extend(rows.get(callee).into_iter().flatten());
    }
    rows.insert(&original.name, own_rows);

    address::check_rows(&rows.values().flatten().copied().collect(), slab)?;
    flow::check(&trace, rows)
}
