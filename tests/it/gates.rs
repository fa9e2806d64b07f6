//! These tests cover what a CI job uses: budgets for spills and stack, baselines, and SARIF.

use serde_json::{Value, json};

use crate::common::*;
use crate::machine_oracles::*;

#[test]
fn spills_and_stack_have_budgets_for_each_kernel_needs_ptxas() {
    let scratch = Scratch::new();
    let settings = "version = 1\n[[kernel]]\nmatch = 'indexed'\nbudget = { spills = 0, stack = 64 }\n\
                    [[kernel]]\nmatch = 'spilling'\nbudget = { spills = 0, stack = '1KiB' }\n";
    let settings = scratch.write("s.toml", settings);
    for kind in ["cubin", "ptx"] {
        let file = build(&scratch, "k", &format!("-{kind} -arch=sm_80"));
        let message =
            regroom(&format!("analyze {file} --config {settings} -o /dev/null")).fails(1, &["stack 128, over 64"]);
        assert!(message.contains("over budget: spilling") && message.matches("over budget").count() == 2, "{message}");
    }
    let cubin = build(&scratch, "k.cubin", "-cubin -arch=sm_80");
    regroom(&format!("analyze {cubin} --budget peak=9")).fails(2, &["needs PTX or IR"]);
}

#[test]
fn a_baseline_fails_only_on_what_got_worse_needs_ptxas() {
    let scratch = Scratch::new();
    let [better, saved, worse] = [36, 40, 44]
        .map(|terms| build(&scratch, &format!("{terms}.cubin"), &format!("-cubin -arch=sm_80 -DTERMS={terms}")));
    let baseline = scratch.write("baseline.json", regroom(&format!("analyze {saved} --format json")).ok());
    let gate = |file: &str| regroom(&format!("analyze {file} --baseline {baseline} --budget spills=0 -o /dev/null"));

    gate(&saved).ok();
    gate(&better).ok();
    let message = gate(&worse).fails(1, &["worse than the baseline: spilling on sm_80 has spills", "over budget"]);
    assert!(!message.contains("indexed"), "{message}");

    let other_gpu = build(&scratch, "90.cubin", "-cubin -arch=sm_90");
    gate(&other_gpu).fails(2, &["nothing can be compared"]);
    let ptx = build(&scratch, "k.ptx", "-ptx -arch=sm_80");
    regroom(&format!("analyze {ptx} --ptxas none --baseline {baseline}")).fails(2, &["this run does not"]);
    regroom(&format!("analyze {saved} --baseline {baseline} -o {baseline}")).fails(2, &["one of the inputs"]);
}

#[test]
fn without_ptxas_a_baseline_compares_the_peak() {
    let scratch = Scratch::new();
    let analyze = "analyze examples/polynomial.ll --ptxas none";
    let mut report = regroom(&format!("{analyze} --format json")).json();
    let gate = |report: &Value| {
        regroom(&format!("{analyze} -o /dev/null --baseline {}", scratch.write("b.json", report.to_string())))
    };
    gate(&report).ok();

    // The first release's reports lack these keys.
    for key in ["gpu", "dynamic_shared"] {
        report["functions"][0].as_object_mut().unwrap().remove(key).unwrap();
    }
    report["functions"][0]["peak"]["with_callees"] = 70.into();
    gate(&report).fails(1, &["polynomial has peak 72, and had 70"]);
    gate(&json!({"schema": 1})).fails(2, &["is not a report"]);
}

#[test]
fn sarif_puts_a_spill_at_its_line_needs_ptxas() {
    let scratch = Scratch::new();
    let cubin = build(&scratch, "k.cubin", "-cubin -lineinfo -arch=sm_80");
    let run = regroom(&format!("analyze {cubin} --function spilling --budget registers=24 --format sarif"));
    assert_eq!(run.code, Some(1));
    let log: Value = serde_json::from_str(&run.stdout).unwrap();
    let results = array(&log["runs"][0]["results"]);
    let kinds: Vec<_> = results.iter().map(|result| json!([result["ruleId"], result["level"]])).collect();
    assert_eq!(kinds, [json!(["over-budget", "error"]), json!(["spills", "warning"])]);

    let place = &results[1]["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], KERNELS);
    assert!([line_marked("LOADS"), line_marked("READS")].iter().any(|&line| place["region"]["startLine"] == line));
}

#[test]
#[ignore = "needs REGROOM_SARIF_SCHEMA, the path of OASIS's sarif-schema-2.1.0.json, and Python's jsonschema"]
fn sarif_validates_against_the_schema() {
    let schema = std::env::var("REGROOM_SARIF_SCHEMA").unwrap();
    let scratch = Scratch::new();
    for flags in ["-lineinfo", ""] {
        let cubin = build(&scratch, "k.cubin", &format!("-cubin -arch=sm_80 {flags}"));
        let log = scratch
            .write("log.sarif", regroom(&format!("analyze {cubin} --budget registers=24 --format sarif")).stdout);
        run("python3", &format!("-m jsonschema -i {log} {schema}")).ok();
    }
}
