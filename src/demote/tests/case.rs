//! Some functions and what the planner makes of them.

use std::sync::Arc;

use crate::code::{self, Code, Window};
use crate::demote::apply::{check, demote};
use crate::demote::job::{Job, Policy, Summary};
use crate::demote::plan::plan;
use crate::mir::Function;
use crate::target::Target;

const THREADS: u32 = 96;
/// A narrow row of the slab has this many bytes.
pub const ROW: u64 = 4 * THREADS as u64;

pub struct Case {
    /// Callees come first and the kernel last.
    pub originals: Vec<Function>,
    pub rewritten: Vec<Function>,
    pub summary: Summary,
    decoded: Vec<Arc<Code>>,
    policy: Policy,
    rows: u64,
}

impl Case {
    /// Demotes into a slab of at most `rows` narrow rows.
    pub fn new(originals: Vec<Function>, policy: Policy, rows: u64) -> Self {
        Self::within(originals, policy, rows, None)
    }

    pub fn within(originals: Vec<Function>, policy: Policy, rows: u64, window: Option<&Window>) -> Self {
        let decoded: Vec<Arc<Code>> = originals.iter().map(|function| Arc::new(decode(function))).collect();
        let sources: Vec<&Function> = originals.iter().collect();
        let demoted = match demote(&Job { window, ..job(&decoded, rows) }, &sources, policy) {
            Ok(demoted) => demoted,
            Err(error) => panic!("{error}\n{policy:?}\n{}", originals.last().unwrap()),
        };
        assert!(demoted.summary.slab_bytes <= rows * ROW);

        let versions = demoted.functions.into_iter().zip(&originals);
        let rewritten = versions.map(|(new, old)| new.unwrap_or_else(|| old.clone())).collect();
        Self { originals, rewritten, summary: demoted.summary, decoded, policy, rows }
    }

    /// Returns whether the checker would take `written` in the place of what was really written.
    pub fn passes_check(&self, written: &[Function]) -> bool {
        let job = job(&self.decoded, self.rows);
        let written: Vec<Option<Function>> = written.iter().cloned().map(Some).collect();
        check(&job, &plan(&job, self.policy).unwrap(), &written).is_ok()
    }
}

pub fn decode(function: &Function) -> Code {
    code::mir::decode(function, Target::Nvptx).unwrap()
}

fn job(functions: &[Arc<Code>], rows: u64) -> Job<'_> {
    Job {
        has_arrays: false,
        functions,
        spilled: &[],
        slab: "slab",
        start: 0,
        threads: THREADS,
        one_dimensional: false,
        budget_bytes: rows * ROW,
        granule: 16,
        window: None,
    }
}
