//! These tests give regroom PTX as compilers other than nvcc and llc write it. ptxas is the judge.

use crate::common::*;

fn case(name: &str) -> String {
    read(format!("tests/cases/answers/{name}.ptx"))
}

/// Asserts that the first kernel gets the registers that ptxas gives it in `judged`, and that nothing is warned of.
#[track_caller]
fn assert_is_measured(ptx: &str, judged: &str) {
    let run = pipe(REGROOM, "analyze - --format json", ptx);
    assert_eq!(run.stderr, "", "{ptx}");
    let report = run.json();
    let kernel = kernels_in(&report).next().unwrap();
    let theirs = PtxasReport::of(judged, kernel["name"].as_str().unwrap());
    assert_eq!(kernel["ptxas"]["registers"], theirs.figure("registers"));
}

#[test]
fn a_prototype_needs_no_semicolon_needs_ptxas() {
    let ptx = case("prototype_without_semicolon");
    let open = ".extern .func other(.param .b64 p)\n";
    let before_kernel = |text: &str| ptx.replace(".visible .entry", &format!("{open}{text}\n.visible .entry"));
    for ptx in [
        ptx.clone(),
        ptx.clone() + open,
        before_kernel(".noreturn"),
        before_kernel(".global .b32 x;"),
        before_kernel(".file 1 \"k.cu\""),
        before_kernel(".pragma \"nounroll\";"),
    ] {
        assert_is_measured(&ptx, &ptx);
        assert_eq!(pipe(REGROOM, "compile - -o -", &ptx).ok(), ptx);
    }
    let cut = &ptx[..ptx.rfind('{').unwrap()];
    pipe(REGROOM, "analyze -", cut).fails(2, &["cut short"]);
}

#[test]
fn the_modules_names_may_start_with_a_percent_sign_needs_ptxas() {
    let ptx = case("percent_variable");
    assert_is_measured(&ptx, &ptx);

    let shared = ptx.replace(".const .align 4 .b32 %L1[2] = {3, 5}", ".shared .align 4 .b32 %table[8]");
    let shared = shared.replace("%L1", "%table").replace("ld.const", "ld.volatile.shared");
    let theirs = PtxasReport::of(&shared, "lookup").figure("bytes smem");
    assert_eq!(analysed(&shared, "--ptxas none")["static_shared"], theirs);

    let calling = case("prototype_without_semicolon").replace("twice", "%twice");
    assert_eq!(analysed(&calling, "--ptxas none")["peak"]["callees_complete"], true);
}

#[test]
fn line_markers_of_the_preprocessor_are_passed_over_needs_ptxas() {
    let ptx =
        case("trailing_nul").replace(".visible", "# 1 \"k{.S\"\n.visible").replace("  ret;", "#line 9 \"k.S\"\nret;");
    assert_is_measured(&ptx, &ptx);
}

#[test]
fn a_final_zero_is_kept_from_ptxas_needs_ptxas() {
    let ptx = case("trailing_nul");
    for ending in ["\0", "\0\n", "\0\0\0\r\n"] {
        assert_is_measured(&(ptx.clone() + ending), &ptx);
        assert_eq!(pipe(REGROOM, "compile - -o -", &(ptx.clone() + ending)).ok(), ptx);
    }
}

#[test]
fn a_module_that_needs_another_is_measured_as_relocatable_needs_ptxas() {
    let scratch = Scratch::new();
    let calling = case("unresolved_extern");
    let pointing = calling.replace(between(&calling, "  {\n", "  }"), "") + ".global .u64 pointer = twice;\n";
    for ptx in [calling, pointing] {
        let file = scratch.write("k.ptx", ptx);
        let theirs = PtxasReport(run("ptxas", &format!("-c -arch=sm_80 -v {file} -o /dev/null")).stderr);
        let ours = regroom(&format!("analyze {file} --format json"));
        assert!(ours.stderr.contains("`twice`, so ptxas was given -c; linking can add"), "{}", ours.stderr);
        assert_eq!(ours.json()["functions"][0]["ptxas"]["registers"], theirs.figure("registers"));
    }
}

#[test]
fn registers_that_are_declared_late_are_demoted_needs_ptxas() {
    let ptx = case("late_declarations");
    // The registers of a nested scope come between the early and the late ones.
    let with_scope = ptx.replace("  .reg .f64", "  { .reg .u32 %t; mov.u32 %t, 0; }\n  .reg .f64");
    for ptx in [ptx, with_scope] {
        assert!(PtxasReport::of(&ptx, "late").figure("registers") > 40);
        Built::new(&ptx, "--max-regs 40 --strategy demote").fits("late", 40);
    }
}

#[test]
fn a_late_register_does_not_take_a_name_from_the_instructions_before_it_needs_ptxas() {
    let ptx = case("late_declarations")
        .replace(".visible .entry", ".global .u64 %x;\n.visible .entry")
        .replace("  .reg .f64", "  mov.u64 %step, %x; st.global.u64 [%base+200], %step;\n  .reg .f64");
    let built = Built::new(&ptx, "--max-regs 40 --strategy demote");
    assert!(built.ptx.find("mov.u64 %step, %x;").unwrap() < built.ptx.find(".reg .f64").unwrap());
    assert!(PtxasReport::of(&built.ptx, "late").figure("registers") <= 40);
}

#[test]
fn a_missing_header_is_named_needs_ptxas() {
    let ptx = case("trailing_nul");
    for start in [".address_size", ".visible", "  .reg"] {
        for job in ["analyze -", "compile - -o -"] {
            pipe(REGROOM, job, &ptx[ptx.find(start).unwrap()..]).fails(2, &["PTX without its header", "`.version"]);
        }
    }
}
