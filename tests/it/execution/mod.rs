//! These tests run what regroom emits in the tests' own interpreter, and compare the results with the untouched kernel's.

mod examples;
mod from_ptx;
mod from_source;
mod passes;
mod usual_block;

use std::ops::Range;

use crate::interpreter::{self, Launch, Outcome};

/// Returns the seeds in `REGROOM_SEEDS`, such as `100..2000`, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("REGROOM_SEEDS") else { return 0..count };
    let (first, end) = range.split_once("..").expect("REGROOM_SEEDS is FIRST..END");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "REGROOM_SEEDS holds no seed, so nothing would be tested");
    seeds
}

/// Runs a kernel that must not fail. `what` names it in the message.
#[track_caller]
pub fn execute(ptx: &str, launch: &Launch, what: &str) -> Outcome {
    match interpreter::run(ptx, launch) {
        Ok(outcome) => outcome,
        Err(error) => panic!("{what}: {error:#}\nthe kernel is in {}", keep(ptx, what)),
    }
}

/// Saves the text of a kernel that failed, and returns its path.
pub fn keep(ptx: &str, what: &str) -> String {
    let name = what.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let path = format!("{}/{name}.ptx", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, ptx).unwrap();
    path
}

/// Returns how often the threads reloaded a demoted value. Where none did, a comparison says nothing about the slab.
pub fn reloads(outcome: &Outcome) -> u64 {
    outcome.shared_loads.iter().filter(|(array, _)| array.contains("regroom")).map(|(_, loads)| loads).sum()
}
