//! What resuming llc loses is put back, or refused.

use std::collections::HashMap;

use regex::{Captures, Regex};

use crate::common::*;

/// Resizing this array forces a resume, and changes nothing else.
const UNUSED_ARRAY: &str = "\n@unused = addrspace(3) global [64 x i8] undef, align 4\n";

/// Returns the PTX without comments and spacing, and with block labels numbered in the order in which they appear.
fn normalised(ptx: &str) -> String {
    let words: Vec<&str> = ptx.lines().flat_map(|line| line.split("//").next().unwrap().split_whitespace()).collect();
    let mut labels = HashMap::new();
    let renumber = |found: &Captures<'_>| {
        let next = labels.len();
        format!("L{}", labels.entry(found[0].to_owned()).or_insert(next))
    };
    Regex::new(r"\$L__BB\w+").unwrap().replace_all(&words.join(" "), renumber).into_owned()
}

/// Checks that a resumed run equals llc's straight run. `flags` go to llc, and `own_flags` to regroom.
#[track_caller]
fn check_resumes(ir: &str, flags: &str, own_flags: &str) {
    let resized = format!("{ir}{}", UNUSED_ARRAY.replace("[64 x i8]", "[96 x i8]"));
    let expected = pipe("llc-22", &format!("{flags} -o -"), &resized).ok();

    let original = format!("{ir}{UNUSED_ARRAY}");
    let resumed = pipe(REGROOM, &format!("compile - -o - --shared unused=96 {own_flags} -- {flags}"), &original);
    assert_eq!(resumed.stderr, "");
    assert_eq!(normalised(&resumed.ok()), normalised(&expected));
}

#[test]
fn every_case_equals_its_straight_run() {
    for case in [files("tests/cases/resume", ".ll"), files("mir-fixtures/sources", ".ll")].concat() {
        for level in ["-O0", "-O3"] {
            check_resumes(&read(&case), &format!("-mcpu=sm_80 -mattr=+ptx83 {level}"), "");
        }
    }
    check_resumes(&read("tests/cases/resume/surface_param.ll"), "-mcpu=sm_30", "");
}

#[test]
fn from_any_stop() {
    for stop in STOPS {
        check_resumes(&read("mir-fixtures/sources/loops.ll"), "-mcpu=sm_80", &format!("--stop-after {stop}"));
    }
}

#[test]
fn with_full_debug_information_needs_clang() {
    check_resumes(&cuda_to_ir("tests/cases/resume/debug_spaces.cu", "-O0 -g"), "-mcpu=sm_80 -mattr=+ptx87 -O0", "");
}

#[test]
fn from_mir_that_llc_made_and_from_our_own() {
    for case in files("tests/cases/resume", ".ll") {
        let expected = normalised(&run("llc-22", &format!("-mcpu=sm_80 {case} -o -")).ok());
        let theirs = run("llc-22", &format!("-mcpu=sm_80 {case} -stop-after={} -o -", STOPS[2])).ok();
        assert_eq!(normalised(&pipe(REGROOM, "compile - --mcpu sm_80 -o -", &theirs).ok()), expected, "{case}");

        let ours = regroom(&format!("compile {case} --mcpu sm_80 --emit mir -o -"));
        if case.ends_with("surface_param.ll") {
            ours.fails(1, &["`peek_param_0`", "ABI"]);
            continue;
        }
        let ours = ours.ok();
        let by_llc = pipe("llc-22", &format!("-mcpu=sm_80 -x mir -start-after={}", STOPS[2]), &ours).ok();
        for ptx in [by_llc, pipe(REGROOM, "compile - --mcpu sm_80 -o -", &ours).ok()] {
            assert_eq!(normalised(&ptx), expected, "{case}");
        }
    }
}

#[test]
fn variables_that_share_a_stack_slot_needs_clang() {
    let flags = "-O3 -g --cuda-noopt-device-debug -Xclang -fexperimental-assignment-tracking=disabled";
    let ir = cuda_to_ir("tests/cases/accepted/merged_stack_slots.cu", flags);
    assert!(pipe("llc-22", &format!("-stop-after={}", STOPS[2]), &ir).ok().contains("()!DIExpression()"));
    check_resumes(&ir, "-mcpu=sm_80 -mattr=+ptx87", "");
    assert!(pipe(REGROOM, "compile - -o - --shared tile=1024", &ir).ok().contains("tile[1024]"));
}

#[test]
fn a_private_global_that_only_dead_code_used_needs_ptxas() {
    let case = read("tests/cases/accepted/unused_private_global.ll");
    assert!(pipe("llc-22", "-mcpu=sm_80", &case).ok().contains("_$_str"));
    let built = Built::new(&case, "--mcpu sm_80 --shared tile=512");
    assert_eq!(PtxasReport::of(&built.ptx, "reflect").figure("bytes smem"), 512);
}

#[test]
fn several_unnamed_globals_keep_the_assemblys_names() {
    let ir = "@0 = internal addrspace(1) global i32 5
        define internal i32 @1(i32 %x) noinline { %y = load volatile i32, ptr addrspace(1) @0\n ret i32 %y }
        define internal i32 @2(i32 %x) noinline { %y = call i32 @1(i32 %x)\n ret i32 %y }
        define ptx_kernel void @k(i32 %x) { call i32 @2(i32 %x)\n ret void }";
    let scratch = Scratch::new();
    assert_eq!(crate::oracles::check_counts("llc-22", &scratch.write("m.ll", ir), "-mtriple=nvptx64 -mcpu=sm_80"), 3);
    check_resumes(ir, "-mtriple=nvptx64 -mcpu=sm_80", "");
}

#[test]
fn a_change_of_an_unknown_kind_is_refused() {
    let scratch = Scratch::new();
    let llc = scratch.script(
        "llc",
        "case \"$*\" in *-start-after*) llc-22 \"$@\" | sed s/fma.rn/fma.rz/;; *) exec llc-22 \"$@\";; esac",
    );
    let ir = read("examples/saxpy.ll") + UNUSED_ARRAY;
    pipe(REGROOM, &format!("compile - -o - --llc {llc} --shared unused=96"), &ir)
        .fails(1, &["fma.rn.f32", "fma.rz.f32"]);
    // With nothing to rewrite, the straight run is emitted and the resume does not matter.
    assert!(pipe(REGROOM, &format!("compile - -o - --llc {llc} --table /dev/null"), &ir).ok().contains("fma.rn"));
}

#[test]
fn mir_from_before_the_claimed_stop_is_refused() {
    for (name, stop) in [("loops", STOPS[0]), ("calls", STOPS[1])] {
        let path = format!("mir-fixtures/{name}.22.{stop}.mir");
        regroom(&format!("compile {path} -o -")).fails(2, &["stopped before", "--stop-after"]);
        regroom(&format!("compile {path} -o - --stop-after {stop}")).ok();
        assert!(regroom(&format!("analyze {path}")).ok().contains("not final"));
    }
    regroom("compile mir-fixtures/loops.22.finalize-isel.mir -o - --stop-after branch-folder").fails(2, &["PHI"]);
}
