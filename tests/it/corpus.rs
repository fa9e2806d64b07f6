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
