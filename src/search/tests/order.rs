//! Pins which candidates are built, in which order, and when the search stops.

use super::fake::{FREE, Fake, REFUSED, Reply, TO_64, WARNS, kernel, local, shared, winner_of};
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::Kernel;

const FIRST_PLANS: &str = "demote to 62, demote to 62 + recompute";

#[test]
fn a_build_that_adds_nothing_ends_the_search() {
    assert_eq!(Fake::new(kernel(), FREE).order(TO_64, Strategy::Best), ["cap, pragma"]);

    let fake = Fake::new(kernel(), local(100)).with("demote to 62 + recompute", FREE);
    assert_eq!(fake.order(TO_64, Strategy::Best), ["cap, pragma", FIRST_PLANS]);
}

#[test]
fn the_cap_and_the_pragma_are_built_alone_on_request() {
    assert_eq!(Fake::new(kernel(), local(100)).order(TO_64, Strategy::Cap), ["cap"]);
    assert_eq!(Fake::new(kernel(), local(100)).order(TO_64, Strategy::Pragma), ["pragma"]);
}

#[test]
fn plans_get_tighter_while_spills_are_left() {
    assert_eq!(
        Fake::new(kernel(), local(100)).order(TO_64, Strategy::Best),
        [
            "cap, pragma",
            FIRST_PLANS,
            "demote to 56, demote to 50",
            "demote to 59, demote to 56 + recompute",
            "demote to 44, demote to 68",
        ]
    );
}

#[test]
fn plans_get_looser_once_nothing_spills_until_no_neighbour_is_left() {
    assert_eq!(
        Fake::new(kernel(), shared(100)).order(TO_64, Strategy::Demote),
        [FIRST_PLANS, "demote to 68, demote to 74", "demote to 65, demote to 68 + recompute"]
    );
}

#[test]
fn the_walk_follows_the_best_plan_and_ends_after_ten_builds() {
    let script = || {
        Fake::new(kernel(), local(100))
            .with("demote to 56", local(50))
            .with("demote to 44", shared(400))
            .with("demote to 47", shared(300))
            .with("demote to 53 + recompute", shared(200))
    };
    assert_eq!(
        script().order(TO_64, Strategy::Demote),
        [
            FIRST_PLANS,
            "demote to 56, demote to 50",
            "demote to 44, demote to 53",
            "demote to 47, demote to 50 + recompute",
            "demote to 59, demote to 53 + recompute",
        ]
    );
    assert_eq!(winner_of(&script().search(TO_64, Strategy::Demote).unwrap()), "demote to 53 + recompute");
}

#[test]
fn the_walk_keeps_the_best_plans_limit_on_recomputing() {
    let fake = Fake::new(kernel(), local(100)).with("demote to 62 + recompute", local(90));
    assert_eq!(
        fake.order(TO_64, Strategy::Demote)[1..3],
        ["demote to 56 + recompute, demote to 50 + recompute", "demote to 59 + recompute, demote to 56"]
    );
}

#[test]
fn a_warning_or_added_global_traffic_tightens_the_plan_as_a_spill_does() {
    for reply in [WARNS, Reply { other: 4, ..FREE }] {
        assert_eq!(Fake::new(kernel(), reply).order(TO_64, Strategy::Demote)[1], "demote to 56, demote to 50");
    }
}

#[test]
fn a_plan_that_demotes_nothing_is_followed_by_plans_below_the_planners_peak() {
    let second_batch = |cap| {
        let fake = Fake::new(kernel(), Reply { demoted: 0, ..local(100) });
        fake.order(Goal::MaxRegisters(cap), Strategy::Demote).remove(1)
    };

    // ptxas has to shed 16 registers, so the plans shed 8 and 16 units of the peak's 50.
    assert_eq!(second_batch(80), "demote to 42, demote to 34");
    // It has to shed 32, but no plan sheds more than half of the peak.
    assert_eq!(second_batch(64), "demote to 38, demote to 25");
}

#[test]
fn a_leading_pragma_that_still_spills_is_combined_with_loose_plans() {
    let third_batch = |pragma| {
        let fake = Fake::new(kernel(), local(100)).with("pragma", pragma);
        fake.order(TO_64, Strategy::Best).remove(2)
    };
    assert_eq!(third_batch(local(10)), "demote to 88 + pragma, demote to 82 + pragma");
    assert_eq!(third_batch(shared(10)), "demote to 56, demote to 50");
}

#[test]
fn no_plan_goes_below_what_ptxas_needs_for_itself() {
    // Three strides below the first plan's 22 units would be 4.
    let order = Fake::new(kernel(), local(100)).order(Goal::MaxRegisters(24), Strategy::Demote);
    assert_eq!(order.last().unwrap(), "demote to 6, demote to 28");
}

#[test]
fn there_is_no_walk_without_a_plan_that_meets_the_limits() {
    let fake = Fake::new(kernel(), REFUSED).with("cap", local(100));
    assert_eq!(fake.order(TO_64, Strategy::Best), ["cap, pragma", FIRST_PLANS]);
}

#[test]
fn fixed_addresses_rule_out_the_pragma() {
    let fake = Fake::new(Kernel { has_fixed_addresses: true, ..kernel() }, local(100));
    let order = fake.order(TO_64, Strategy::Best);
    assert_eq!(order[..2], ["cap", FIRST_PLANS]);
    assert!(!order.concat().contains("pragma"));
}

#[test]
fn the_tenth_build_is_the_last_even_in_the_middle_of_a_batch() {
    // The first batch is the cap alone, and a better plan in the last full batch has new neighbours.
    let fake = Fake::new(Kernel { has_fixed_addresses: true, ..kernel() }, local(100)).with("demote to 44", local(50));
    assert_eq!(fake.order(TO_64, Strategy::Best)[4..], ["demote to 44, demote to 68", "demote to 38"]);
}

#[test]
fn without_ptxas_one_plan_is_built_and_wins() {
    let mut fake = Fake::new(Kernel { measured: None, ..kernel() }, FREE);
    let conclusion = fake.search(TO_64, Strategy::Best).unwrap();
    assert_eq!(conclusion.trials.len(), 1);
    assert_eq!(winner_of(&conclusion), "demote to 58 + recompute");
}
