//! Pins the limits that each goal leads to, and the goals that lead to no build at all.

use super::fake::{FREE, Fake, Reply, TO_64, kernel, kernel_with, winner_of, with_dynamic_shared};
use crate::ErrorKind;
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::{Kernel, Launch};
use crate::search::limits::Limits;

const KIB: u64 = 1024;

fn limits(kernel: Kernel<'static>, goal: Goal) -> Limits {
    Fake::new(kernel, FREE).search(goal, Strategy::Best).unwrap().limits.unwrap()
}

/// Returns the notes of a search that must build nothing.
fn why_left_alone(kernel: Kernel<'static>, goal: Goal) -> Vec<String> {
    let mut fake = Fake::new(kernel, FREE);
    let conclusion = fake.search(goal, Strategy::Best).unwrap();
    assert!(fake.batches.is_empty() && conclusion.winner.is_none());
    conclusion.notes
}

/// Asserts that the search fails before it builds anything, with a message that has `words` in it.
#[track_caller]
fn assert_fails(kernel: Kernel<'static>, goal: Goal, strategy: Strategy, kind: ErrorKind, words: &str) {
    let mut fake = Fake::new(kernel, FREE);
    let error = fake.search(goal, strategy).err().expect("the search fails");
    assert!(fake.batches.is_empty());
    assert_eq!(error.kind(), kind);
    assert!(error.to_string().starts_with("`k`: ") && error.to_string().contains(words), "{error}");
}

#[test]
fn a_number_of_blocks_becomes_the_highest_cap_that_allows_them() {
    let expected =
        Limits { registers: 64, blocks: Some(4), slab_budget: 40 * KIB, slab_granule: 16, dynamic_start: None };
    assert_eq!(limits(kernel(), Goal::BlocksPerSm(4)), expected);
    assert_eq!(limits(kernel(), TO_64), expected);
}

#[test]
fn the_slab_gets_what_the_blocks_leave_over() {
    assert_eq!(limits(kernel_with(96, 256, 1000), TO_64).slab_budget, 40 * KIB - 1008);
    assert_eq!(limits(Kernel { has_fixed_addresses: true, ..kernel() }, TO_64).slab_budget, 0);
    // Three blocks would have room for more than a kernel may declare.
    assert_eq!(limits(kernel(), Goal::BlocksPerSm(3)).slab_budget, 48 * KIB);

    let beside_dynamic = limits(with_dynamic_shared(kernel(), Some(8192)), TO_64);
    assert_eq!(beside_dynamic.slab_budget, 32 * KIB);
    assert_eq!(beside_dynamic.slab_granule, KIB);
}

#[test]
fn a_kernel_that_meets_its_goal_is_left_alone() {
    assert_eq!(why_left_alone(kernel(), Goal::MaxRegisters(96)), ["it is already within 96 registers"]);
    assert_eq!(why_left_alone(kernel(), Goal::BlocksPerSm(2)), ["it already has 2 blocks per SM"]);
    assert_eq!(
        why_left_alone(kernel_with(32, 256, 0), Goal::Auto),
        ["its 8 blocks per SM are limited by warps, and fewer registers would not help"]
    );
}

#[test]
fn an_unreachable_goal_names_the_nearest() {
    let refused = |kernel, goal, words| assert_fails(kernel, goal, Strategy::Best, ErrorKind::Refused, words);
    refused(kernel(), Goal::MaxRegisters(23), "23 registers cannot be reached; the nearest is 24");
    refused(kernel(), Goal::BlocksPerSm(9), "the nearest is 8, limited by warps");
    refused(kernel_with(96, 256, 48 * KIB), Goal::BlocksPerSm(4), "the nearest is 3, limited by shared memory");
}

#[test]
fn only_the_cap_does_without_a_known_launch() {
    let no_block = Kernel { launch: Launch { block: None, ..kernel().launch }, ..kernel() };
    let no_dynamic_size = with_dynamic_shared(kernel(), None);

    for (kernel, flag) in [(no_block, "--block"), (no_dynamic_size, "--dynamic-shared")] {
        for goal in [TO_64, Goal::BlocksPerSm(4), Goal::Auto] {
            assert_fails(kernel.clone(), goal, Strategy::Best, ErrorKind::Input, flag);
        }
        assert_fails(kernel.clone(), Goal::BlocksPerSm(4), Strategy::Cap, ErrorKind::Input, flag);
        assert_eq!(Fake::new(kernel, FREE).order(TO_64, Strategy::Cap), ["cap"]);
    }
}

#[test]
fn setmaxnreg_is_never_capped() {
    let kernel = Kernel { uses_setmaxnreg: true, ..kernel() };
    assert_fails(kernel.clone(), TO_64, Strategy::Cap, ErrorKind::Refused, "setmaxnreg");
    assert!(why_left_alone(kernel.clone(), Goal::Auto)[0].contains("setmaxnreg"));
    assert_eq!(why_left_alone(kernel, Goal::MaxRegisters(96)), ["it is already within 96 registers"]);
}

#[test]
fn the_pragma_is_refused_beside_fixed_addresses() {
    let kernel = Kernel { has_fixed_addresses: true, ..kernel() };
    assert_fails(kernel, TO_64, Strategy::Pragma, ErrorKind::Refused, "the pragma cannot be used");
}

#[test]
fn an_estimate_that_meets_the_goal_narrowly_gets_the_cap() {
    let estimated = Kernel { measured: None, ..kernel() };
    let conclusion = Fake::new(estimated.clone(), FREE).search(Goal::MaxRegisters(143), Strategy::Demote).unwrap();
    assert_eq!(winner_of(&conclusion), "cap");

    // The estimate is trusted if half as much again still meets the goal, or if the kernel's own bound does.
    assert_eq!(why_left_alone(estimated.clone(), Goal::MaxRegisters(144)), ["it is already within 144 registers"]);
    let bounded = Kernel { register_bound: Some(100), ..estimated };
    assert_eq!(why_left_alone(bounded, Goal::MaxRegisters(100)), ["it is already within 100 registers"]);
}

#[test]
fn caveats_are_reported_only_if_something_is_built() {
    let kernel = Kernel { caveats: vec!["`f` is left alone".into()], ..kernel() };
    assert_eq!(Fake::new(kernel.clone(), FREE).search(TO_64, Strategy::Best).unwrap().notes, ["`f` is left alone"]);
    assert_eq!(why_left_alone(kernel, Goal::MaxRegisters(96)), ["it is already within 96 registers"]);
}

#[test]
fn the_user_is_told_when_the_slab_makes_the_host_opt_in() {
    let notes = |dynamic_shared, static_shared| {
        let mut fake = Fake::new(with_dynamic_shared(kernel(), Some(dynamic_shared)), Reply { static_shared, ..FREE });
        fake.search(Goal::BlocksPerSm(3), Strategy::Demote).unwrap().notes
    };
    assert!(notes(46 * 1024, 3 * KIB)[0].contains("now 50176 bytes, over 48 KiB"));
    assert!(notes(46 * 1024, 2 * KIB).is_empty());
    // The host has had to opt in all along.
    assert!(notes(49 * 1024, KIB).is_empty());
}

#[test]
fn a_host_that_cannot_be_changed_never_has_to_opt_in() {
    let fixed_host = |dynamic_shared| {
        let mut kernel = with_dynamic_shared(kernel(), Some(dynamic_shared));
        kernel.launch.no_opt_in = true;
        kernel
    };
    let goal = Goal::BlocksPerSm(3);
    assert_eq!(limits(fixed_host(46 * 1024), goal).slab_budget, 2 * KIB);
    assert_eq!(limits(fixed_host(48 * 1024), goal).slab_budget, 0);
    // This host opts in already.
    assert!(limits(fixed_host(49 * 1024), goal).slab_budget >= 4 * KIB);
}

#[test]
fn a_dynamic_slab_follows_the_kernels_own_bytes_past_the_static_limit() {
    let mut kernel = with_dynamic_shared(kernel(), Some(1000));
    kernel.launch.has_dynamic_slab = true;
    let mut fake = Fake::new(kernel, Reply { static_shared: 50 * KIB, ..FREE });
    let conclusion = fake.search(Goal::BlocksPerSm(3), Strategy::Demote).unwrap();

    // Three blocks have 54.5 KiB each, of which the driver keeps one.
    let limits = conclusion.limits.unwrap();
    assert_eq!((limits.dynamic_start, limits.slab_budget), (Some(1008), 53 * KIB + 640 - 1008));
    assert!(conclusion.notes[0].contains("exactly 52208 bytes") && conclusion.notes[0].contains("cudaFuncAttribute"));
}

#[test]
fn a_kernel_that_cannot_be_rewritten_says_why() {
    let kernel = Kernel { obstacle: Some("it has an indirect branch".into()), ..kernel() };
    assert_fails(kernel.clone(), TO_64, Strategy::Best, ErrorKind::Refused, "it has an indirect branch");
    assert!(why_left_alone(kernel.clone(), Goal::Auto)[0].contains("it has an indirect branch"));
    assert_eq!(why_left_alone(kernel, Goal::MaxRegisters(96)), ["it is already within 96 registers"]);
}
