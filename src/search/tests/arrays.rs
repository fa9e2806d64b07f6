//! Tests which arrays move, and when a kernel gives up blocks.

use super::fake::{FREE, Fake, Reply, kernel_with, local, winner_of};
use crate::arrays::{Array, Index};
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::Kernel;

const LESS_LOCAL: Reply = Reply { other: -100, ..FREE };

fn array(bytes: u64, index: Index, accesses: f64, gain: f64) -> Array {
    Array { function: "k".into(), offset: 0, bytes, index, accesses, gain, obstacle: None, source: None }
}

/// The kernel has 16 blocks of 128 threads, which leave each thread 72 bytes of shared memory.
fn with_arrays(arrays: Vec<Array>) -> Kernel<'static> {
    Kernel { arrays, ..kernel_with(32, 128, 0) }
}

/// Returns what becomes of each array.
fn fates(kernel: Kernel<'static>, goal: Goal) -> Vec<String> {
    let conclusion = Fake::new(kernel, LESS_LOCAL).search(goal, Strategy::Best).unwrap();
    conclusion.array_reasons.into_iter().map(|reason| reason.unwrap_or_else(|| "moves".into())).collect()
}

#[test]
fn the_array_that_gains_most_gets_the_room_first() {
    let kernel = with_arrays(vec![array(64, Index::Alike, 10.0, 0.0), array(64, Index::DiffersOften, 80.0, 0.5)]);
    let found = fates(kernel.clone(), Goal::NoSpills);
    assert!(found[0].ends_with("leave 9 of 16 blocks per SM") && found[1] == "moves", "{found:?}");
    assert_eq!(fates(kernel, Goal::Arrays), ["moves", "moves"]);
}

#[test]
fn auto_gives_up_blocks_only_for_an_array_that_dominates_and_never_where_they_wait() {
    let kernel = |gain| with_arrays(vec![array(96, Index::DiffersOften, 10.0, gain)]);
    assert_eq!(fates(kernel(3.0), Goal::Auto), ["moves"]);
    assert_ne!(fates(kernel(0.6), Goal::Auto), ["moves"]);
    for goal in [Goal::Auto, Goal::Arrays] {
        assert_ne!(fates(Kernel { may_wait_for_grid: true, ..kernel(3.0) }, goal), ["moves"]);
    }
}

#[test]
fn an_array_takes_no_cache_from_a_busier_one_and_no_room_from_a_step() {
    let stack =
        Array { obstacle: Some("its address is compared".into()), ..array(256, Index::DiffersOften, 99.0, 0.0) };
    let found = fates(with_arrays(vec![stack, array(16, Index::DiffersOften, 10.0, 0.2)]), Goal::NoSpills);
    assert!(found[1].starts_with("another busy array stays"), "{found:?}");

    let crowded =
        |gain| Kernel { arrays: vec![array(160, Index::DiffersOften, 10.0, gain)], ..kernel_with(72, 128, 0) };
    assert!(fates(crowded(0.05), Goal::Auto)[0].ends_with("to better use"));
    assert_eq!(fates(crowded(0.5), Goal::Auto), ["moves"]);
}

#[test]
fn every_later_candidate_moves_the_arrays_too_and_a_build_that_does_not_help_is_dropped() {
    let kernel = Kernel { arrays: vec![array(16, Index::DiffersOften, 10.0, 0.5)], ..kernel_with(96, 256, 0) };
    let mut fake = Fake::new(kernel.clone(), Reply { static_shared: 4096, ..LESS_LOCAL });
    let conclusion = fake.search(Goal::Auto, Strategy::Best).unwrap();
    assert!(conclusion.trials.len() > 1 && conclusion.trials.iter().all(|trial| trial.candidate.arrays().contains(0)));

    let conclusion = Fake::new(kernel, FREE).with("move array 1", local(4)).search(Goal::Auto, Strategy::Best).unwrap();
    assert_eq!(winner_of(&conclusion), "cap");
    assert_eq!(conclusion.array_reasons, [Some("that build has no less local traffic".into())]);
}

#[test]
fn a_name_with_arrays_reads_back() {
    for name in ["move array 2", "move arrays 1, 64 + demote to 40 + recompute", "move array 1 + pragma"] {
        assert_eq!(name.parse::<crate::search::Candidate>().unwrap().to_string(), name);
    }
    for name in ["move", "move array 0", "move arrays 65", "move array", "cap + move array 1"] {
        assert!(name.parse::<crate::search::Candidate>().is_err(), "{name}");
    }
}
