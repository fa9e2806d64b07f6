//! Tests when a slab goes into the kernel's dead arrays, and that such builds are ranked with all the others.

use super::fake::*;
use crate::search::goal::{Goal, Strategy, TunedFor};
use crate::search::kernel::{HostRoom, Kernel};

/// Its own arrays take all that four blocks leave, and half of them are dead at its peak.
fn crowded() -> Kernel<'static> {
    let static_shared = 40 << 10;
    Kernel { host: Some(HostRoom { bytes: 20 << 10, static_shared }), ..kernel_with(96, 256, static_shared) }
}

#[test]
fn a_hosted_plan_wins_only_if_it_ranks_first() {
    let spilling = || Fake::new(crowded(), local(400));
    assert_eq!(spilling().with("demote to 62 + host", shared(40)).winner(), "demote to 62 + host");
    assert_eq!(spilling().with("demote to 62 + host", shared(40)).with("cap", local(1)).winner(), "cap");
}

#[test]
fn a_kernel_with_room_for_its_slab_hosts_nothing() {
    let roomy = Kernel { host: Some(HostRoom { bytes: 1024, static_shared: 1024 }), ..kernel_with(96, 256, 1024) };
    let order = Fake::new(roomy, shared(40)).order(TO_64, Strategy::Best).join(", ");
    assert!(order.contains("demote") && !order.contains("host"), "{order}");
}

#[test]
fn a_pool_that_would_cost_a_block_is_not_tried() {
    let too_large = Kernel { host: Some(HostRoom { bytes: 20 << 10, static_shared: 44 << 10 }), ..crowded() };
    let order = Fake::new(too_large, local(400)).order(TO_64, Strategy::Best).join(", ");
    assert!(order.contains("demote") && !order.contains("host"), "{order}");
}

#[test]
fn a_tuned_build_is_hosted_as_its_name_says_or_refused() {
    let name = "demote to 56 + recompute + host";
    let goal = Goal::Exactly { cap: 64, candidate: name.parse().unwrap(), tuned_for: TunedFor::default() };
    assert_eq!(Fake::new(crowded(), FREE).order(goal, Strategy::Best), [name]);
    assert!(Fake::new(kernel(), FREE).error(goal, Strategy::Best).to_string().contains("dead arrays"));
}
