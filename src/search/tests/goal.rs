//! Pins the limits that each goal leads to, and the goals that lead to no build at all.

use super::fake::{FREE, Fake, Reply, TO_64, kernel, kernel_with, local, winner_of, with_dynamic_shared};
use crate::ErrorKind;
use crate::search::goal::{Goal, Strategy, TunedFor};
use crate::search::kernel::Kernel;
use crate::search::launch::{KnownLaunch, Launcher};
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
    let found = limits(kernel(), Goal::BlocksPerSm(4));
    assert_eq!((found.registers, found.blocks, found.slab_budget, found.slab_granule), (64, Some(4), 40 * KIB, 16));
    assert_eq!(limits(kernel(), TO_64), found);
}

#[test]
fn the_slab_gets_what_the_blocks_leave_over() {
    assert_eq!(limits(kernel_with(96, 256, 1000), TO_64).slab_budget, 40 * KIB - 1008);
    assert_eq!(limits(Kernel { against_static: Some("it counts from 0"), ..kernel() }, TO_64).slab_budget, 0);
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
    let no_block = Kernel { launch: KnownLaunch { block: None, ..kernel().launch }, ..kernel() };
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
    let mut kernel = kernel();
    kernel.launch.claims.sets_registers = true;
    assert_fails(kernel.clone(), TO_64, Strategy::Cap, ErrorKind::Refused, "setmaxnreg");
    assert!(why_left_alone(kernel.clone(), Goal::Auto)[0].contains("setmaxnreg"));
    assert_eq!(why_left_alone(kernel, Goal::MaxRegisters(96)), ["it is already within 96 registers"]);
}

#[test]
fn the_pragma_is_refused_beside_fixed_addresses() {
    let kernel = Kernel { against_static: Some("it counts from 0"), ..kernel() };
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

/// Returns a kernel that has so much dynamic shared memory, and one block per SM.
fn launched(dynamic_shared: u64, launcher: Launcher, opts_in: bool) -> Kernel<'static> {
    let kernel = with_dynamic_shared(kernel_with(128, 512, 0), Some(dynamic_shared as u32));
    Kernel { launch: KnownLaunch { launcher, opts_in, ..kernel.launch }, ..kernel }
}

#[test]
fn the_slab_gets_what_the_launches_allow() {
    let budget = |kernel| limits(kernel, Goal::MaxRegisters(120)).slab_budget;
    for (dynamic, launcher, opts_in, expected) in [
        (46 * KIB, Launcher::Program, false, 2 * KIB),
        (49 * KIB, Launcher::Program, false, 0),
        (46 * KIB, Launcher::Program, true, 48 * KIB),
        // The binary also runs on sm_86, where a block has 99 KiB.
        (90 * KIB, Launcher::Program, true, 9 * KIB),
        (120 * KIB, Launcher::Program, true, 0),
        (120 * KIB, Launcher::Experiment, false, 43 * KIB),
        (120 * KIB, Launcher::Triton, false, 43 * KIB - 128),
        (46 * KIB, Launcher::Triton, true, 2 * KIB),
    ] {
        assert_eq!(budget(launched(dynamic, launcher, opts_in)), expected, "{dynamic} {launcher:?} {opts_in}");
    }
}

#[test]
fn the_user_is_told_where_only_the_opt_in_is_missing() {
    let warns = |dynamic, reply| {
        let mut fake = Fake::new(launched(dynamic, Launcher::Program, false), reply);
        let warnings = fake.search(Goal::MaxRegisters(120), Strategy::Best).unwrap().warnings;
        warnings.iter().any(|warning| warning.contains("`opts_in = true`"))
    };
    assert!(warns(49 * KIB, local(8)));
    assert!(!warns(49 * KIB, FREE) && !warns(120 * KIB, local(8)));
}

#[test]
fn a_cap_that_gains_no_blocks_gets_a_warning() {
    let warnings = |cap| Fake::new(kernel(), FREE).search(Goal::MaxRegisters(cap), Strategy::Best).unwrap().warnings;
    assert!(warnings(88)[0].ends_with("its blocks of 256 threads stay at 2 per SM, and 3 would take a cap of 80"));
    assert!(warnings(80).is_empty());
}

#[test]
fn a_tuned_build_is_for_its_own_launch_alone() {
    let tuned = |cap, threads, dynamic_shared| {
        let tuned_for = TunedFor { threads, dynamic_shared };
        Goal::Exactly { cap, candidate: "cap".parse().unwrap(), tuned_for }
    };
    let kernel = || launched(4096, Launcher::Triton, false);
    assert_eq!(limits(kernel(), tuned(96, Some(512), Some(4096))).registers, 96);
    assert_eq!(
        why_left_alone(kernel(), tuned(96, Some(128), None)),
        ["its build was tuned for 128 threads, and it has 512"]
    );
    assert!(why_left_alone(kernel(), tuned(96, None, Some(1024)))[0].contains("up to 1024 bytes"));
    assert_fails(kernel(), tuned(168, None, None), Strategy::Best, ErrorKind::Refused, "launches with at most 128");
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
