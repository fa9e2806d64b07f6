//! These tests run in a real GPGPU-Sim. `tools/test` runs them where `GPGPUSIM_ROOT` is set.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::*;
use crate::experiment::{LAUNCHER, runs};
use crate::host_reference::{Output, ROOT, assert_all_ran, quirks, with_host_reference};
use crate::random_kernels;

const HEAD: &str = "version = 1\ngpu = 'sm_86'\n";

/// Returns a manifest's entry for the simulator, in functional or in timing mode. Its name is the flag's value.
fn simulator(functional: bool) -> String {
    format!(
        "[[simulator]]
        name = '{functional}'
        config = 'SM86_RTX3070'
        functional = {functional}
        options = {{ gpgpu_n_clusters = 1, gpgpu_kernel_launch_latency = 0 }}\n"
    )
}

fn experiment(scratch: &Scratch, manifest: &str, flags: &str) -> (Run, Vec<Value>) {
    let manifest = scratch.write("experiment.toml", manifest);
    let out = scratch.path("out");
    let run = regroom(&format!("experiment run {manifest} --runner gpgpu-sim --out {out} {flags}"));
    assert!(run.code < Some(2), "{}", run.stderr);
    (run, runs(&out))
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_suite_matches_the_host_in_every_variant() {
    let suite = read("tools/bench/suite.toml").replace("kernels/", &format!("{ROOT}/tools/bench/kernels/"));
    let manifest = suite.replace("auto = true", "max_regs = [40]").replace("options =", "functional = true\noptions =");
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &manifest, "--ptxas none");
    assert_all_ran(run, &runs);

    let outputs = with_host_reference(&scratch.path("out"), &runs, |name| format!("tools/bench/kernels/{name}.cu"));
    for Output { kernel, host, device } in outputs {
        let agrees = match kernel.as_str() {
            "blake2b" | "tree" => host == device,
            "lbm" => are_close(&doubles(&host), &doubles(&device)),
            _ => are_close(&floats(&host), &floats(&device)),
        };
        assert!(agrees, "{kernel}");
    }
}

fn doubles(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().map(|&bits| f64::from_le_bytes(bits)).collect()
}

fn floats(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().map(|&bits| f32::from_le_bytes(bits).into()).collect()
}

/// The device fuses multiplies and adds and the host does not, so their floats differ a little.
fn are_close(host: &[f64], device: &[f64]) -> bool {
    host.iter().zip(device).all(|(host, device)| (host - device).abs() <= 1e-4 * (1.0 + host.abs()))
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn every_workaround_matches_the_host() {
    let (source, kernel) = quirks();
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &format!("{HEAD}{}{}{kernel}", simulator(true), simulator(false)), "");
    assert_all_ran(run, &runs);

    for output in with_host_reference(&scratch.path("out"), &runs, |_| source.clone()) {
        // Each thread writes 32 results, so a result's place among them tells which workaround failed.
        let mut wrong = BTreeSet::new();
        for (index, (host, device)) in output.host.chunks(8).zip(output.device.chunks(8)).enumerate() {
            if host != device {
                wrong.insert(index % 32);
            }
        }
        assert!(wrong.is_empty(), "{wrong:?}");
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn random_kernels_under_forced_demotion() {
    let scratch = Scratch::new();
    // The simulator aborts on calls with arguments.
    let kernels = random_kernels::write(&scratch, random_kernels::KERNELS, |_| 0);
    let manifest = format!("{HEAD}sweep = {{ max_regs = [24] }}\n{}{kernels}", simulator(true));
    let (run, runs) = experiment(&scratch, &manifest, "--ptxas none --job-timeout 60");
    assert_all_ran(run, &runs);
    random_kernels::assert_demoted_and_right(&scratch, &scratch.path("out"), &runs);
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn failures_are_told_apart() {
    let scratch = Scratch::new();
    let bodies = [
        ("parse-error", r#"asm volatile("{ .reg .b32 a; szext.wrap.s32 a, 1, 1; }");"#),
        ("deadlock", r#"if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;"); else asm volatile("bar.sync 2, 64;");"#),
        ("time-out", "while (*(volatile int *)out != 1) {}"),
        ("abort", r#"asm volatile("{ .reg .b32 a; pmevent 1; }");"#),
        ("refused", "out[1] = (long long)*(float *)out >> 7;"),
    ];
    let mut manifest = format!("{HEAD}sweep = {{ variants = [] }}\n{}{}", simulator(false), simulator(true));
    for (name, body) in bodies {
        let code = format!(
            "#include \"{ROOT}/examples/cuda_lite.h\"
            __global__ void k(int *out) {{ {body} out[threadIdx.x] += 1; }}"
        );
        let source = scratch.write(&format!("{name}.cu"), code);
        manifest += &format!(
            "[[kernel]]
            name = '{name}'
            entry = 'k'
            source = '{source}'
            grid = 1
            block = 64
            args = [{{ buffer = 'out' }}]
            buffers.out = {{ type = 'i32', count = 64, output = true }}\n"
        );
    }

    let (run, runs) = experiment(&scratch, &manifest, "--job-timeout 15");
    assert!(run.code == Some(1) && run.stdout.contains("converts floats to 64-bit integers wrongly"));
    // Functional mode releases every barrier once all warps wait, so nothing deadlocks there.
    let can_fail = |row: &&Value| row["kernel"] != "deadlock" || row["config"] == "false";
    assert!(runs.iter().filter(can_fail).all(|row| row["status"] == row["kernel"]), "{}", run.stdout);

    let mut launcher = command(LAUNCHER, &format!("--timeout 20 {}", scratch.path("out")));
    finish(launcher.env("GPGPUSIM_ROOT", scratch.path("")), b"").fails(3, &["no libcudart.so"]);
}
