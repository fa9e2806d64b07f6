//! These tests run on the real PTX of `tools/corpus/build-ptx.sh`: `REGROOM_CORPUS=DIR tools/test --ignored corpus_ptx`.

use std::collections::BTreeMap;

use crate::common::*;
use crate::corpus::{LOWEST_CAP, TARGET, corpus, modules};
use crate::ptx_input::check_against_mir;

fn ptx_modules() -> Vec<String> {
    files(corpus() + "/ptx", ".ptx")
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn every_module_prints_back_and_every_instruction_is_known() {
    for module in ptx_modules() {
        assert!(regroom(&format!("compile {module} -o -")).ok() == read(&module), "{module}");
        let run = regroom(&format!("analyze {module} --ptxas none"));
        assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
    }
    println!("{} modules print back byte for byte", ptx_modules().len());
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn llcs_ptx_has_the_figures_of_its_mir() {
    let mut causes = BTreeMap::<_, usize>::new();
    // llc needs minutes to print the MIR of libclc.
    for module in modules().iter().filter(|module| !module.contains("libclc")) {
        for cause in check_against_mir(&read(module), TARGET) {
            *causes.entry(cause).or_default() += 1;
        }
    }
    println!("the counts of {} functions are equal; their peaks: {causes:?}", causes.values().sum::<usize>());
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn static_shared_memory_is_ptxass() {
    let mut kernels = 0;
    for module in ptx_modules() {
        let ours = regroom(&format!("analyze {module} --ptxas none --format json")).json();
        let theirs = regroom(&format!("analyze {module} --format json")).json();
        for (ours, theirs) in kernels_in(&ours).zip(kernels_in(&theirs)) {
            assert!(theirs["ptxas"].is_object());
            assert_eq!(ours["static_shared"], theirs["static_shared"], "{}", ours["name"]);
            kernels += 1;
        }
    }
    println!("the static shared memory of {kernels} kernels equals ptxas's");
}

/// Each module of `ptx-targets.tsv` is rewritten whole. A kernel without a launch bound gets its module's first block.
#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn every_kernel_forced_to_three_quarters_of_its_registers() {
    let targets = read("tools/corpus/ptx-targets.tsv");
    let mut launches = BTreeMap::new();
    for row in targets.lines().skip(1) {
        let cells: Vec<&str> = row.split('\t').collect();
        launches.entry(cells[0]).or_insert((cells[1], cells[2]));
    }

    let mut outcomes = BTreeMap::<_, usize>::new();
    for (module, (block, dynamic_shared)) in launches {
        let module = format!("{}/ptx/{module}.ptx", corpus());
        for kernel in kernels_in(&regroom(&format!("analyze {module} --format json")).json()) {
            let name = kernel["name"].as_str().unwrap();
            let cap = kernel["ptxas"]["registers"].as_i64().unwrap() * 3 / 4;
            let block = if kernel["threads"].is_null() { format!("--block {block}") } else { String::new() };
            let goal = format!("--function {name} {block} --dynamic-shared {dynamic_shared} --max-regs {cap}");
            let run = regroom(&format!("compile {module} {goal} --opts-in --strategy demote -o -"));

            let outcome = if run.code == Some(0) {
                let report = PtxasReport::of(&run.stdout, name);
                assert!(report.figure("registers") <= cap, "{name}: {}", report.0);
                if run.stdout.contains("__regroom_slab") { "demoted" } else { "reached without a slab" }
            } else if cap < LOWEST_CAP {
                run.fails(1, &[&format!("the nearest is {LOWEST_CAP}")]);
                "refused, for a cap below ptxas's least"
            } else {
                let reason = run.fails(1, &[]);
                assert!(!reason.contains("failed its check"), "{reason}");
                println!("{reason}");
                "refused for another reason"
            };
            *outcomes.entry(outcome).or_default() += 1;
        }
        println!("after {module}: {outcomes:?}");
    }
    assert!(outcomes["demoted"] > 0);
}
