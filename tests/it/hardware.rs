//! These tests cover `tools/bench/hardware.py` against the mock of the GPU driver, and make its random kernels.

use crate::common::*;
use crate::experiment::MockExperiment;
use crate::host_reference::{Job, run_on_host};
use crate::random_kernels;

/// Prepares `count` random kernels in `out`, untouched and demoted. Each job has the host's output in `1.host`.
fn prepare_random_kernels(out: &str, gpu: &str, count: u64) {
    let scratch = Scratch::new();
    let mut kernels = random_kernels::write(&scratch, count, |seed| seed as usize % 4);
    for seed in (1..count).step_by(3) {
        kernels = kernels.replace(&format!("name = 'k{seed}'"), &format!("name = 'k{seed}'\nslab = 'dynamic'"));
    }
    let head = "sweep = { max_regs = [32], variants = ['shared'] }\ntiming = { warm_up = 0, repeats = 1 }";
    let manifest = scratch.write("random.toml", format!("version = 1\ngpu = '{gpu}'\n{head}\n{kernels}"));
    regroom(&format!("experiment prepare {manifest} --runner cuda --ptxas none --out {out}")).ok();

    let plan = read_json(format!("{out}/plan.json"));
    let runs = array(&plan["runs"]);
    for untouched in run_on_host(out, runs, |name| scratch.path(&format!("{name}.cu"))) {
        let expected = untouched.buffer(1, "host");
        for run in runs.iter().filter(|run| run["kernel"] == untouched.kernel) {
            std::fs::write(format!("{}/1.host", Job::read(out, run).folder), &expected).unwrap();
        }
    }
}

/// A GPU's answer proves something only if the kernel was demoted, and the host's output is there to compare with.
///
/// `tools/bench/hardware.py` runs this test on more kernels, and packs the jobs that it leaves in `REGROOM_RANDOM_JOBS`.
#[test]
fn random_kernels_for_a_gpu_get_a_slab_and_the_hosts_output_needs_clang() {
    let scratch = Scratch::new();
    let (out, count) = match std::env::var("REGROOM_RANDOM_JOBS") {
        Ok(out) => (out, random_kernels::KERNELS),
        Err(_) => (scratch.path("out"), 3),
    };
    prepare_random_kernels(&out, "sm_90", count);

    let plan = read_json(format!("{out}/plan.json"));
    let runs = array(&plan["runs"]);
    assert_eq!(runs.len() as u64, 2 * count);
    for run in runs {
        let job = Job::read(&out, run);
        let has_slab = run["figures"]["static_shared"] != 0 || job.launch["dynamic_shared"] != 0;
        assert_eq!(has_slab, run["variant"] == "shared", "{run}");

        // Every thread stores its own sum at the start of the output.
        let output = job.buffer(1, "host");
        assert_ne!(output[..8], output[8..16], "{run}");
    }
}

#[test]
fn a_pack_runs_by_itself_and_its_results_become_a_table_needs_ptxas() {
    let mock = MockExperiment::new();
    let path = |name| mock.scratch.path(name);
    let tool = |arguments: String| run("python3", &format!("tools/bench/hardware.py --regroom {REGROOM} {arguments}"));
    prepare_random_kernels(&path("random"), "sm_80", 2);
    let pack = path("pack.tar.xz");
    tool(format!("pack {} --random-jobs {} -o {pack}", path("scale.toml"), path("random"))).ok();

    let table = |variables: &str| {
        let steps = format!("cd $(mktemp -d -p .); tar xf {pack}; {variables} sh run.sh {}", path("results.tar.gz"));
        shell(&format!("export LD_LIBRARY_PATH=$PWD; {steps}"), &path("")).ok();
        tool(format!("table {pack} {}", path("results.tar.gz")))
    };
    let text = table("MOCK_SLOW=regroom_slab").ok();
    assert!(text.contains("Mock GPU") && text.contains("4 of 4 builds of random kernels"), "{text}");
    assert!(text.contains("| 2000.0 | 1.000 | 1.000 | 2.000 |"), "{text}");

    let idle = table("MOCK_IDLE=1");
    assert!(idle.code == Some(1) && idle.stdout.contains("0 of 4 builds") && idle.stdout.contains("unchecked"));
    let late = table("LIMIT=0");
    assert!(late.code == Some(1) && late.stdout.contains("not-run"), "{}", late.stdout);
}
