//! Pins what becomes of a kernel that spills although it meets its goal.

use super::fake::{FREE, Fake, REFUSED, Reply, TO_64, kernel, local, shared, spilling, winner_of};
use crate::ErrorKind;
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::Kernel;
use crate::search::launch::KnownLaunch;

#[test]
fn every_goal_that_is_met_removes_the_spills_at_the_same_blocks() {
    for goal in [Goal::NoSpills, TO_64, Goal::MaxRegisters(255), Goal::BlocksPerSm(3)] {
        let conclusion =
            Fake::new(spilling(), shared(100)).with("pragma", local(50)).search(goal, Strategy::Best).unwrap();
        assert_eq!(winner_of(&conclusion), "demote to 62");
        assert_eq!(conclusion.limits.unwrap().blocks, Some(4));
    }
}

#[test]
fn only_a_user_who_asks_for_no_spills_pays_for_that() {
    // The spills cost 200 slots, and every build without them 300.
    let winner =
        |goal| Fake::new(spilling(), Reply { instructions: 300, ..FREE }).search(goal, Strategy::Best).unwrap().winner;
    assert!(winner(Goal::NoSpills).is_some());
    assert!(winner(TO_64).is_none());
}

#[test]
fn a_clear_gain_is_polished_only_for_a_user_who_asks_for_no_spills() {
    let builds = |goal| Fake::new(spilling(), shared(100)).search(goal, Strategy::Demote).unwrap().trials.len();
    assert_eq!(builds(TO_64), 2);
    assert!(builds(Goal::NoSpills) > 2);
}

#[test]
fn spills_that_cannot_be_removed_are_no_error() {
    let no_block = Kernel { launch: KnownLaunch { block: None, ..spilling().launch }, ..spilling() };
    let mut with_setmaxnreg = spilling();
    with_setmaxnreg.launch.claims.sets_registers = true;
    for (kernel, reply) in [(spilling(), REFUSED), (spilling(), local(100)), (no_block, FREE), (with_setmaxnreg, FREE)]
    {
        let conclusion = Fake::new(kernel, reply).search(TO_64, Strategy::Best).unwrap();
        assert!(conclusion.winner.is_none() && conclusion.notes[0].contains("its spills stay, because"));
    }
}

#[test]
fn asking_for_no_spills_needs_ptxas_and_builds_nothing_without_spills() {
    let error = Fake::new(Kernel { measured: None, ..kernel() }, FREE).error(Goal::NoSpills, Strategy::Best);
    assert_eq!(error.kind(), ErrorKind::Tool);
    assert!(Fake::new(kernel(), FREE).order(Goal::NoSpills, Strategy::Best).is_empty());
}

#[test]
fn spills_that_remain_are_traced_and_then_met_with_plain_plans() {
    let order = Fake::new(spilling(), local(100)).order(Goal::NoSpills, Strategy::Demote);
    assert_eq!(order[1..], ["demote to 96 + trace, demote to 56", "demote to 50, demote to 56 + pack"]);
}
