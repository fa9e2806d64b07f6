//! Pins how far `--auto` climbs, and what it tells the cost model.

use super::fake::{FREE, Fake, Reply, WARNS, kernel, kernel_with, local, shared, winner_of};
use crate::search::builder::Conditions;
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
    assert_eq!(conclusion.notes, ["the cost model predicts 4.000 times the speed at 8 blocks per SM"]);
}

#[test]
fn all_steps_share_ten_builds_and_none_is_spent_on_shared_traffic() {
    let mut fake = Fake::new(kernel(), shared(100)).with("cap", local(100)).with("pragma", local(100));
    let conclusion = climb(&mut fake);
    let first_of_each: Vec<_> = fake.batches.iter().map(|batch| batch[0].as_str()).collect();
    assert_eq!(first_of_each, ["cap", "demote to 78", "cap", "demote to 62", "cap"]);
    assert_eq!(conclusion.winner, Some(8));
    assert_eq!(cap_of(&conclusion), 48);
}

#[test]
fn each_step_must_beat_the_one_before_by_three_per_cent() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |conditions| match conditions.warps / 8 {
        2 => 1.0,
        3 => 1.0 / 1.031,
        4 => 1.0 / (1.031 * 1.029),
        _ => panic!("the climb ends at the first step that does not pay"),
    };
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.trials.len(), 4);
    assert_eq!(conclusion.winner, Some(0));
    assert_eq!(cap_of(&conclusion), 80);
    assert_eq!(conclusion.notes, ["the cost model predicts 1.031 times the speed at 3 blocks per SM"]);
}

#[test]
fn a_first_step_that_does_not_pay_leaves_the_kernel_alone() {
    let mut fake = Fake::new(kernel(), FREE);
    fake.cycles = |_| 1.0;
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.winner, None);
    assert_eq!(
        conclusion.notes,
        ["the cost model predicts 1.000 times the speed at 3 blocks per SM, which does not pay"]
    );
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
fn the_cost_model_is_told_of_the_spills_that_are_not_in_the_code() {
    let first_conditions = |strategy| {
        let mut fake = Fake::new(kernel(), Reply { local: 8, other: 4, shared: 100, static_shared: 1024, ..FREE });
        fake.search(Goal::Auto, strategy).unwrap();
        fake.conditions.into_inner()[0]
    };
    let under_pragma = Conditions { warps: 24, shared_share: 3.0 / 163.0, local_spills: 12, shared_spills: 100 };
    assert_eq!(first_conditions(Strategy::Pragma), under_pragma);
    assert_eq!(first_conditions(Strategy::Demote), Conditions { shared_spills: 0, ..under_pragma });
}

#[test]
fn without_ptxas_each_step_has_one_plan() {
    let mut fake = Fake::new(Kernel { measured: None, ..kernel() }, FREE);
    let conclusion = climb(&mut fake);
    assert_eq!(conclusion.trials.len(), 5);
    assert_eq!(winner_of(&conclusion), "demote to 26 + recompute");
}
