//! This test runs on a real GPU. `tools/test` runs it where `REGROOM_GPU` names the machine's, such as `sm_90`.
//!
//! The jobs stay under `target/tmp`, so they can also be launched on another machine between two runs of the test.

use crate::common::*;
use crate::experiment::runs;
use crate::host_reference::assert_all_ran;
use crate::random_kernels;

#[test]
#[ignore = "needs a GPU, and REGROOM_GPU"]
fn random_kernels_with_calls_under_forced_demotion() {
    let scratch = Scratch::new();
    let gpu = std::env::var("REGROOM_GPU").unwrap();
    let head = "sweep = { max_regs = [32], variants = ['shared'] }\ntiming = { warm_up = 0, repeats = 1 }";
    let kernels = random_kernels::write(&scratch, random_kernels::KERNELS, |seed| seed as usize % 4);
    let manifest = scratch.write("gpu.toml", format!("version = 1\ngpu = '{gpu}'\n{head}\n{kernels}"));

    let out = concat!(env!("CARGO_TARGET_TMPDIR"), "/gpu");
    let run = regroom(&format!("experiment run {manifest} --runner cuda --ptxas none --out {out}"));
    assert!(run.code < Some(2), "{}", run.stderr);
    assert_all_ran(run, &runs(out));
    random_kernels::assert_demoted_and_right(&scratch, out, &runs(out));
}
