//! What the planner chooses in small functions whose best plan is plain to see.

use std::collections::BTreeSet;
use std::ops::Range;

use super::case::{Case, ROW, decode};
use crate::analysis::Analysis;
use crate::code::Op;
use crate::demote::job::Policy;
use crate::mir::{Function, Module};
use crate::target::{RegClass, Target};

fn kernel(body: &str) -> Vec<Function> {
    let lines: String = body.lines().map(|line| format!("  {}\n", line.trim())).collect();
    Module::parse(&format!("---\nname: kernel\nbody: |\n{lines}")).unwrap().functions
}

fn define(registers: Range<usize>) -> String {
    registers.map(|register| format!("%{register}:b32 = SOURCE\n")).collect()
}

fn read(registers: Range<usize>) -> String {
    registers.map(|register| format!("SINK %{register}\n")).collect()
}

/// Makes a kernel with `count` values that are defined, outlive `middle`, and are then read.
fn around(count: usize, middle: &str) -> Vec<Function> {
    kernel(&format!("bb.0:\n{}{middle}\n{}Return", define(0..count), read(0..count)))
}

/// Returns the numbers of the registers that the kernel spills.
fn spilled(case: &Case) -> BTreeSet<usize> {
    let code = decode(&case.rewritten[0]);
    code.instrs()
        .filter(|instr| matches!(instr.op, Op::StoreShared { .. }))
        .map(|spill| spill.uses[0].index())
        .collect()
}

#[test]
fn the_value_that_is_read_last_is_evicted() {
    let body = format!("bb.0:\n{}SINK %3\nSINK %0\nSINK %2\nSINK %1\nReturn", define(0..4));
    let case = Case::new(kernel(&body), Policy::new(3, 0), 100);
    assert_eq!(spilled(&case), BTreeSet::from([1]));
}

#[test]
fn values_that_pass_through_a_loop_are_not_touched_inside_it() {
    let hot = "bb.1:
        %20:b64 = SOURCE
        %21:b64 = SOURCE
        SINK %20, %21, %0
        %22:b1 = SOURCE
        CBranch %22, %bb.1
        bb.2:";
    let case = Case::new(around(8, hot), Policy::new(8, 0), 100);
    assert_eq!(case.rewritten[0].blocks.raw[1].instrs.len(), 5);
    assert_eq!((case.summary.stores, case.summary.loads), (4, 4));
}

#[test]
fn values_that_are_not_live_together_share_a_slot() {
    let body = format!("bb.0:\n{}{}{}{}Return", define(0..6), read(0..6), define(6..12), read(6..12));
    let case = Case::new(kernel(&body), Policy::new(4, 0), 100);
    assert_eq!((case.summary.values, case.summary.slab_bytes), (4, 2 * ROW));
}

#[test]
fn addresses_are_rematerialised_before_a_slot_is_spent() {
    let addresses: String = (1..9).map(|register| format!("%{register}:b64 = ADD64ri %0, {register}\n")).collect();
    let body = format!("bb.0:\n%0:b64 = SOURCE\n{addresses}bb.1:\n{}Return", read(1..9));
    let case = Case::new(kernel(&body), Policy::new(6, Policy::CHEAP), 100);
    assert_eq!(case.summary.slab_bytes, 0);

    let analysis = Analysis::new(&case.rewritten[0], Target::Nvptx).unwrap();
    assert_eq!(analysis.pressure(analysis.peak().unwrap()).count(RegClass::B64), 2);
}

#[test]
fn a_full_slab_goes_to_the_hottest() {
    let hot = "bb.1:
        SINK %2
        SINK %3
        %20:b128 = SOURCE
        SINK %20
        %22:b1 = SOURCE
        CBranch %22, %bb.1
        bb.2:";
    let case = Case::new(around(4, hot), Policy::new(4, 0), 2);
    assert_eq!(spilled(&case), BTreeSet::from([2, 3]));
    assert_eq!(case.summary.overflow, 2);
}

#[test]
fn asynchronous_registers_and_fusable_products_stay_in_registers() {
    let middle = r#"INLINEASM &"wgmma.mma_async $0;", 1, 10, def %7, 9, %7(tied-def 3)
        %6:b32 = MOV_B32_r %7
        %10:b32 = contract FMULf32rr %0, %1, 0
        bb.1:
        %20:b128 = SOURCE
        SINK %20
        %0:b32 = contract FADDf32rr %10, %0, 0"#;
    let case = Case::new(around(8, middle), Policy::new(1, 0), 100);
    assert_eq!(spilled(&case), (0..6).collect());
}

/// Makes a kernel whose loop reads `count` values in turn, and has a step that needs four more registers.
fn looping_over(count: usize) -> Vec<Function> {
    let latch = "%90:b128 = SOURCE\nSINK %90\n%91:b1 = SOURCE\nCBranch %91, %bb.1";
    kernel(&format!("bb.0:\n{}bb.1:\n{}{latch}\nbb.2:\nReturn", define(0..count), read(0..count)))
}

#[test]
fn a_loop_reloads_each_demoted_value_once_and_none_in_its_latch() {
    let case = Case::new(looping_over(24), Policy::new(12, 0), 100);
    assert_eq!(case.summary.loads, case.summary.values);

    let code = decode(&case.rewritten[0]);
    let body = &code.blocks.raw[1].instrs;
    for (index, reload) in body.iter().enumerate().filter(|(_, instr)| matches!(instr.op, Op::LoadShared { .. })) {
        assert!(body[index..].iter().any(|later| later.uses.contains(&reload.defs[0])), "{reload} is dead");
    }
}

#[test]
fn values_that_are_used_together_move_four_at_a_time() {
    let single = Case::new(looping_over(24), Policy::new(12, 0), 100).summary;
    let packed = Case::new(looping_over(24), Policy { packs: true, ..Policy::new(12, 0) }, 100).summary;
    assert_eq!((packed.values, packed.slab_bytes), (single.values, single.slab_bytes));
    assert!(2 * packed.loads < single.loads, "{packed:?}");
}

#[test]
fn a_reload_is_issued_early_where_there_is_room() {
    let middle = format!("%20:b128 = SOURCE\nSINK %20\n{}", "SINK\n".repeat(20));
    let case = Case::new(around(1, &middle), Policy::new(4, 0), 100);
    let code = decode(&case.rewritten[0]);
    let from_reload = code.instrs().skip_while(|instr| !matches!(instr.op, Op::LoadShared { .. }));
    assert_eq!(from_reload.take_while(|instr| !instr.uses.iter().any(|input| input.index() == 0)).count(), 9);
}
