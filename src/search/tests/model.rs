//! Pins which way each term of the cost model pulls. No test here depends on the exact value of a fitted constant.

use crate::demote::Addressing;
use crate::sass::Activity;
use crate::search::gain::rounded;
use crate::search::model::Conditions;
use crate::target::nvptx::rates::Rates;

/// Returns a chain of dependent instructions, which more warps speed up.
fn chain() -> Activity {
    Activity { instructions: 1000.0, floats: 400.0, cycles: 6000.0, ..Activity::default() }
}

/// Returns that chain with 40 spills and 40 reloads, in a frame of so many bytes.
fn spilling(frame: u32) -> Activity {
    let local_loaded_bytes = [(frame, 160.0)].into();
    Activity { local_loaded_bytes, local_stored_bytes: 160.0, local_waits: 10.0, frame, ..chain() }
}

fn on(gpu: &str, warps: u32, activity: Activity) -> Conditions {
    let rates = Rates::of(gpu.parse().unwrap());
    Conditions {
        rates,
        registers: 0,
        warps,
        warps_per_block: 4,
        carve_out: 0,
        adds_shared: false,
        activity,
        scale: 1.0,
    }
}

fn speed(before: &Conditions, after: &Conditions) -> f64 {
    before.cycles_per_warp(Addressing::default()) / after.cycles_per_warp(Addressing::default())
}

#[test]
fn spills_pay_for_warps_only_while_the_frames_fit_in_l1() {
    let untouched = on("sm_80", 8, chain());
    assert!(speed(&untouched, &on("sm_80", 16, spilling(160))) > 1.2);
    assert!(speed(&untouched, &on("sm_80", 16, spilling(640))) < 1.0);

    let beside_shared = Conditions { carve_out: 164 * 1024, ..on("sm_80", 16, spilling(160)) };
    assert!(speed(&on("sm_80", 16, spilling(160)), &beside_shared) < 0.9);
}

#[test]
fn fewer_warps_pay_if_they_end_spills_that_miss() {
    let fewer = on("sm_80", 16, chain());
    assert!(speed(&on("sm_80", 32, spilling(320)), &fewer) > 1.3);

    let few_spills = Activity { local_loaded_bytes: [(16, 8.0)].into(), local_stored_bytes: 8.0, frame: 8, ..chain() };
    assert!(speed(&on("sm_80", 32, few_spills), &fewer) < 0.95);
}

#[test]
fn more_warps_do_not_help_a_unit_that_is_always_busy() {
    let gain = |gpu, activity: Activity| speed(&on(gpu, 8, activity.clone()), &on(gpu, 16, activity));
    let doubles = Activity { doubles: 300.0, ..chain() };
    assert!(gain("sm_80", doubles.clone()) > 1.3);
    assert!(gain("sm_86", doubles) < 1.03);
    assert!(gain("sm_86", Activity { matrices: 900.0, ..chain() }) < 1.03);
}

#[test]
fn a_second_block_gains_more_if_the_first_waits_at_barriers() {
    let gain = |barriers| {
        let [one, two] = [32, 64].map(|warps| on("sm_80", warps, Activity { barriers, ..chain() }));
        speed(&Conditions { warps_per_block: 32, ..one }, &Conditions { warps_per_block: 32, ..two })
    };
    assert!(gain(4.0) > gain(0.0) + 0.02);
}

#[test]
fn a_prediction_that_does_not_pay_is_not_rounded_to_one_that_does() {
    let written = [0.14, 0.92, 0.96, 0.99, 1.029, 1.03, 1.08, 1.26].map(rounded);
    assert_eq!(written, ["0.1", "0.9", "0.95", "1.0", "1.0", "1.05", "1.1", "1.3"]);
}
