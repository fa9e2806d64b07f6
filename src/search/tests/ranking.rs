//! Pins which build wins, and what the user is told when none can.

use super::fake::{FREE, Fake, REFUSED, Reply, TO_64, WARNS, kernel, local, shared, with_dynamic_shared};
use crate::ErrorKind;
use crate::search::goal::Strategy;

/// Returns the winner between NVIDIA's two ways, when ptxas refuses every plan.
fn winner_between(cap: Reply, pragma: Reply) -> String {
    Fake::new(kernel(), REFUSED).with("cap", cap).with("pragma", pragma).winner()
}

#[test]
fn a_local_word_costs_eight_instructions_and_a_shared_word_one() {
    assert_eq!(winner_between(local(40), Reply { instructions: 79, ..FREE }), "pragma");
    assert_eq!(winner_between(local(40), Reply { instructions: 81, ..FREE }), "cap");
    assert_eq!(winner_between(local(40), shared(316)), "pragma");
    assert_eq!(winner_between(local(40), shared(324)), "cap");
}

#[test]
fn added_global_traffic_costs_as_much_as_local() {
    let other = Reply { other: 40, ..FREE };
    assert_eq!(winner_between(other, shared(316)), "pragma");
    assert_eq!(winner_between(other, shared(324)), "cap");
}

#[test]
fn a_plan_that_executes_more_loses_to_a_cap_that_spills() {
    let plans = Reply { instructions: 230, ..FREE };
    assert_eq!(Fake::new(kernel(), plans).with("cap", local(16)).winner(), "cap");
}

#[test]
fn on_a_tie_the_earlier_build_wins() {
    assert_eq!(Fake::new(kernel(), shared(100)).winner(), "cap");
    assert_eq!(Fake::new(kernel(), shared(100)).with("cap", local(100)).winner(), "pragma");
    assert_eq!(
        Fake::new(kernel(), shared(100)).with("cap", local(100)).with("pragma", REFUSED).winner(),
        "demote to 62"
    );
}

#[test]
fn a_warning_loses_to_any_traffic() {
    assert_eq!(winner_between(WARNS, local(10_000)), "pragma");
    // NVIDIA's ways spill nothing here, but their warnings keep them from setting a bound.
    assert_eq!(Fake::new(kernel(), WARNS).with("demote to 62", local(10_000)).winner(), "demote to 62");
}

#[test]
fn if_every_build_warns_the_cheapest_wins() {
    assert_eq!(winner_between(Reply { local: 4, ..WARNS }, WARNS), "pragma");
}

#[test]
fn a_build_over_the_cap_cannot_win() {
    assert_eq!(winner_between(local(10_000), Reply { over_cap: 1, ..FREE }), "cap");
}

#[test]
fn a_build_whose_shared_memory_costs_a_block_cannot_win() {
    // Four blocks have 41 KiB each, of which the driver keeps one.
    assert_eq!(winner_between(local(100), Reply { static_shared: 40 * 1024, ..FREE }), "pragma");
    assert_eq!(winner_between(local(100), Reply { static_shared: 40 * 1024 + 1, ..FREE }), "cap");
}

#[test]
fn a_build_that_misaligns_dynamic_shared_memory_cannot_win() {
    let winner = |static_shared| {
        let fake = Fake::new(with_dynamic_shared(kernel(), Some(4096)), local(100));
        fake.with("demote to 62", Reply { static_shared, ..FREE }).winner()
    };
    assert_eq!(winner(2048), "demote to 62");
    assert_eq!(winner(512), "cap");
}

#[test]
fn if_every_build_misses_the_nearest_is_named() {
    let fake = Fake::new(kernel(), Reply { over_cap: 20, ..FREE }).with("pragma", Reply { over_cap: 8, ..FREE });
    let error = fake.error(TO_64, Strategy::Best);
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert_eq!(
        error.to_string(),
        "`k`: no build reaches 64 registers without losing blocks; the nearest has 72 registers and 3 blocks per SM"
    );
}

#[test]
fn if_ptxas_refuses_the_cap_the_lowest_that_it_accepts_is_named() {
    let message = |lowest_cap| {
        let mut fake = Fake::new(kernel(), REFUSED);
        fake.lowest_cap = lowest_cap;
        fake.error(TO_64, Strategy::Best).to_string()
    };
    let refusal = "`k`: ptxas refuses every build at 64 registers (no room)";
    assert_eq!(message(71), format!("{refusal}; the nearest cap that it accepts is 71"));
    assert_eq!(message(64), refusal);
    assert_eq!(message(200), refusal);
}
