//! Pins which candidates are built, in which order, and when the search stops.

use super::fake::{FREE, Fake, REFUSED, Reply, TO_64, WARNS, kernel, local, shared, winner_of, with_dynamic_shared};
use crate::search::candidate::Candidate;
use crate::search::goal::{Goal, Strategy};
use crate::search::kernel::Kernel;

const FIRST_PLANS: &str = "demote to 62, demote to 58 + recompute";

#[test]
fn a_build_that_adds_nothing_ends_the_search() {
    assert_eq!(Fake::new(kernel(), FREE).order(TO_64, Strategy::Best), ["cap, pragma"]);

    let fake = Fake::new(kernel(), local(100)).with("demote to 58 + recompute", FREE);
    assert_eq!(fake.order(TO_64, Strategy::Best), ["cap, pragma", FIRST_PLANS]);
}

#[test]
fn the_cap_and_the_pragma_are_built_alone_on_request() {
    assert_eq!(Fake::new(kernel(), local(100)).order(TO_64, Strategy::Cap), ["cap"]);
    assert_eq!(Fake::new(kernel(), local(100)).order(TO_64, Strategy::Pragma), ["pragma"]);
}

/// Returns a builder on which the first plan is the best build, though like all others it spills.
fn spilling_plans() -> Fake {
    Fake::new(kernel(), local(100)).with("demote to 62", local(90))
}

#[test]
fn plans_get_tighter_while_spills_are_left_and_the_seventh_build_is_the_last() {
    assert_eq!(
        spilling_plans().order(TO_64, Strategy::Best),
        ["cap, pragma", FIRST_PLANS, "demote to 56 + pack, demote to 50 + pack", "demote to 56 + recompute + pack"]
    );
}

#[test]
fn a_plan_that_fits_is_loosened_and_packed() {
    assert_eq!(
        Fake::new(kernel(), shared(100)).order(TO_64, Strategy::Demote),
        [
            FIRST_PLANS,
            "demote to 68 + pack, demote to 56 + pack",
            "demote to 62 + pack, demote to 56 + recompute + pack",
            "demote to 65"
        ]
    );
}

#[test]
fn the_walk_follows_the_best_plan_and_keeps_its_limit_on_recomputing() {
    let mut fake = Fake::new(kernel(), local(100))
        .with("demote to 58 + recompute", local(90))
        .with("demote to 46 + recompute + pack", local(50))
        .with("demote to 34 + recompute + pack", shared(200));
    let conclusion = fake.search(TO_64, Strategy::Demote).unwrap();
    assert_eq!(fake.batches[2], ["demote to 40 + recompute + pack", "demote to 34 + recompute + pack"]);
    assert_eq!(winner_of(&conclusion), "demote to 34 + recompute + pack");
}

#[test]
fn a_warning_or_added_global_traffic_tightens_the_plan_as_a_spill_does() {
    for reply in [WARNS, Reply { other: 4, ..FREE }] {
        let order = Fake::new(kernel(), reply).order(TO_64, Strategy::Demote);
        assert_eq!(order[1], "demote to 56 + pack, demote to 50 + pack");
    }
}

#[test]
fn no_build_is_spent_on_a_plan_above_the_planners_peak() {
    let first_plans = |cap| {
        let mut fake = Fake::new(kernel(), local(100));
        fake.peak = 50;
        fake.order(Goal::MaxRegisters(cap), Strategy::Best).remove(1)
    };
    // ptxas has to shed 16 registers, so the plans shed 8 units of the peak's 50.
    assert_eq!(first_plans(80), "demote to 42, demote to 38 + recompute");
    // It has to shed 32, but no first plan sheds more than a quarter of the peak.
    assert_eq!(first_plans(64), "demote to 38, demote to 34 + recompute");
}

#[test]
fn ptxass_own_spills_are_traced_where_no_plan_beats_them_and_that_counts_as_a_build() {
    let order = Fake::new(kernel(), local(100)).order(TO_64, Strategy::Best);
    assert_eq!(order, ["cap, pragma", FIRST_PLANS, "demote to 96 + trace, demote to 56 + pack"]);
}

#[test]
fn a_leading_pragma_that_still_spills_is_combined_with_a_loose_plan() {
    let third_batch =
        |pragma| Fake::new(kernel(), local(100)).with("pragma", pragma).order(TO_64, Strategy::Best).remove(2);
    assert!(third_batch(local(10)).starts_with("demote to 88 + pragma"));
    assert!(!third_batch(shared(100)).contains("pragma"));
}

#[test]
fn no_plan_goes_below_what_ptxas_needs_for_itself() {
    let fake = Fake::new(kernel(), local(100)).with("demote to 10 + pack", local(50));
    assert!(fake.order(Goal::MaxRegisters(24), Strategy::Demote)[2].starts_with("demote to 6 + pack"));
}

#[test]
fn every_name_reads_back_as_its_candidate() {
    for name in ["cap", "pragma", "demote to 43", "demote to 279 + recompute + pack + trace + pragma"] {
        assert_eq!(name.parse::<Candidate>().unwrap().to_string(), name);
    }
    assert!("cap + pack".parse::<Candidate>().is_err());
}

#[test]
fn there_is_no_walk_without_a_plan_that_meets_the_limits() {
    let fake = Fake::new(kernel(), REFUSED).with("cap", local(100));
    assert_eq!(fake.order(TO_64, Strategy::Best), ["cap, pragma", FIRST_PLANS]);
}

#[test]
fn fixed_addresses_and_dynamic_shared_memory_rule_out_the_pragma() {
    for kernel in
        [Kernel { against_static: Some("it counts from 0"), ..kernel() }, with_dynamic_shared(kernel(), Some(64))]
    {
        let order = Fake::new(kernel, local(100)).order(TO_64, Strategy::Best);
        assert!(order[0] == "cap, demote to 62" && !order.concat().contains("pragma"), "{order:?}");
    }
}

#[test]
fn without_ptxas_one_plan_is_built_and_wins() {
    let mut fake = Fake::new(Kernel { measured: None, ..kernel() }, FREE);
    let conclusion = fake.search(TO_64, Strategy::Best).unwrap();
    assert_eq!(conclusion.trials.len(), 1);
    assert_eq!(winner_of(&conclusion), "demote to 58 + recompute");
}
