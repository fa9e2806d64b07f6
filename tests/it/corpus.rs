//! The oracles on real modules: `REGROOM_CORPUS=DIR tools/test --ignored corpus --nocapture`.

use crate::common::*;
use crate::oracles::*;

fn modules() -> Vec<String> {
    files(
        std::env::var("REGROOM_CORPUS").expect("REGROOM_CORPUS names the folder that tools/corpus/build.sh filled")
            + "/ir",
        ".ll",
    )
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn counts() {
    for level in ["-O0", "-O3"] {
        let functions: usize =
            modules().iter().map(|module| check_counts("llc-22", module, &format!("-mcpu=sm_80 {level}"))).sum();
        println!("{level}: the counts of {functions} functions equal llc's");
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn round_trip_and_liveness() {
    for stop in STOPS {
        let check = |module: &String| {
            let mir = run("llc-22", &format!("-O3 -mcpu=sm_80 -stop-after={stop} {module} -o -")).ok();
            check_round_trip(&mir);
            check_liveness("llc-22", &mir)
        };
        println!(
            "{stop}: same bytes, and LLVM's liveness at {} instructions",
            modules().iter().map(check).sum::<usize>()
        );
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn untouched() {
    modules().iter().for_each(|module| check_untouched(module, "-mcpu=sm_80 -O3"));
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn static_shared() {
    let with_kernels = modules().into_iter().filter(|module| !module.contains("/lib_"));
    let kernels: usize = with_kernels.map(|module| check_static_shared(&module, "-mcpu=sm_80")).sum();
    println!("the static shared memory of {kernels} kernels equals ptxas's");
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn forced_to_three_quarters_of_the_peak() {
    let (mut rewritten, mut refused) = (0, 0);
    for module in modules().into_iter().filter(|module| !module.contains("/lib_")) {
        let report = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format json")).json();
        for kernel in report["functions"].as_array().unwrap().iter().filter(|function| function["kernel"] == true) {
            let (name, cap) =
                (kernel["name"].as_str().unwrap(), (kernel["peak"]["units"].as_i64().unwrap() * 3 / 4).max(1));
            let block = if kernel["threads"].is_null() { "--block 128" } else { "" };
            for ptxas in ["ptxas", "none"] {
                let flags = format!(
                    "--mcpu sm_80 --function {name} {block} --dynamic-shared 0 --max-regs {cap} --strategy demote --ptxas {ptxas}"
                );
                let run = regroom(&format!("compile {module} {flags} -o -"));
                if run.code == Some(0) {
                    let registers = PtxasReport::of(&run.stdout, name).figure("registers");
                    assert!(registers <= cap, "{name}: {registers} registers, not {cap}");
                    rewritten += 1;
                } else {
                    run.fails(1, &["the nearest is 24"]);
                    refused += 1;
                }
            }
        }
    }
    println!(
        "with and without ptxas: {rewritten} compiles reach the cap, and {refused} are refused for a cap below 24"
    );
}
