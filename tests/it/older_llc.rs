//! llc 19, 20 and 21 serve for analysis and for plain resizing, and regroom refuses what needs llc 22.
//!
//! Not every system can install llc 20 and 21. Their tests are ignored, and `tools/test` runs those that it can.

use crate::common::*;
use crate::fixtures::{FLAGS, check_every_pass_can_be_parsed, counted_sources};
use crate::oracles::check_counts;
use crate::specialize::check_bounds_survive;

const ARRAYS: &str = "tests/cases/shared/arrays.ll";

#[test]
fn llc_19_needs_older_llvm() {
    // llc 19 cannot read what clang 22 writes.
    check_release("llc-19", &["mir-fixtures/sources/debug.ll", "examples/polynomial.ll"]);
}

#[test]
#[ignore = "needs llc-20; tools/test runs it where that can be installed"]
fn llc_20() {
    check_release("llc-20", &[]);
}

#[test]
#[ignore = "needs llc-21; tools/test runs it where that can be installed"]
fn llc_21() {
    check_release("llc-21", &[]);
}

/// `too_new` lists the sources that this llc cannot read. It must read all the others.
fn check_release(llc: &str, too_new: &[&str]) {
    for source in counted_sources() {
        if too_new.contains(&source.as_str()) {
            regroom(&format!("analyze {source} --llc {llc}")).fails(2, &["llc 22"]);
            continue;
        }
        for level in ["-O0", "-O3"] {
            assert!(check_counts(llc, &source, &format!("{FLAGS} {level}")) > 0);
        }
        check_untouched_is_its_own_output(llc, &source);
    }
    check_every_pass_can_be_parsed(llc);
    check_its_mir_has_the_figures_of_the_source(llc);
    check_resizing(llc);
    check_bounds_survive(llc);
    check_refusals(llc);
}

fn check_untouched_is_its_own_output(llc: &str, source: &str) {
    let expected = run(llc, &format!("{FLAGS} {source} -o -")).ok();
    let compiled = regroom(&format!("compile {source} --llc {llc} -o - -- {FLAGS}"));
    assert!(compiled.ok() == expected, "{llc} {source}");

    let wrapped = finish(command(REGROOM, &format!("llc {FLAGS} {source} -o -")).env("REGROOM_LLC", llc), b"");
    assert!(wrapped.ok() == expected, "{llc} {source}");
}

fn check_its_mir_has_the_figures_of_the_source(llc: &str) {
    let flags = format!("--llc {llc} --ptxas none --mcpu sm_80 --format json -- -mattr=+ptx83");
    let source = "mir-fixtures/sources/loops.ll";
    let mir = run(llc, &format!("{FLAGS} {source} -stop-after={} -o -", STOPS[2])).ok();
    let from_mir = pipe(REGROOM, &format!("analyze - {flags}"), &mir).json();
    assert_eq!(from_mir, regroom(&format!("analyze {source} {flags}")).json());
}

fn check_resizing(llc: &str) {
    let ptx = regroom(&format!("compile {ARRAYS} --mcpu sm_80 --llc {llc} --shared tile=512 -o -")).ok();
    assert!(ptx.contains("tile[512]"), "{ptx}");

    // Only with llc 22 is an array's old size hidden from code generation, so it must be as wide as any access.
    let grow = |ir: &str| pipe(REGROOM, &format!("compile - -o - --shared small=256 --llc {llc}"), ir);
    let narrow = read("tests/cases/rewrite/grow_memset.ll");
    grow(&narrow).fails(1, &["compiled with 32 bytes", "llc 22"]);
    assert!(grow(&narrow.replace("[32 x i8]", "[64 x i8]")).ok().contains("small[256]"));
}

fn check_refusals(llc: &str) {
    let compile = |arguments: &str| regroom(&format!("compile {arguments} --mcpu sm_80 --llc {llc} -o -"));

    // Demotion writes instructions in llc 22's spelling.
    compile("examples/collatz.ll --block 128 --max-regs 24 --strategy demote --ptxas none")
        .fails(3, &["rewriting machine code needs llc 22", llc]);

    // A size in threads is safe only under a launch bound.
    compile(&format!("{ARRAYS} --shared tile=4*threads --block 64")).fails(3, &["launch bound", "use llc 22"]);
}
