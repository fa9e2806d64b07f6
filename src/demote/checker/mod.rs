//! Proves a rewrite from the instructions alone. It knows nothing of the plan and shares no logic with the planner.
//!
//! It proves four things about each function.
//!
//! 0. **Order** ([`order`]). After reordering, each instruction reads the same definitions, and those with side effects
//!    follow each other as before. The reordered function is the original for the rest of the proof.
//! 1. **Shape** ([`trace`]). The blocks and edges are the original's. The original instructions are there in their
//!    order, except for some without side effects. Every other instruction is one of a few known forms, and stands
//!    outside call sequences and before the branches.
//! 2. **Ownership** ([`address`]). Every inserted access is at `slab + row + width × thread`, where `thread` is the
//!    thread's number in its block. Each row lies inside the slab, and any two rows of a kernel and its callees are
//!    the same or disjoint. So a slot belongs to one thread, and threads can be reasoned about one at a time.
//! 3. **Values** ([`flow`]). On every path, each operand of an original instruction receives the value that it
//!    received in the original.

mod address;
mod flow;
mod order;
mod trace;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use self::address::Row;
use crate::mir::{Function, Instr, VReg};
use crate::target::nvptx;

/// What a launch guarantees.
pub(super) struct Slab<'a> {
    pub name: &'a str,
    pub bytes: u64,
    /// The most threads in a block.
    pub threads: u32,
    pub one_dimensional: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("in `{function}`, {problem}")]
pub(super) struct Fault {
    function: String,
    problem: String,
}

fn at(instr: &Instr, problem: impl std::fmt::Display) -> String {
    format!("`{instr}` {problem}")
}

/// The three states of one function.
#[derive(Clone, Copy)]
pub(super) struct Versions<'a> {
    pub original: &'a Function,
    pub reordered: &'a Function,
    pub rewritten: &'a Function,
}

/// Callees come first and the kernel last.
pub(super) fn check(functions: &[Versions<'_>], slab: &Slab<'_>) -> Result<(), Fault> {
    let mut written_by: FxHashMap<&str, BTreeSet<Row>> = FxHashMap::default();
    let mut all_rows = BTreeSet::new();
    for (index, &Versions { original, reordered, rewritten }) in functions.iter().enumerate() {
        let fault = |problem| Fault { function: original.name().to_owned(), problem };
        let in_kernel = index + 1 == functions.len();
        order::check(original, reordered, in_kernel).map_err(fault)?;
        let trace = trace::build(reordered, rewritten, slab, in_kernel).map_err(fault)?;

        let mut rows = trace.rows.clone();
        for callee in &trace.callees {
            let is_later = functions[index..].iter().any(|function| function.original.name() == callee);
            if is_later {
                return Err(fault(format!("the call to `{callee}` may be recursive")));
            }
            rows.extend(written_by.get(callee.as_str()).into_iter().flatten());
        }
        all_rows.extend(&rows);
        address::check_rows(&all_rows, slab).map_err(fault)?;
        flow::check(&trace, &written_by).map_err(fault)?;
        written_by.insert(original.name(), rows);
    }
    Ok(())
}

/// The registers that an instruction goes on using after it has been issued.
fn asynchronous_registers(function: &Function) -> rustc_hash::FxHashSet<VReg> {
    let instrs = function.instrs().map(|(_, instr)| instr).filter(|instr| nvptx::is_asynchronous(instr));
    instrs.flat_map(|instr| instr.defs().chain(instr.uses())).collect()
}

/// Follows a block, to tell where nothing may be put: inside a call sequence, or after a branch.
#[derive(Default)]
struct Sequence {
    open_calls: i32,
    has_branched: bool,
}

impl Sequence {
    fn pass(&mut self, instr: &Instr) {
        self.open_calls += i32::from(instr.opcode() == "Callseq_Start") - i32::from(instr.opcode() == "Callseq_End");
        self.has_branched |= nvptx::is_terminator(instr);
    }

    fn is_open(&self) -> bool {
        self.open_calls > 0 || self.has_branched
    }
}
