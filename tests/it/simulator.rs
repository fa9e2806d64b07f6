//! These tests run in a real GPGPU-Sim. `tools/test` runs them where `GPGPUSIM_ROOT` is set.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::*;
use crate::experiment::{CASES, LAUNCHER, runs};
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
    assert_suite_matches_the_host("clang");
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn so_does_the_suite_as_nvcc_builds_it() {
    assert_suite_matches_the_host("nvcc");
}

fn assert_suite_matches_the_host(compiler: &str) {
    let suite = read("tools/bench/suite.toml").replace("kernels/", &format!("{ROOT}/tools/bench/kernels/"));
    let suite = suite.replace("\nsource =", &format!("\ncompiler = '{compiler}'\nsource ="));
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
    for compiler in ["nvcc", "clang"] {
        let scratch = Scratch::new();
        // The simulator aborts on calls with arguments.
        let kernels = random_kernels::write(&scratch, random_kernels::KERNELS, |_| 0);
        let kernels = kernels.replace("[[kernel]]", &format!("[[kernel]]\ncompiler = '{compiler}'"));
        let manifest = format!("{HEAD}sweep = {{ max_regs = [24] }}\n{}{kernels}", simulator(true));
        let (run, runs) = experiment(&scratch, &manifest, "--ptxas none --job-timeout 60");
        assert_all_ran(run, &runs);
        random_kernels::assert_demoted_and_right(&scratch, &scratch.path("out"), &runs);
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn both_bodies_of_random_kernels_give_the_untouched_output() {
    let scratch = Scratch::new();
    let mut manifest = format!("{HEAD}sweep.variants = []\n{}", simulator(false));
    // The kernels are launched with 48 threads.
    for (name, usual) in [("first", 48), ("second", 32)] {
        manifest += &format!(
            "[[variant]]
            name = '{name}'
            command = ['{REGROOM}', 'compile', '{{ptx}}', '-o-', '--usual-block={usual}', '--max-regs=24', '--ptxas=none']\n"
        );
    }
    manifest += &random_kernels::write(&scratch, 12, |_| 0);
    let (run, runs) = experiment(&scratch, &manifest, "--ptxas none");
    assert_all_ran(run, &runs);

    for kernel in runs.chunks(3) {
        let [untouched, first, second] = kernel else { panic!("{kernel:?}") };
        let output = job_file(&scratch, untouched, "1.out");
        assert!([first, second].iter().all(|run| job_file(&scratch, run, "1.out") == output), "{untouched}");
        // Only the second body keeps its slots in local memory.
        assert!(first["static_shared"].as_u64() > Some(0), "{first}");
        assert!(first["l1_accesses"].as_u64() < second["l1_accesses"].as_u64(), "{first} {second}");
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn a_branch_in_a_scope_finds_its_own_label_or_one_outside() {
    let scratch = Scratch::new();
    let add_until = |step: u32, limit: u32| {
        format!("{{ .reg .pred p; again: add.u32 %sum, %sum, {step}; setp.lt.u32 p, %sum, {limit}; @p bra again; }}\n")
    };
    let ptx = format!(
        ".version 7.8\n.target sm_86\n.address_size 64\n.visible .entry k(.param .u64 out) {{
        .reg .b32 %sum; .reg .b64 %out; ld.param.u64 %out, [out]; mov.u32 %sum, 0;
        {}{{ {} bra done; }} mov.u32 %sum, 0; done: st.global.u32 [%out], %sum; ret; }}\n",
        add_until(7, 20),
        add_until(100, 300)
    );
    let kernel = format!(
        "[[kernel]]
        name = 'k'
        source = '{}'
        grid = 1
        block = 1
        args = [{{ buffer = 'out' }}]
        buffers.out = {{ type = 'u32', count = 1, output = true }}",
        scratch.write("k.ptx", ptx)
    );
    let (run, runs) = experiment(&scratch, &format!("{HEAD}sweep.variants = []\n{}{kernel}", simulator(false)), "");
    assert_all_ran(run, &runs);
    assert_eq!(job_file(&scratch, &runs[0], "0.out"), 321_u32.to_le_bytes());
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn failures_are_told_apart() {
    let scratch = Scratch::new();
    let bodies = [
        ("parse-error", r#"asm volatile("{ .reg .b32 a; max.xorsign.abs.f32 a, a, a; }");"#),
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

fn job_file(scratch: &Scratch, run: &Value, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(&format!("out/jobs/{}/{name}", run["job"].as_str().unwrap()))).unwrap()
}

fn program() -> String {
    read(format!("{CASES}/program.toml")).replace("\"program.cu", &format!("\"{CASES}/program.cu"))
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn a_program_of_three_kernels_with_constants_matches_the_host_in_every_variant() {
    let weight = |k: u32| 3 + k;
    let data = |i: u32| i + weight(i % 48);
    let mut out = Vec::new();
    for i in 0..256 {
        let steps = (0..2).flat_map(|round| (0..48).map(move |k| (round, k)));
        out.push(steps.fold(0_u32, |sum, (round, k)| {
            (sum ^ data((i + 7 * k) % 256)).wrapping_mul(weight(k)).wrapping_add(round)
        }));
    }
    let total = out.iter().fold(5_u32, |sum, &value| sum.wrapping_add(value));

    let scratch = Scratch::new();
    let mine =
        format!("[[variant]]\nname = 'mine'\ncommand = ['{}', '{{ptx}}', '{{block}}', '56']\n", example("own_choice"));
    let (run, runs) = experiment(&scratch, &(program() + &mine), "");
    assert_all_ran(run, &runs);
    assert!(
        runs.len() == 7 && runs[1]["static_shared"].as_u64() > Some(0) && runs[2]["local_bytes"].as_u64() > Some(0)
    );
    for run in &runs {
        assert!(job_file(&scratch, run, "1.out").into_iter().eq(out.iter().flat_map(|value| value.to_le_bytes())));
        assert_eq!(job_file(&scratch, run, "2.out"), total.to_le_bytes());
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_figures_are_those_of_the_timed_launches() {
    let figures = |manifest: String| {
        let (run, runs) = experiment(&Scratch::new(), &manifest.replace("max_regs = [48]", "variants = []"), "");
        assert_all_ran(run, &runs);
        ["instructions", "l1_accesses", "cycles"].map(|key| runs[0][key].as_u64().unwrap())
    };
    let again = "[[kernel.before]]\nentry = 'mix'\nargs = [{ buffer = 'out' }, { buffer = 'data' }, { u32 = 256 }, { i32 = 2 }]\n";
    let all = |manifest: String| manifest.replace("block = 64", "block = 64\ntimed = 'all'");

    let (alone, after_itself) = (figures(program()), figures(program() + again));
    assert_eq!(alone[..2], after_itself[..2]);
    let (three, four) = (figures(all(program())), figures(all(program() + again)));
    assert_eq!([four[0] - three[0], four[1] - three[1]], alone[..2]);
    let cold = figures(all(program()).replace("warm_up = 0", "l2 = 'cold'"));
    assert!(alone[2] < three[2] && three[2] < cold[2], "{alone:?} {three:?} {cold:?}");
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn carries_and_nvccs_bit_operations_match_the_host() {
    let kernel = quirks().1.replace("quirks", "carries").replace("2048", "1024") + "\ncompiler = 'nvcc'";
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &format!("{HEAD}sweep.variants = []\n{}{kernel}", simulator(false)), "");
    assert_all_ran(run, &runs);
    crate::common::run(LAUNCHER, &format!("--inputs {}", scratch.path("out"))).ok();
    let words =
        |name| job_file(&scratch, &runs[0], name).as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let (input, results): (Vec<u64>, Vec<u64>) = (words("0.in"), words("1.out"));

    for (t, found) in results.chunks(16).enumerate() {
        let (a, b) = if t % 4 == 0 { (u64::MAX, t as u64 / 4 % 2) } else { (input[t], input[t + 64]) };
        let (x, y, z) = (a & 0xffff_ffff, b & 0xffff_ffff, b >> 32);
        let wide = u128::from(a) * u128::from(b) + u128::from(a);
        let permuted = std::array::from_fn(|place| {
            let choice = y >> (4 * place);
            let byte = (z << 32 | x).to_le_bytes()[choice as usize & 7];
            if choice & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        });
        let expected = [
            a.wrapping_add(b),
            a.overflowing_add(b).1.into(),
            b.wrapping_sub(a),
            if b < a { u64::MAX } else { 0 },
            x * z + y,
            wide as u64,
            (wide >> 64) as u64,
            x & y | !x & z,
            (y >> (t % 32)).checked_ilog2().unwrap_or(u32::MAX).into(),
            u32::from_le_bytes(permuted).into(),
            u64::from(!1_u32 << (t % 32)) << 32 | ((1 << (t % 32)) - 1),
            a.wrapping_add(5),
            input[t],
            x >> t & ((1 << (t % 7 * 6)) - 1),
            ((1 << (t % 7 * 6)) - 1) << t & 0xffff_ffff,
            ((if t % 8 < 5 { t + 4 } else { t }) << 32 | if t % 8 >= 2 { t - 1 } else { t }) as u64,
        ];
        assert_eq!(found[..expected.len()], expected, "thread {t}");
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_tutorial_counts_loads_and_sweeps_the_size_of_shared_memory() {
    let manifest = read("examples/tutorial.toml")
        .replace("\"polynomial.cu", &format!("\"{ROOT}/examples/polynomial.cu"))
        .replace("\"own_choice", &format!("\"{}", example("own_choice")))
        .replace("\"count_loads", &format!("\"{}", example("count_loads")));
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &manifest, "");
    assert_eq!(run.code, Some(0), "{}", run.stdout);

    // Each thread loads 48 coefficients, and 8 points in each of its 2 batches.
    let counted = runs.iter().find(|run| run["variant"] == "counted").unwrap();
    assert_eq!(job_file(&scratch, counted, "3.out"), (1536_u32 * (48 + 2 * 8) * 4).to_le_bytes());
    let shared = runs.iter().filter(|run| run["variant"] == "shared");
    let blocks: Vec<u64> = shared.map(|run| run["device_blocks_per_sm"].as_u64().unwrap()).collect();
    assert!(blocks.len() == 2 && blocks[0] < blocks[1], "{blocks:?}");
    assert!(read(scratch.path("out/plots/configs-1-polynomial.svg")).contains("<polyline"));
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn another_build_of_the_simulator_runs_the_jobs_again() {
    let scratch = Scratch::new();
    let manifest = program().replace("max_regs = [48]", "variants = []");
    assert!(experiment(&scratch, &manifest, "").0.stderr.contains("ran 1"));
    assert!(experiment(&scratch, &manifest, "").0.stderr.contains("ran 0"));

    let copy = "mkdir -p lib/a/b/release; ln -s \"$GPGPUSIM_ROOT/configs\" .; cd lib/a/b/release
        { cat $(ls \"$GPGPUSIM_ROOT\"/lib/*/*/*/libcudart.so | head -1); echo edited; } > libcudart.so";
    shell(copy, &scratch.path("")).ok();
    let mut again = command(REGROOM, "experiment run experiment.toml --out out");
    let again = finish(again.current_dir(scratch.path("")).env("GPGPUSIM_ROOT", "."), b"");
    assert!(again.code == Some(0) && again.stderr.contains("ran 1"), "{}", again.stderr);
}
