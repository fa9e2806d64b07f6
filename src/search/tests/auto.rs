//! Pins how far `--auto` climbs, and what it tells the cost model.

use super::fake::{FREE, Fake, Reply, WARNS, kernel, kernel_with, local, shared, spilling, winner_of};
use crate::search::driver::Conclusion;
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::Kernel;

fn climb(fake: &mut Fake) -> Conclusion<()> {
    fake.search(Goal::Auto, Strategy::Best).unwrap()
}

fn cap_of(conclusion: &Conclusion<()>) -> u32 {
    conclusion.limits.unwrap().registers
}

#[test]
fn it_climbs_while_registers_limit_the_blocks() {
    let conclusion = Fake::new(kernel(), FREE).search(Goal::Auto, Strategy::Cap).unwrap();
    assert_eq!(conclusion.trials.len(), 5);
    assert_eq!(conclusion.winner, Some(4));
    assert_eq!(cap_of(&conclusion), 32);
    assert_eq!(conclusion.notes, ["the cost model predicts 4.0 times the speed at 8 blocks per SM"]);
}

#[test]
fn the_climb_leaves_builds_to_the_step_that_it_settles_on() {
    let mut fake = Fake::new(kernel(), shared(100)).with("cap", local(100)).with("pragma", shared(50));
    let conclusion = climb(&mut fake);
    assert_eq!(fake.batches.concat(), ["cap", "demote to 78", "cap", "demote to 62", "cap", "demote to 46", "pragma"]);
    assert_eq!((winner_of(&conclusion).as_str(), cap_of(&conclusion)), ("pragma", 48));
}

#[test]
fn no_step_is_worth_local_traffic() {
    let conclusion = climb(&mut Fake::new(kernel(), local(4)));
    assert_eq!(conclusion.winner, None);
    assert_eq!(conclusion.notes, ["every build at 80 registers adds local traffic"]);

    // A dear build without spills beats a cheap one with them, and the climb falls back on the last step that has one.
    let conclusion = climb(&mut Fake::new(kernel(), local(4)).with("demote to 78", shared(400)));
    assert_eq!((winner_of(&conclusion).as_str(), cap_of(&conclusion)), ("demote to 78", 80));
}

#[test]
fn a_step_that_the_user_names_is_taken_with_the_objection_that_it_would_have() {
    let objection = |mut fake: Fake| fake.search(Goal::MaxRegisters(80), Strategy::Best).unwrap().objection;
    assert_eq!(objection(Fake::new(kernel(), FREE)), None);
    assert_eq!(objection(Fake::new(kernel(), local(4))).unwrap(), "it adds local traffic");
    let mut slow = Fake::new(kernel(), FREE);
    slow.cycles = |conditions| conditions.warps.into();
    assert!(objection(slow).unwrap().contains("0.7 times the speed"));
}

#[test]
fn the_builds_that_are_left_improve_the_step_that_was_taken() {
    let mut fake = Fake::new(kernel(), shared(100)).with("cap", local(100)).with("pragma", shared(50));
    fake.cycles = |conditions| if conditions.warps == 16 { 2.0 } else { 1.0 };
    let conclusion = climb(&mut fake);
    assert_eq!((winner_of(&conclusion).as_str(), cap_of(&conclusion)), ("pragma", 80));
}

#[test]
fn a_kernel_that_spills_loses_its_spills_where_no_step_pays() {
    let mut fake = Fake::new(spilling(), shared(100));
    fake.cycles = |_| 1.0;
    let conclusion = climb(&mut fake);
    assert_eq!((winner_of(&conclusion).as_str(), cap_of(&conclusion)), ("pragma", 64));
}

#[test]
fn each_step_must_beat_the_one_before_by_three_per_cent() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |conditions| match conditions.warps / 8 {
        2 => 1.0,
        3 => 1.0 / 1.031,
        4 => 1.0 / (1.031 * 1.029),
        5 => 1.0 / 1.031,
        _ => panic!("the climb ends where the prediction falls"),
    };
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.trials.len(), 3);
    assert_eq!(conclusion.winner, Some(0));
    assert_eq!(cap_of(&conclusion), 80);
    assert_eq!(conclusion.notes, ["the cost model predicts 1.05 times the speed at 3 blocks per SM"]);
}

#[test]
fn two_small_steps_pay_together() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |conditions| 1.0 / (1.0 + 0.02 * f64::from(conditions.warps.min(32) / 8 - 2));
    assert_eq!(cap_of(&climb(&mut fake)), 64);
}

#[test]
fn a_first_step_that_does_not_pay_leaves_the_kernel_alone() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |conditions| if conditions.warps < 64 { 1.0 } else { 0.5 };
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.winner, None);
    assert_eq!(
        conclusion.notes,
        ["the cost model predicts 1.0 times the speed at 3 blocks per SM, which does not pay"]
    );
}

#[test]
fn nothing_is_built_where_no_step_would_pay_even_at_no_cost() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |conditions| if conditions.warps == 40 { 1.0 / 1.02 } else { 1.0 };
    let conclusion = climb(&mut fake);
    assert!(conclusion.trials.is_empty());
    assert!(conclusion.notes[0].starts_with("the cost model predicts at most 1.0 times the speed"));
}

#[test]
fn a_step_is_not_built_if_a_plan_for_it_leaves_many_values_without_room() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.overflow = 13;
    let conclusion = climb(&mut fake);
    assert!(conclusion.trials.is_empty());
    assert_eq!(conclusion.notes, ["at 80 registers, about 13 values would find no room in shared memory"]);

    // ptxas may find registers for a few, and a kernel whose peak fits needs no plan at all.
    for (overflow, peak) in [(12, 96), (13, 80)] {
        let mut fake = Fake::new(kernel(), FREE);
        (fake.overflow, fake.peak) = (overflow, peak);
        assert!(climb(&mut fake).winner.is_some());
    }
}

#[test]
fn building_ahead_takes_fewer_turns_and_changes_no_trial() {
    let [(in_turn, turns), (ahead, fewer_turns)] = [false, true].map(|builds_ahead| {
        let mut fake = Fake::new(kernel(), local(40)).with("demote to 74 + recompute", shared(8));
        fake.builds_ahead = builds_ahead;
        let conclusion = climb(&mut fake);
        let trials: Vec<_> = conclusion.trials.iter().map(|trial| (trial.cap, trial.candidate)).collect();
        ((trials, conclusion.winner), fake.batches.len())
    });
    assert_eq!(in_turn, ahead);
    assert!(in_turn.1.is_some() && fewer_turns < turns);
}

#[test]
fn steps_that_are_asked_for_are_taken_at_any_cost_if_there_are_so_many() {
    let search = |steps| Fake::new(kernel(), local(400)).search(Goal::Steps(steps), Strategy::Cap).unwrap();
    assert_eq!([1, 2, 5].map(|steps| cap_of(&search(steps))), [80, 64, 32]);
    assert_eq!(search(6).winner, None);
    assert!(search(6).notes[0].starts_with("at 32 registers, its 8 blocks per SM are limited by warps"));
}

#[test]
fn a_step_that_cannot_be_built_is_no_error() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.lowest_cap = 60;
    assert_eq!(cap_of(&climb(&mut fake)), 64);

    fake.lowest_cap = 90;
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.winner, None);
    assert!(conclusion.notes[0].starts_with("ptxas refuses every build at 80 registers"));
}

#[test]
fn a_step_at_which_every_build_warns_is_not_taken() {
    let conclusion = climb(&mut Fake::new(kernel(), WARNS));
    assert_eq!(conclusion.winner, None);
    assert_eq!(conclusion.notes, ["every build at 80 registers is slowed down: wgmma is serialised"]);
}

#[test]
fn a_kernel_that_cannot_be_launched_gets_one_step_at_any_cost() {
    let mut fake = Fake::new(kernel_with(96, 1024, 0), WARNS);
    let conclusion = climb(&mut fake);
    assert_eq!(winner_of(&conclusion), "cap");
    assert_eq!(cap_of(&conclusion), 64);
    assert_eq!(conclusion.notes, ["it had too many registers to be launched with this block"]);
    assert!(fake.conditions.borrow().is_empty());
}

#[test]
fn the_cost_model_is_told_the_occupancy_and_what_shared_memory_takes_of_l1() {
    let mut fake = Fake::new(kernel(), Reply { shared: 8, static_shared: 1024, ..FREE });
    fake.search(Goal::Auto, Strategy::Pragma).unwrap();
    let told: Vec<_> = fake.conditions.take().iter().map(|told| (told.registers, told.warps, told.carve_out)).collect();
    // Two blocks reserve a KiB each, and the last build's eight blocks have another each.
    assert!(told.contains(&(96, 16, 8192)) && told.contains(&(32, 64, 16384)), "{told:?}");
}

#[test]
fn without_ptxas_no_step_is_known_to_be_free_of_spills() {
    let conclusion = climb(&mut Fake::new(Kernel { measured: None, ..kernel() }, FREE));
    assert!(conclusion.trials.is_empty());
    assert_eq!(conclusion.notes, ["only ptxas can tell whether a step would add spills"]);
}
