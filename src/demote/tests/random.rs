//! On random functions, the planner's rewrites must pass the checker and behave, and faults that misbehave must not pass.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::case::{Case, ROW};
use super::generate;
use super::interpret::{SymbolicValue, effects};
use crate::code::Window;
use crate::demote::job::Policy;
use crate::mir::{Function, Instr, InstrId};

/// Returns how many random functions to try. The variable is the one that the property tests read too.
fn case_count() -> u64 {
    // With fewer, some kinds of instruction or of harm would not come up.
    const FEWEST: u64 = 100;
    std::env::var("PROPTEST_CASES").map_or(600, |count| count.parse::<u64>().unwrap().max(FEWEST))
}

fn random_case(seed: u64) -> Case {
    let mut rng = Rng::with_seed(!seed);
    let policy = Policy { predicates: rng.u32(1..4), packs: rng.bool(), ..Policy::new(rng.u32(8..40), rng.u32(..5)) };
    let rows = if rng.u8(..4) == 0 { rng.u64(..24) } else { 1000 };
    Case::new(generate::functions(seed), policy, rows)
}

/// Returns whether `rewritten` has the original's side effects, with the same operands, on a few random paths.
fn behaves(case: &Case, rewritten: &[Function]) -> bool {
    (0..6).all(|path| {
        let expected = effects(&case.originals, path);
        let found = effects(rewritten, path);
        expected.len() == found.len()
            && expected.iter().zip(&found).all(|(old, new)| old == new || *old == SymbolicValue::Undefined)
    })
}

fn inserted(function: &Function) -> impl Iterator<Item = (InstrId, &Instr)> {
    function.instrs().filter(|(_, instr)| instr.origin().is_none())
}

#[test]
fn random_rewrites_pass_and_behave() {
    let mut opcodes = BTreeSet::new();
    for seed in 0..case_count() {
        let case = random_case(seed);
        assert!(behaves(&case, &case.rewritten), "seed {seed}");
        opcodes.extend(case.rewritten.iter().flat_map(inserted).map(|(_, instr)| instr.opcode().to_owned()));
    }
    for needed in [
        "LD_i16",
        "LD_i32",
        "LD_i64",
        "LDV_i32_v2",
        "LDV_i32_v4",
        "LDV_i64_v2",
        "V2I32toI64",
        "V2I64toI128",
        "SELP_b32ii",
        "ADD64rr",
    ] {
        assert!(opcodes.contains(needed), "the generator never needs {needed}");
    }
}

/// The checker holds each of these plans to its window.
#[test]
fn random_rewrites_keep_to_any_window() {
    let mut reloads = 0;
    for seed in 0..case_count() {
        let mut rng = Rng::with_seed(!seed);
        let functions = generate::functions(seed);
        let blocks = functions.last().unwrap().blocks.iter();
        let window = Window(blocks.map(|_| (0..8).map(|_| rng.u8(..4) > 0).collect()).collect());
        let policy = Policy { packs: rng.bool(), ..Policy::new(rng.u32(8..40), rng.u32(..5)) };
        let case = Case::within(functions, policy, 1000, Some(&window));
        assert!(behaves(&case, &case.rewritten), "seed {seed}");
        reloads += case.summary.loads;
    }
    assert!(reloads > 0);
}

/// A fault damages a block at one of its inserted instructions.
type Mutation = fn(&mut Vec<Instr>, usize, &mut Rng);

fn offset(access: &Instr) -> i64 {
    access.text().rsplit(", ").next().unwrap().parse().unwrap()
}

fn with_offset(access: &Instr, offset: i64) -> Instr {
    Instr::build(&format!("{}, {offset}", access.text().rsplit_once(", ").unwrap().0))
}

const NEXT_ROW: Mutation = |instrs, at, _| instrs[at] = with_offset(&instrs[at], offset(&instrs[at]) + ROW as i64);

const DROPPED: Mutation = |instrs, at, _| {
    instrs.remove(at);
};

const EARLIER: Mutation = |instrs, at, rng| instrs[rng.usize(..=at)..=at].rotate_right(1);

const SWAPPED_HALVES: Mutation = |instrs, at, _| {
    let (start, halves) = instrs[at].text().split_once("toI").unwrap();
    let (bits, halves) = halves.split_once(' ').unwrap();
    let (low, high) = halves.split_once(", ").unwrap();
    instrs[at] = Instr::build(&format!("{start}toI{bits} {high}, {low}"));
};

const SWAPPED_LANES: Mutation = |instrs, at, _| {
    let (opcode, operands) = instrs[at].text().split_once(' ').unwrap();
    let mut operands: Vec<&str> = operands.split(", ").collect();
    operands.swap(0, 1);
    instrs[at] = Instr::build(&format!("{opcode} {}", operands.join(", ")));
};

const SHARED_SLOT: Mutation = |instrs, at, rng| {
    let from = offset(&instrs[at]);
    let to = from - ROW as i64 * rng.i64(1..3);
    for instr in instrs {
        if instr.origin().is_none() && instr.opcode().ends_with("_i32") && offset(instr) == from {
            *instr = with_offset(instr, to);
        }
    }
};

/// Applies `fault` at one inserted instruction whose opcode starts with `opcode`, if there is any.
fn plant(case: &Case, opcode: &str, fault: Mutation, rng: &mut Rng) -> Option<Vec<Function>> {
    let mut faulty = case.rewritten.clone();
    let function = &mut faulty[rng.usize(..case.rewritten.len())];
    let sites = inserted(function).filter(|(_, instr)| instr.opcode().starts_with(opcode));
    let at = rng.choice(sites.map(|(at, _)| at).collect::<Vec<_>>())?;
    fault(&mut function.blocks[at.block].instrs, at.index, rng);
    Some(faulty)
}

#[test]
fn planted_faults_that_do_harm_are_caught() {
    let faults = [
        ("a reload at a wrong offset", "LD_", NEXT_ROW),
        ("a spill at a wrong offset", "ST_", NEXT_ROW),
        ("a dropped spill", "ST_", DROPPED),
        ("a spill before its value", "ST_", EARLIER),
        ("a reload before its spill", "LD_", EARLIER),
        ("a dropped rematerialisation", "ADD", DROPPED),
        ("swapped halves", "V2I", SWAPPED_HALVES),
        ("swapped lanes", "STV_", SWAPPED_LANES),
        ("two live values in one slot", "ST_i32", SHARED_SLOT),
    ];
    let cases: Vec<Case> = (0..case_count() / 4).map(random_case).collect();
    assert!(cases.iter().all(|case| case.passes_check(&case.rewritten)));

    for (name, opcode, fault) in faults {
        let mut harmful = 0;
        for (case, seed) in cases.iter().cycle().zip(0..3 * cases.len() as u64) {
            let Some(faulty) = plant(case, opcode, fault, &mut Rng::with_seed(seed)) else { continue };
            if !behaves(case, &faulty) {
                harmful += 1;
                assert!(!case.passes_check(&faulty), "{name} passes, seed {seed}");
            }
        }
        assert!(harmful >= cases.len() / 15, "only {harmful} cases of {name}");
    }
}
